"""The gate's checks and what an export leaves behind, on models small enough to export in seconds."""

import csv
import dataclasses
import json
import os
import pickle
import stat
from xml.etree import ElementTree

import numpy as np
import pytest

import asd_convert
import asd_runtime
from asd_convert import ExportOptions, GateError, UsageError, cli
from asd_convert.conversion import convert
from asd_convert.evidence.decoding import DECODING_CHECK
from asd_convert.evidence.gate import CLASSES_CHECK, interval_by_group
from asd_convert.quantize import quantizer
from asd_convert.support.files import file_sha256
from asd_runtime.bundle import read_bundle
from asd_runtime.photo import Photo
from asd_runtime.pipeline import Pipeline
from tests.support import run

TINY = {"cnn": "mobilenetv2@blocks.1", "size": 32, "augment_to": 0, "face": "none", "head": "softmax"}
FLOAT = ExportOptions(precision="fp32")


@pytest.fixture(scope="module")
def tiny(drawn):
    return asd_convert.fit("plain-svm", drawn, settings=TINY | {"centre": 0.6}).checkpoint


def rows_of(labels):
    with labels.open(newline="") as stream:
        return [row | {"file": labels.parent / row["file"]} for row in csv.DictReader(stream)]


def written(rows, path):
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def with_bias(checkpoint, bias):
    arrays = checkpoint.head.arrays | {"softmax.bias": checkpoint.head.arrays["softmax.bias"] + np.float32(bias)}
    return dataclasses.replace(checkpoint, head=dataclasses.replace(checkpoint.head, arrays=arrays))


def failed_checks(error):
    return [check.name for check in error.value.report.checks if not check.passed]


def test_copies_of_few_people_do_not_narrow_the_interval():
    assert interval_by_group(1.0, np.arange(300))[0] == pytest.approx(0.025 ** (1 / 300), abs=1e-4)
    assert interval_by_group(1.0, np.arange(300) % 20)[0] == pytest.approx(0.025 ** (1 / 20), abs=1e-4)
    assert interval_by_group(0.9, np.arange(1000) % 20) == interval_by_group(0.9, np.arange(20))
    assert interval_by_group(0.0, np.arange(20))[0] == 0


def test_a_steady_model_is_reported_whole_and_may_decode_reduced(tiny, drawn, tmp_path, capsys):
    tiny.save(tmp_path / "model.ckpt")
    command = ["export", f"{tmp_path}/model.ckpt", f"--data={drawn}", f"-o{tmp_path}/model.asd"]
    assert cli.main([*command, "--target=x86-64-avx2", "--model-version=1.4.0 β"]) == 0
    assert capsys.readouterr().out.startswith("Float, not INT8: cnn (INT8 is no faster")
    manifest = read_bundle(tmp_path / "model.asd").manifest
    gate = manifest.about.gate
    assert manifest.model_version == "1.4.0 β"
    assert manifest.reduced_decoding
    assert DECODING_CHECK in [check.name for check in gate.checks]
    assert (gate.photos, gate.originals, gate.originals_agreeing) == (300, 12, 12)
    assert gate.agreement_interval == list(interval_by_group(1.0, np.arange(gate.subjects)))
    for private in ("model.ckpt", "model.asd.seen"):
        assert stat.S_IMODE((tmp_path / private).stat().st_mode) == 0o600
    for mistake in ("model.asd", "model.asd.seen", "model.ckpt"):
        assert cli.main([*command[:-1], f"-o{tmp_path}/other.asd", f"--summary={tmp_path / mistake}"]) == 1
        assert "would be lost" in capsys.readouterr().err


def test_decoding_that_changes_only_large_photos_is_found_with_small_ones(tiny, drawn, tmp_path, monkeypatch):
    def decode(pipeline, source, channels="rgb", real=Pipeline.decode):
        photo = real(pipeline, source, channels)
        if pipeline.manifest.reduced_decoding and min(photo.size) > 1000:
            return Photo(np.asarray(photo.overview()[0])[::-1])
        return photo

    monkeypatch.setattr(Pipeline, "decode", decode)
    assert max(Photo(rows_of(drawn)[0]["file"]).size) < 1000
    asd_convert.export(tiny, drawn, tmp_path / "model.asd", dataclasses.replace(FLOAT, model_version="unsteady"))
    assert not read_bundle(tmp_path / "model.asd").manifest.reduced_decoding


@pytest.mark.parametrize("held_out", [True, False])
def test_a_class_that_is_never_recognised_fails_and_the_earlier_files_stay(tiny, drawn, tmp_path, held_out):
    rows = rows_of(drawn)
    if not held_out:
        fitted = {int(value) for value in tiny.seen.files}
        rows = [row for row in rows if row["label"] != tiny.classes[2] or first_hash(row["file"]) in fitted]
    for name in ("model.asd", "model.asd.seen"):
        (tmp_path / name).write_bytes(b"earlier")
    data = written(rows, tmp_path / "labels.csv")
    with pytest.raises(GateError, match=f"{tiny.classes[2]}: {'0 of 4' if held_out else 'none held out; 0'}") as error:
        asd_convert.export(with_bias(tiny, [0, 0, -1e4]), data, tmp_path / "model.asd", FLOAT)
    assert failed_checks(error) == [CLASSES_CHECK]
    assert [path.read_bytes() for path in tmp_path.glob("model.*")] == [b"earlier"] * 2


def first_hash(path):
    return int(file_sha256(path)[:16], 16)


def test_a_model_that_gives_one_label_fails(tiny, drawn, tmp_path):
    with pytest.raises(GateError, match="more than one label"):
        asd_convert.export(with_bias(tiny, [1e4, 0, 0]), drawn, tmp_path / "model.asd", FLOAT)


def test_int8_that_ends_in_float_fails_if_asked_for_and_is_the_headline_if_not(tiny, drawn, tmp_path, capsys):
    options = ExportOptions(precision="int8", max_error=1e-4)
    with pytest.raises(GateError, match="leave out --precision") as error:
        asd_convert.export(tiny, drawn, tmp_path / "model.asd", options)
    assert failed_checks(error) == ["cnn is INT8"]
    command = ["backbone", "timm:test_resnet", "--weights=random", f"--calibration={drawn.parent}", "--max-error=1e-4"]
    assert cli.main([*command, f"-o{tmp_path}/net.tflite", "--precision=int8"]) == 3
    assert not list(tmp_path.iterdir())
    capsys.readouterr()
    assert cli.main([*command, f"-o{tmp_path}/net.tflite"]) == 0
    assert capsys.readouterr().out.startswith("Float, not INT8: timm:test_resnet (INT8 could not")


def test_a_damaged_quantization_exits_3_and_leaves_no_bundle(tiny, drawn, tmp_path, monkeypatch, capsys):
    def damaged(quantize, *arguments, search=convert.search, **options):
        """A fault after the precision search, which would otherwise heal it."""
        graph, scheme = quantize.quantize(quantize.candidates)
        coarse = {
            name: dataclasses.replace(own, integers=own.integers & ~np.int8(31)) for name, own in scheme.weights.items()
        }
        write = arguments[-2]
        content = write(graph, dataclasses.replace(scheme, weights=coarse))
        return dataclasses.replace(search(quantize, *arguments, **options), content=content)

    monkeypatch.setenv("ASD_EDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(convert, "search", damaged)
    tiny.save(tmp_path / "model.ckpt")
    output = tmp_path / "out"
    command = ["export", f"{tmp_path}/model.ckpt", f"--data={drawn}", f"-o{output}/model.asd"]
    assert cli.main([*command, f"--junit={output}/gate.xml", "--json"]) == 3
    assert [path.name for path in output.iterdir()] == ["gate.xml"]
    failed = ElementTree.parse(output / "gate.xml").iterfind(".//testcase[failure]")
    assert "feature error of cnn" in [case.attrib["name"] for case in failed]
    assert json.loads(capsys.readouterr().out)["passed"] is False


def test_a_search_that_was_too_bold_gets_a_second_attempt(tiny, drawn, tmp_path, monkeypatch):
    limits = []

    def bold_at_first(quantize, images, features, per_token, budget, *rest, search=convert.search, **options):
        limits.append(budget.limit)
        if len(limits) == 1:
            budget = dataclasses.replace(budget, aim=1, limit=1)
        return search(quantize, images, features, per_token, budget, *rest, **options)

    monkeypatch.setenv("ASD_EDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(convert, "search", bold_at_first)
    gate = asd_convert.export(tiny, drawn, tmp_path / "model.asd", ExportOptions(max_error=0.01)).gate
    assert gate.feature_errors["cnn"] <= 0.01
    assert limits[1] < limits[0]
    limits.clear()
    made = asd_convert.convert_backbone(TINY["cnn"], tmp_path / "net.tflite", calibration=drawn.parent, max_error=0.01)
    assert made.feature_error <= 0.01
    assert limits[1] < limits[0]


def test_int8_that_flips_labels_gets_a_second_attempt(tiny, drawn, tmp_path, monkeypatch):
    limits = []

    def shifted_at_first(quantize, images, features, per_token, budget, *rest, search=convert.search, **options):
        limits.append(budget.limit)
        if len(limits) == 1:  # the search's bias correction then shifts every feature
            features = features + np.random.default_rng(0).normal(0, 10, features.shape[1:]) * features.std(0)
            budget = dataclasses.replace(budget, aim=100, limit=100)
        return search(quantize, images, features, per_token, budget, *rest, **options)

    monkeypatch.setenv("ASD_EDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(convert, "search", shifted_at_first)
    assert asd_convert.export(tiny, drawn, tmp_path / "model.asd").gate.agreement >= 0.98
    assert limits[1] < limits[0] / 2


def test_unusable_outputs_are_refused_before_any_conversion(tiny, drawn, tmp_path, monkeypatch):
    monkeypatch.delattr("asd_convert.workflows.drafting.draft_bundle")
    outputs = written([{"file": rows_of(drawn)[0]["file"], "remark": "blurred"}], tmp_path / "outputs.csv")
    with pytest.raises(asd_convert.DataError, match="has no output"):
        asd_convert.export(tiny, drawn, tmp_path / "model.asd", ExportOptions(outputs=outputs))


def test_the_precision_search_heals_a_layer_that_rounds_badly(tiny, drawn, tmp_path, monkeypatch):
    spoilt = []

    def coarse(node, moments, smallest, real=quantizer.round_weights, **options):
        if not spoilt and node.weight.shape[1] == 1:  # the first pointwise layer
            spoilt.append(node.name)
        return real(node, moments, smallest + (node.name in spoilt) * np.abs(node.weight).max() / 2, **options)

    monkeypatch.setenv("ASD_EDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(quantizer, "round_weights", coarse)
    asd_convert.export(tiny, drawn, tmp_path / "model.asd")
    backbone = read_bundle(tmp_path / "model.asd").manifest.about.backbones["cnn"]
    assert backbone.layers[0].layer == spoilt[0]
    assert spoilt[0] in backbone.float_layers
    assert backbone.plain_error > 0.2
    assert backbone.int8_share > 0.3


@pytest.mark.parametrize("version", ["", " ", "two\nlines", "x" * 101, 3])
def test_a_model_version_is_one_short_line(version):
    with pytest.raises(UsageError, match="model version"):
        ExportOptions(model_version=version)


@pytest.mark.parametrize(("package", "extra"), [("keras.src", "convert"), ("timm", "build")])
def test_a_missing_package_names_its_extra(package, extra, drawn, tmp_path, monkeypatch):
    def missing(*_, **__):
        raise ModuleNotFoundError(name=package)

    monkeypatch.setattr("asd_convert.workflows.backbone_file.load_source", missing)
    with pytest.raises(asd_runtime.AsdError, match=rf"'\.\[{extra}\]'"):
        asd_convert.convert_backbone("mobilenetv2", tmp_path / "net.onnx", precision="fp32", seed=77)


def test_the_calls_keep_their_help_and_can_go_to_another_process():
    assert "Args:" in asd_convert.export.__doc__
    assert pickle.loads(pickle.dumps(asd_convert.export)) is asd_convert.export


@pytest.mark.parametrize(("set_by_user", "expected"), [({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE")])
def test_openmp_sleeps_unless_the_user_says_otherwise(set_by_user, expected):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"} | set_by_user
    program = "import asd_convert, os; print(os.environ['OMP_WAIT_POLICY'])"
    assert run("python", "-c", program, env=environment).stdout.strip() == expected
