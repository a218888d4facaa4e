"""The readers, on small models in each framework, and what happens when a step of the tuned route fails."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import timm
import torch
from torch import nn

from asd_convert.backbones.source import BackboneInfo, Normalisation
from asd_convert.conversion import exact
from asd_convert.conversion.exact import exact_graph, run_file
from asd_convert.graph import execute
from asd_convert.graph.ir import UnsupportedGraph
from asd_convert.graph.passes import PassError
from asd_convert.graph.readers.tflite_file import read_tflite
from asd_convert.graph.readers.torch_module import read_torch
from asd_convert.graph.scheme import Scheme
from asd_convert.graph.writers import write_graph
from asd_convert.quantize.metrics import feature_error
from asd_convert.quantize.quantizer import Quantizer
from tests.support import FORMATS

HEIGHT, WIDTH = 32, 48
RGB = Normalisation([120.0, 110.0, 100.0], [60.0, 55.0, 65.0])


@dataclass
class TorchSource:
    module: nn.Module
    normalisation: Normalisation = RGB

    def __post_init__(self):
        self.info = BackboneInfo("test", HEIGHT, self.normalisation, "user", "none", WIDTH)

    def features(self, pixels):
        with torch.no_grad():
            return self.module.eval()(torch.from_numpy(self.normalisation(pixels)).permute(0, 3, 1, 2)).numpy()

    def read_into(self, graph, source):
        return read_torch(graph, source, self.module.eval())


class KerasSource(TorchSource):
    def features(self, pixels):
        return np.asarray(self.module(self.normalisation(pixels), training=False))

    def read_into(self, graph, source):
        from asd_convert.graph.readers.keras_model import read_keras

        return read_keras(graph, source, self.module)


class Calling(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def pictures(count):
    random = np.random.default_rng(0)
    coarse = random.uniform(0, 200, (count, HEIGHT // 8, WIDTH // 8, 3)).repeat(8, 1).repeat(8, 2)
    return (coarse + random.uniform(0, 55, coarse.shape)).astype(np.uint8)


def transformer(name="vit_tiny_patch16_224", **options):
    sizes = {"img_size": (HEIGHT, WIDTH), "patch_size": 8, "embed_dim": 24, "depth": 2, "num_heads": 2}
    model = timm.create_model(name, **{"num_classes": 0} | sizes | options)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def as_grid(planes):
    return nn.functional.avg_pool2d(planes, (2, 4), (2, 1)).permute(0, 2, 3, 1).flatten(1)


def patch_grid(x, model):
    return as_grid(model.forward_features(x)[:, 1:].unflatten(1, (4, 6)).permute(0, 3, 1, 2))


def without_norm(model):
    model.norm = nn.Identity()
    return model


def gated(activation, gate):
    excitation = timm.layers.SqueezeExcite(16, act_layer=activation, gate_layer=gate)
    body = [nn.Conv2d(3, 16, 3, 2), nn.BatchNorm2d(16), activation(), excitation, nn.Conv2d(16, 8, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 24, 1), activation(), nn.Flatten(), nn.Dropout(), nn.Linear(24, 9)]
    return nn.Sequential(*body, *head)


def flattening(colours=3):
    pool = nn.MaxPool2d(3, 4, ceil_mode=True)
    return nn.Sequential(nn.Conv2d(colours, 8, 3, padding="same"), pool, nn.Flatten(), nn.Linear(8 * 8 * 12, 9))


TORCH_MODELS = {
    "SiLU and excitation": lambda: gated(nn.SiLU, nn.Sigmoid),
    "hard-swish and excitation": lambda: gated(nn.Hardswish, nn.Hardsigmoid),
    "a classifier on a flattened map": lambda: flattening().extend([nn.BatchNorm1d(9), nn.Softmax(1)]),
    "a cut CNN": lambda: Calling(lambda x, conv: as_grid(conv(x).relu()), nn.Conv2d(3, 6, 5, 4)),
    "ConvNeXt": lambda: timm.create_model("convnext_atto", depths=(1,) * 4, dims=(8,) * 4, num_classes=9),
    "a cut transformer": lambda: Calling(patch_grid, transformer()),
    "a cut transformer without its norm": lambda: Calling(patch_grid, without_norm(transformer())),
    "a distillation token": lambda: transformer("deit_tiny_distilled_patch16_224", num_classes=9),
    "layer scale and registers": lambda: transformer("vit_small_patch14_reg4_dinov2", init_values=0.5),
    "pooled tokens": lambda: transformer(global_pool="avg", class_token=False, pre_norm=True, act_layer="quick_gelu"),
}


def assert_takes_the_tuned_route(source):
    pixels = pictures(16)
    expected = source.features(pixels)
    for file_format in FORMATS:
        graph, content = exact_graph(source, file_format, pixels)
        assert feature_error(run_file(content, file_format, pixels), expected) < 2e-3
        quantizer = Quantizer(graph, pixels, limit_pairs=file_format == "onnx")
        assert feature_error(execute.run(quantizer.graph, torch.from_numpy(pixels)).numpy(), expected) < 2e-3
        content = write_graph(*quantizer.quantize(quantizer.candidates), file_format)
        assert 2e-3 < feature_error(run_file(content, file_format, pixels), expected) < 0.25
    return graph


@pytest.mark.parametrize("name", TORCH_MODELS)
def test_torch_models(name):
    torch.manual_seed(0)
    assert_takes_the_tuned_route(TorchSource(TORCH_MODELS[name]()))


@pytest.mark.parametrize(
    "normalisation",
    [replace(RGB, bgr=True), replace(RGB, grey=True), Normalisation([110.0], [60.0], grey=True)],
    ids=["BGR", "one grey in three channels", "grey"],
)
def test_other_colours(normalisation):
    torch.manual_seed(0)
    assert_takes_the_tuned_route(TorchSource(flattening(normalisation.channels), normalisation))


def test_the_last_block_computes_only_the_class_tokens():
    graph = exact_graph(TorchSource(TORCH_MODELS["a distillation token"]()), "onnx", pictures(2))[0]
    assert [graph.shapes()[node.name][1] for node in graph.nodes if node.op == "attention"] == [26, 2]


def test_nested_keras_models_with_their_own_preprocessing_and_head():
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    image = keras.Input((HEIGHT, WIDTH, 3))
    shared = layers.SeparableConv2D(8, 3, padding="same", activation="swish")
    x = shared(shared(layers.Conv2D(8, 3, 2, "same", activation="hard_swish")(image)))
    gate = layers.Dense(8)(layers.GlobalAveragePooling2D()(x))
    gate = keras.ops.relu6(layers.Reshape((1, 1, 8))(gate) + 3.0) * (1 / 6)
    body = keras.Model(image, layers.Multiply()([gate, x]))
    preprocessing = [
        layers.RandomFlip(),
        layers.Rescaling(2, -1),
        layers.Normalization(mean=[1, 0, -1], variance=[1, 2, 3]),
    ]
    head = [layers.AveragePooling2D(8), layers.Flatten(), layers.BatchNormalization(), layers.Dense(9, "sigmoid")]
    model = keras.Sequential([keras.Input((HEIGHT, WIDTH, 3)), keras.Sequential(preprocessing), body, *head])
    graph = assert_takes_the_tuned_route(KerasSource(model))
    assert [node.op for node in graph.nodes[:3]] == ["offset", "conv", "hard_silu"]


@pytest.mark.parametrize("name", ["SiLU and excitation", "hard-swish and excitation", "a cut CNN"])
def test_a_tflite_file_is_read_back(name):
    graph = exact_graph(TorchSource(TORCH_MODELS[name]()), "tflite", pictures(2).astype(np.float32))[0]
    content = write_graph(graph, Scheme(half_weights=True), "tflite")
    pixels = pictures(4).astype(np.float32)
    again = write_graph(read_tflite(content), Scheme(), "onnx")
    np.testing.assert_allclose(run_file(again, "onnx", pixels), run_file(content, "tflite", pixels), atol=1e-4)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.cumsum(1).flatten(1), "the function cumsum"),
        (lambda x: x.flatten(1), "a shuffle of channels"),
        (lambda x: x[:, :2].mean((2, 3)), "a slice of channels"),
        (lambda x: x.mean(axis=(2, 3)), "an unknown way"),
        (lambda x: nn.functional.elu(x, 3).mean((2, 3)), "a setting that the reader misses"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(function, cause):
    with pytest.raises(UnsupportedGraph, match=cause):
        exact_graph(TorchSource(Calling(function)), "tflite", pictures(2))


def crashing(graph):
    return graph.nodes[1000]


def lossy(graph):
    graph = graph.copy()
    graph.outputs = [graph.add("scale", *graph.outputs, weight=[2])]
    return graph


@pytest.mark.parametrize("broken", [crashing, lossy])
def test_a_failing_pass_is_named(broken, monkeypatch):
    monkeypatch.setitem(exact.PASSES, "onnx", [*exact.PASSES["onnx"], broken])
    with pytest.raises(PassError, match=f"the pass {broken.__name__}"):
        exact_graph(TorchSource(flattening()), "onnx", pictures(2))
