import json
import re

import pytest

import asd_convert
from asd_convert import GateError, UsageError, WeightsError
from asd_convert.backbones.registry import BACKBONES
from asd_convert.backbones.source import load_source
from asd_convert.conversion.convert import source_features
from asd_convert.conversion.exact import run_file, tuned_graph
from asd_convert.graph.scheme import Scheme
from asd_convert.graph.writers import write_graph
from asd_convert.pictures.synthetic import sample_pixels
from asd_convert.quantize.metrics import feature_error
from asd_convert.support.files import file_sha256, sha256
from tests.support import FORMATS, run

LARGER_TWINS = ("deit-small", "deit-base")  # deit-tiny with wider layers


def assert_built_in(content, file_format):
    if file_format == "onnx":
        import onnx

        model = onnx.load_from_string(content)
        onnx.checker.check_model(model)
        assert {node.domain for node in model.graph.node} == {""}
    else:
        from ai_edge_litert import schema_py_generated as schema

        assert not any(code.customCode for code in schema.ModelT.InitFromPackedBuf(content, 0).operatorCodes)


@pytest.fixture(scope="session")
def nasnet_file(once):
    """Keras's own weights cannot be fetched everywhere, so a saved seeded model stands in."""
    return once("nasnet.keras", lambda path: load_source("nasnet-mobile", "random").model.save(path))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] if name in LARGER_TWINS else []) for name in BACKBONES]
)
def test_every_backbone_matches_its_framework_on_the_tuned_route(name, request):
    weights = "random" if BACKBONES[name].framework == "keras" else None
    if name == "nasnet-mobile":
        weights = request.getfixturevalue("nasnet_file")
    assert BACKBONES[name].sha256 or BACKBONES[name].framework == "keras", "a row pins its weights"
    source = load_source(name, weights)
    images = sample_pixels(224, 3)
    expected = source_features(source, images)
    for file_format in FORMATS:
        graph = tuned_graph(source, file_format, "uint8")
        for half in (False, True) if name in ("mobilenetv2", "deit-tiny") else (False,):
            content = write_graph(graph, Scheme(half_weights=half), file_format)
            assert_built_in(content, file_format)
            assert feature_error(run_file(content, file_format, images), expected) <= (0.05 if half else 1e-4)


@pytest.mark.parametrize("file_format", FORMATS)
def test_the_command_writes_an_int8_file_and_then_takes_it_from_the_cache(file_format, drawn, tmp_path):
    path = tmp_path / f"model.{file_format}"
    command = ["asd-convert", "backbone", "mobilenetv2", "-o", path, "--calibration", drawn.parent, "--json"]
    report = json.loads(run(*command).stdout)
    content = path.read_bytes()
    assert report["feature_error"] <= 0.1
    assert report["conversion"]["int8_share"] > 0.3
    assert_built_in(content, file_format)
    assert run_file(content, file_format, sample_pixels(224, 1)).shape == (1, 1280)
    imports = run("python", "-X", "importtime", "-m", "asd_convert.cli", *command[1:]).stderr
    assert "taken from the cache" in imports
    assert not re.search(r"\| +(torch|tensorflow)$", imports, re.M)
    assert file_sha256(path) == sha256(content)


@pytest.mark.long
def test_the_published_recipe_runs_from_a_nasnet_file(nasnet_file, drawn, face, tmp_path):
    import asd_runtime

    options = asd_convert.ExportOptions(precision="fp32")
    asd_convert.build(
        "aff-svm",
        drawn,
        tmp_path / "m.asd",
        options,
        settings={"augment_to": 0, "vit": "none", "fusion": "none"},
        weights={"cnn": nasnet_file},
    )
    model = asd_runtime.load(tmp_path / "m.asd")
    assert model.manifest.backbones == {"cnn": "nasnet-mobile"}
    assert not model.manifest.random_weights
    assert model.predict(face).status == "ok"


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("name", ["timm:test_efficientnet_gn", "keras:custom"])
def test_other_architectures_take_the_stock_route(name, file_format, drawn, tmp_path):
    weights = "random"
    if name == "keras:custom":
        import keras

        keras.utils.set_random_seed(0)
        layers = [
            keras.layers.Rescaling(1 / 255),
            keras.layers.Conv2D(16, 3, activation="gelu"),
            keras.layers.Conv2D(16, 3, dilation_rate=2),  # which the tuned route cannot read
        ]
        keras.Sequential([keras.Input((32, 32, 3)), *layers]).save(weights := tmp_path / "model.keras")
    path = tmp_path / f"model.{file_format}"
    result = asd_convert.convert_backbone(name, path, weights=weights, calibration=drawn.parent, max_error=0.5)
    assert (result.conversion.route, result.random_weights) == ("stock", weights == "random")
    assert result.conversion.int8_share > 0.5
    assert_built_in(path.read_bytes(), file_format)
    assert b"site-packages" not in path.read_bytes()
    assert asd_convert.convert_backbone(name, path, weights=weights, precision="fp16").conversion.scheme == "fp16"


def test_missing_weights_are_an_error_and_never_random(tmp_path, monkeypatch):
    monkeypatch.setenv("ASD_EDGE_ASSETS", str(tmp_path))
    (tmp_path / "mobilenetv2_100.ra_in1k.safetensors").write_bytes(b"other")
    with pytest.raises(WeightsError, match="SHA-256"):
        load_source("mobilenetv2")
    with pytest.raises(WeightsError, match="cannot load"):
        load_source("mobilenetv2", tmp_path / "mobilenetv2_100.ra_in1k.safetensors")


def test_usage_errors_and_an_unreachable_error_limit(tmp_path):
    assert "--calibration" in run("asd-convert", "backbone", "mobilenetv2", "-o", tmp_path / "x.tflite", code=2).stderr
    with pytest.raises(UsageError, match="no engine for onnx"):
        asd_convert.convert_backbone("mobilenetv2", tmp_path / "x.onnx", target="pi-32bit")
    with pytest.raises(GateError, match="no file was written"):
        asd_convert.convert_backbone("mobilenetv2", tmp_path / "x.onnx", precision="fp16", max_error=1e-6)
    assert not list(tmp_path.iterdir())
