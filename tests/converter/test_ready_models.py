import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy.special import softmax

import asd_convert
from asd_convert import WeightsError
from asd_convert.backbones.base import sample_inputs
from asd_convert.backbones.source import Preprocessing, load_source, restore_source
from asd_convert.conversion.exact import exact_graph, run_file
from asd_convert.graph.ir import INPUT, Graph, UnsupportedGraph
from asd_convert.graph.scheme import Scheme
from asd_convert.graph.writers import write_graph
from asd_runtime.engines import open_network
from tests.support import FORMATS

PIXELS = sample_inputs((24, 32), 3)


def onnx_classifier(path, activation="Relu", ending="Softmax", batch="n", element=TensorProto.FLOAT):
    random = np.random.default_rng(0)
    shapes = {"kernel": (16, 3, 3, 3), "matrix": (3, 16)}
    weights = [numpy_helper.from_array(random.normal(size=shape).astype("f4"), name) for name, shape in shapes.items()]
    nodes = [
        helper.make_node("Conv", ["x", "kernel"], ["a"], strides=[2, 2], pads=[0, 0, 1, 1]),
        helper.make_node(activation, ["a"], ["b"]),
        helper.make_node("GlobalAveragePool", ["b"], ["c"]),
        helper.make_node("Flatten", ["c"], ["d"]),
        helper.make_node("Gemm", ["d", "matrix"], ["e"], transB=1),
        helper.make_node(ending, ["e"], ["y"]),
    ]
    inputs = [helper.make_tensor_value_info("x", element, [batch, 3, 24, 32])]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, [batch, 3])]
    graph = helper.make_graph(nodes, "classifier", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def opened(path, **options):
    source = load_source(f"{'onnx' if path.suffix == '.onnx' else 'tflite'}:custom", path, classifier=True, **options)
    return restore_source(source.info, source.suffix, source.serialize())


@pytest.mark.parametrize("ending", ["Softmax", "LogSoftmax", "Identity"])
def test_an_onnx_file_keeps_its_probabilities_on_either_route(ending, tmp_path):
    source = opened(onnx_classifier(tmp_path / "model.onnx", ending=ending), preprocessing=Preprocessing(colours="bgr"))
    planes = np.ascontiguousarray(source.info.normalisation(PIXELS).transpose(0, 3, 1, 2))
    (own,) = open_network(onnx_classifier(tmp_path / "own.onnx").read_bytes(), "onnx")(planes)
    np.testing.assert_allclose(softmax(source.features(PIXELS), 1), own, atol=1e-5)
    packed = run_file(source.stock_export("onnx", "uint8"), "onnx", PIXELS)
    np.testing.assert_allclose(softmax(packed, 1), own, atol=1e-4)
    for file_format in FORMATS:
        tuned = run_file(exact_graph(source, file_format, PIXELS)[1], file_format, PIXELS)
        np.testing.assert_allclose(softmax(tuned, 1), own, atol=1e-4)


def test_an_onnx_file_that_cannot_be_read_stays_onnx(tmp_path):
    path = onnx_classifier(tmp_path / "model.onnx", activation="Sin")
    with pytest.raises(UnsupportedGraph, match="Sin"):
        exact_graph(opened(path), "onnx", PIXELS)
    checkpoint = asd_convert.import_models("classifier", {"model": path})
    assert checkpoint.recipe.crop.pixels == (32, 24)
    with pytest.raises(WeightsError, match="--format onnx"):
        checkpoint.backbones["cnn"].load().stock_export("tflite", "uint8")


@pytest.mark.parametrize(
    ("options", "cause"), [({"batch": 8}, "one picture"), ({"element": TensorProto.UINT8}, "give the float model")]
)
def test_a_file_that_is_no_float_classifier_of_one_picture_is_refused(options, cause, tmp_path):
    with pytest.raises(WeightsError, match=cause):
        opened(onnx_classifier(tmp_path / "model.onnx", **options))


def test_a_ready_file_is_a_backbone_unless_it_ends_in_probabilities(tmp_path):
    source = load_source("onnx:custom", onnx_classifier(tmp_path / "model.onnx", ending="Relu"))
    assert source.features(PIXELS).shape == (3, 3)
    with pytest.raises(WeightsError, match="import classifier"):
        load_source("onnx:custom", onnx_classifier(tmp_path / "model.onnx"))


def test_a_tflite_file_keeps_its_probabilities_on_either_route(tmp_path):
    random = np.random.default_rng(0)
    graph = Graph((1, 24, 32, 3))
    maps = graph.add("conv", INPUT, weight=random.normal(size=(3, 3, 3, 3)) / 255, stride=2)
    graph.outputs = [graph.add("softmax", graph.add("reshape", graph.add("mean", maps)))]
    (tmp_path / "model.tflite").write_bytes(content := write_graph(graph, Scheme(), "tflite"))
    own = run_file(content, "tflite", PIXELS.astype(np.float32))
    source = opened(tmp_path / "model.tflite")
    for converted in (source.stock_export("tflite", "uint8"), exact_graph(source, "tflite", PIXELS)[1]):
        np.testing.assert_allclose(softmax(run_file(converted, "tflite", PIXELS), 1), own, atol=1e-4)


@pytest.mark.long
def test_a_saved_model_with_a_lambda_layer_imports_through_tflite(tmp_path):
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    body = [layers.Lambda(lambda pixels: pixels / 127.5 - 1), layers.Conv2D(8, 3, activation="relu")]
    model = keras.Sequential([keras.Input((24, 32, 1)), *body, layers.Flatten(), layers.Dense(2, "softmax")])
    model.export(tmp_path / "saved", verbose=False)
    source = opened(tmp_path / "saved")
    own = model(source.info.normalisation(PIXELS))
    for file_format in FORMATS:
        for content in (source.stock_export(file_format, "uint8"), exact_graph(source, file_format, PIXELS)[1]):
            np.testing.assert_allclose(softmax(run_file(content, file_format, PIXELS), 1), own, atol=1e-4)
    (tmp_path / "model.tflite").write_bytes(source.serialize())
    np.testing.assert_allclose(softmax(opened(tmp_path / "model.tflite").features(PIXELS), 1), own, atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "mobilenetv3_small_050"])
def test_torchs_own_onnx_export_takes_the_tuned_route(name, tmp_path):
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=2)
    torch.optim.swa_utils.update_bn([torch.randn(8, 3, 64, 64)], model)
    torch.onnx.export(model.eval(), (torch.zeros(1, 3, 64, 64),), tmp_path / "model.onnx", verbose=False)
    source = opened(tmp_path / "model.onnx")
    pixels = sample_inputs((64, 64), 2)
    with torch.no_grad():
        own = model(torch.from_numpy(source.info.normalisation(pixels)).permute(0, 3, 1, 2))
    np.testing.assert_allclose(run_file(exact_graph(source, "tflite", pixels)[1], "tflite", pixels), own, atol=1e-3)
