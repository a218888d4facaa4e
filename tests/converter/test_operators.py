"""Every operator and activation of the table, on both engines, against its reference."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from asd_convert.conversion.exact import run_file
from asd_convert.graph import execute
from asd_convert.graph.builders.onnx import OnnxBuilder
from asd_convert.graph.builders.tflite import TfliteBuilder
from asd_convert.graph.ir import INPUT, Graph, Node, UnsupportedGraph
from asd_convert.graph.operators import OPERATORS
from asd_convert.graph.operators.activations import CURVES
from asd_convert.graph.operators.base import Int8
from asd_convert.graph.operators.clamps import CLAMPS
from asd_convert.graph.passes.channels import find_channel_groups, repack, rescale
from asd_convert.graph.scheme import Scheme
from asd_convert.graph.writers import write_graph
from asd_convert.graph.writers.onnx import emit_onnx
from asd_convert.graph.writers.tflite import emit_tflite
from asd_convert.quantize.metrics import feature_error
from asd_convert.quantize.quantizer import Quantizer
from asd_runtime.engines import import_engine
from tests.support import FORMATS

WIDTH = 12


class Case:
    """A random graph around one operator. A convolution comes first, so that channels can be rescaled."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.graph = Graph((1, 2 * self.integer(3, 6), 2 * self.integer(3, 6), 3))
        self.add = self.graph.add

    def integer(self, low, high):
        return int(self.random.integers(low, high + 1))

    def normal(self, *shape):
        return self.random.normal(size=shape)

    def pixels(self, count, height=None, width=None):
        _, own_height, own_width, colours = self.graph.input_shape
        return self.normal(count, height or own_height, width or own_width, colours).astype(np.float32)

    def map(self):
        uneven = self.random.uniform(0.3, 2, (WIDTH, 1, 1, 1))
        return self.add("conv", INPUT, weight=uneven * self.normal(WIDTH, 1, 1, 3), bias=self.normal(WIDTH))

    def tokens(self):
        return self.add("linear", self.add("patches", INPUT, window=2), weight=self.normal(WIDTH, 1, 1, 12) / 6)

    def either(self):
        return self.map() if self.integer(0, 1) else self.tokens()

    def sliding(self, largest_pad=1):
        pads = tuple(self.integer(0, largest_pad) for _ in range(4))
        return {"stride": (self.integer(1, 2), self.integer(1, 2)), "pads": pads}

    def filters(self, outputs, inputs):
        weight = self.normal(outputs, self.integer(1, 3), self.integer(1, 3), inputs)
        return {"weight": weight / np.sqrt(weight[0].size), "bias": self.normal(outputs), **self.sliding()}


CASES = {
    "conv": lambda c: c.add("conv", c.map(), **c.filters(7, WIDTH)),
    "depthwise": lambda c: c.add("depthwise", c.map(), **c.filters(WIDTH, 1)),
    "linear": lambda c: c.add("linear", c.either(), weight=c.normal(7, 1, 1, WIDTH), bias=c.normal(7)),
    "add": lambda c: c.add("add", c.map(), c.map()),
    "multiply": lambda c: c.add("multiply", c.map(), c.add("sigmoid", c.add("mean", c.map()))),
    "offset": lambda c: c.add("offset", c.either(), bias=c.normal(WIDTH)),
    "scale": lambda c: c.add("scale", c.map(), weight=c.normal(WIDTH)),
    "rms_norm": lambda c: c.add("rms_norm", c.either(), weight=c.normal(WIDTH), epsilon=0.1),
    "layer_norm": lambda c: c.add("layer_norm", c.either(), weight=c.normal(WIDTH), epsilon=0.1),
    "softmax": lambda c: c.add("softmax", c.either()),
    "concat": lambda c: c.add("concat", *(c.map() for _ in range(c.integer(2, 6)))),
    "pad": lambda c: c.add("pad", c.map(), pads=tuple(c.integer(-1, 2) for _ in range(4))),
    "pad_channels": lambda c: c.add("pad_channels", c.map(), count=c.integer(1, 5)),
    "maxpool": lambda c: c.add("maxpool", c.map(), window=(c.integer(2, 3), c.integer(2, 3)), **c.sliding()),
    "mean": lambda c: c.add("add", x := c.map(), c.add("mean", x)),
    "reshape": lambda c: c.add("reshape", c.either(), leading=(1,) * c.integer(1, 3)),
    "depth_to_space": lambda c: c.add("depth_to_space", c.map(), window=2),
    "upsample": lambda c: c.add("upsample", c.map()),
    "patches": lambda c: c.add("patches", c.map(), window=(c.integer(1, 2), 2), count=c.integer(0, 2)),
    "take_tokens": lambda c: c.add("take_tokens", c.tokens(), start=c.integer(0, 3), count=c.integer(1, 4)),
    "attention": lambda c: c.add("attention", c.tokens(), c.tokens(), c.tokens(), heads=c.integer(1, 3)),
    "activation": lambda c: c.add("activation", c.map(), activation="relu"),
    "prelu": lambda c: c.add("prelu", c.either(), weight=c.normal(WIDTH)),
} | {name: lambda c, name=name: c.graph.add_activation(c.map(), name) for name in CURVES}

# Written from the definitions, so that they check the table's torch forms too.
FORMULAS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "hard_silu": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "gelu": lambda x: x * torch.special.ndtr(torch.from_numpy(x)).numpy(),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "tanh": np.tanh,
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
}


def cases(name):
    """A few graphs around the operator: with each clamp in turn, where it takes one."""
    clamps = [*CLAMPS] if OPERATORS[name].fuses_clamp else [None, None]
    for seed, clamp in enumerate([None, *clamps]):
        case = Case(seed)
        case.graph.outputs = [CASES[name](case)]
        case.node = [node for node in case.graph.nodes if node.op == name][-1]
        case.node.activation = clamp or case.node.activation
        yield case


def reference(graph, pixels):
    return execute.run(graph, torch.from_numpy(pixels)).numpy()


def on_engine(graph, scheme, file_format, pixels, **options):
    content = write_graph(graph, scheme, file_format, **options)
    if file_format == "onnx":
        onnx.checker.check_model(content, full_check=True)
    return run_file(content, file_format, pixels)


def test_every_operator_and_activation_has_a_case():
    assert CASES.keys() == OPERATORS.keys()
    assert FORMULAS.keys() == CLAMPS.keys() | CURVES.keys()


@pytest.mark.parametrize("name", FORMULAS)
def test_an_activation_follows_its_formula_and_its_stated_bounds(name):
    graph = Graph((1, 1, 401, 1))
    graph.outputs = [graph.add_activation(INPUT, name)]
    x = np.linspace(-20, 20, 401, dtype=np.float32).reshape(graph.input_shape)
    expected = FORMULAS[name](x)
    np.testing.assert_allclose(reference(graph, x), expected, atol=1e-5)
    if curve := CURVES.get(name):
        assert expected.min() >= curve.lowest
        assert np.abs(FORMULAS[name](x.clip(*curve.varies_within)) - expected).max() < 0.01


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("name", OPERATORS)
def test_in_float(name, file_format):
    for case in cases(name):
        graph = case.graph
        pixels = case.pixels(2)
        expected = reference(graph, pixels)
        assert expected.shape[1:] == graph.shapes()[graph.outputs[0]][1:]
        np.testing.assert_allclose(on_engine(graph, Scheme(), file_format, pixels), expected, atol=2e-4)
        if OPERATORS[name].has_filters:
            assert 0 < feature_error(on_engine(graph, Scheme(half_weights=True), file_format, pixels), expected) < 2e-3


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("name", [name for name, operator in OPERATORS.items() if operator.int8 is not Int8.NEVER])
def test_in_int8(name, file_format):
    for case in cases(name):
        pixels = case.pixels(16)
        expected = reference(case.graph, pixels)
        quantizer = Quantizer(case.graph, pixels, limit_pairs=file_format == "onnx", int8_scores=True)
        assert case.node.name in quantizer.candidates
        graph, scheme = quantizer.quantize(quantizer.candidates)
        found = on_engine(graph, scheme, file_format, pixels)
        assert 1e-4 < feature_error(found, expected) < 0.06
        if OPERATORS[name].int8 is Int8.DYNAMIC:
            per_tensor = on_engine(graph, scheme, file_format, pixels, per_channel_dynamic=False)
            assert feature_error(per_tensor, found) < 1e-2
        if OPERATORS[name].has_filters:
            stored = replace(scheme, static=frozenset(), weight_only=frozenset(scheme.weights))
            assert 1e-4 < feature_error(on_engine(graph, stored, file_format, pixels), expected) < 0.02


@pytest.mark.parametrize("name", OPERATORS)
def test_channels_can_be_rescaled_and_padded_as_the_operator_says(name):
    for case in cases(name):
        if case.node.activation == "relu6":  # the equalizer keeps its ceiling by other means
            continue
        pixels = case.pixels(2)
        expected = reference(case.graph, pixels)
        groups = find_channel_groups(case.graph, through_depthwise=False)
        gain = np.where(groups.fixed, 1, case.random.uniform(0.2, 5, len(groups.fixed)))
        rescaled = rescale(case.graph, {tensor: gain[own] for tensor, own in groups.of.items()})
        np.testing.assert_allclose(reference(repack(case.graph, 16), pixels), expected, atol=2e-4)
        for file_format in FORMATS:
            np.testing.assert_allclose(on_engine(rescaled, Scheme(), file_format, pixels), expected, atol=2e-4)


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("name", OPERATORS)
def test_at_another_size_it_is_right_or_refused(name, file_format):
    case = next(cases(name))
    graph = replace(case.graph, any_size=True)
    pixels = case.pixels(1, 16, 20)
    crops = file_format == "tflite" and min(case.node.pads) < 0
    if crops or not all(OPERATORS[node.op].any_size for node in graph.nodes):
        with pytest.raises(UnsupportedGraph, match="any size"):
            write_graph(graph, Scheme(), file_format)
    else:
        np.testing.assert_allclose(on_engine(graph, Scheme(), file_format, pixels), reference(graph, pixels), atol=2e-4)


@pytest.mark.parametrize(
    "node",
    [
        Node("mystery", "x", [INPUT]),
        Node("activation", "x", [INPUT], activation="mystery"),
        Node("mean", "x", [INPUT], activation="relu"),
    ],
)
def test_what_the_table_lacks_is_an_error_everywhere(node):
    graph = Graph((1, 4, 4, 3), nodes=[node], outputs=["x"])
    attempts = [
        graph.shapes,
        lambda: graph.add(node.op, INPUT, activation=node.activation),
        lambda: graph.add_activation(INPUT, "mystery"),
        lambda: execute.run(graph, torch.zeros(1, 4, 4, 3)),
        lambda: write_graph(graph, Scheme(), "onnx"),
        lambda: write_graph(graph, Scheme(), "tflite"),
    ]
    for attempt in attempts:
        with pytest.raises(UnsupportedGraph, match=r"mystery|fused into 'mean'"):
            attempt()


def quantized_convolution():
    case = next(cases("conv"))
    pixels = case.pixels(8)
    quantizer = Quantizer(case.graph, pixels, limit_pairs=True)
    return *quantizer.quantize(quantizer.candidates), pixels


def test_files_follow_their_specifications():
    graph, scheme, _ = quantized_convolution()
    content = np.frombuffer(write_graph(graph, scheme, "tflite"), np.uint8)
    model = schema.Model.GetRootAs(content.data)
    buffers = [model.Buffers(index).DataAsNumpy() for index in range(1, model.BuffersLength())]
    assert {(buffer.ctypes.data - content.ctypes.data) % 16 for buffer in buffers} == {0}
    body = onnx.load_from_string(write_graph(graph, scheme, "onnx")).graph
    shapes = {constant.name: list(constant.dims) for constant in body.initializer}
    convolutions = [node for node in body.node if node.op_type == "QLinearConv"]
    assert [shapes[node.input[5]] for node in convolutions] == [[WIDTH], [7]]
    assert [shapes[node.input[4]] for node in convolutions] == [[WIDTH], [7]]


def test_graphs_compose_in_one_tflite_file_with_named_inputs_and_outputs():
    graph, scheme, pixels = quantized_convolution()
    builder = TfliteBuilder()
    for side in ("left", "right"):
        negated = builder.op("NEG", [builder.input(side, graph.input_shape, "float32")], graph.input_shape)
        builder.output(f"{side}_map", *emit_tflite(builder, graph, scheme, negated))
    number = builder.input("number", [1], "int32")
    builder.output("next", builder.binary("ADD", number, builder.integers([1])))
    run = Interpreter(model_content=builder.finish()).get_signature_runner()
    found = run(left=-pixels[:1], right=-pixels[1:2], number=np.array([4], np.int32))
    expected = on_engine(graph, scheme, "tflite", pixels[:2])
    np.testing.assert_array_equal(np.concatenate([found["left_map"], found["right_map"]]), expected)
    assert found["next"].tolist() == [5]


def test_graphs_compose_in_one_onnx_file_with_named_inputs_and_outputs():
    graph, scheme, pixels = quantized_convolution()
    expected = on_engine(graph, scheme, "onnx", pixels[:2])
    builder = OnnxBuilder()
    for side in ("left", "right"):
        negated = builder.op("Neg", builder.input(side, graph.input_shape, "float32"))
        builder.output(f"{side}_map", *emit_onnx(builder, graph, scheme, negated), expected[:1].shape)
    number = builder.input("number", [1], "int32")
    builder.output("next", builder.op("Add", number, builder.constant(1, np.int32)), [1], "int32")
    session = import_engine("onnx").InferenceSession(builder.finish())
    feeds = {"left": -pixels[:1], "right": -pixels[1:2], "number": np.array([4], np.int32)}
    *maps, following = session.run(["left_map", "right_map", "next"], feeds)
    np.testing.assert_array_equal(np.concatenate(maps), expected)
    assert following.tolist() == [5]
