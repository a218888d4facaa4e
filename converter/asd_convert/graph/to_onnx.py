"""Write a graph as an ONNX file, with standard operators in patterns that ONNX Runtime fuses."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from asd_convert.graph.ir import CONVOLUTIONS, INPUT, Graph, Node
from asd_convert.graph.scheme import Grid, Scheme
from asd_runtime.arrays import Array

_OPSET, _TRANSFORMER_OPSET = 20, 23  # the second has Attention and RMSNormalization, and needs ONNX Runtime 1.24
_GELU_LOWEST, _GELU_ZERO = -0.17, 20  # and the code that stands for 0 after a GELU
_TO_PLANES, _TO_PIXELS = (0, 3, 1, 2), (0, 2, 3, 1)
_NEEDS_PLANES = ("conv", "depthwise", "maxpool", "mean", "pad")


def write_onnx(graph: Graph, scheme: Scheme) -> bytes:
    return _Writer(graph, scheme).write()


def per_token_layers(graph: Graph) -> set[str]:
    """ONNX has one dynamic grid for a whole tensor. After a GELU, tokens differ so much that each gets its own."""
    gelus = {node.name for node in graph.nodes if node.op == "gelu"}
    return {node.name for node in graph.nodes if node.op == "linear" and node.inputs[0] in gelus}


class _Writer:
    def __init__(self, graph: Graph, scheme: Scheme) -> None:
        self.graph, self.scheme, self.shapes = graph, scheme, graph.shapes()
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.held: dict[tuple[str, bool], str] = {}  # by tensor name, and whether it is the 8-bit form
        self.planar: set[str] = set()  # tensors held as NCHW
        self.grid_names: dict[Grid, list[str]] = {}
        self.per_token = per_token_layers(graph)
        self.quantized_on_the_fly: dict[str, list[str]] = {}

    def write(self) -> bytes:
        graph = self.graph
        self.held[INPUT, False] = self.op("Cast", INPUT, to=TensorProto.FLOAT)
        for node in graph.nodes:
            static = node.name in self.scheme.static
            inputs = [self.fetch(name, static) for name in node.inputs]
            between_8_bits = node.inputs[0] in self.scheme.static and node.name in self.scheme.grids
            if node.op in CONVOLUTIONS and between_8_bits and not static:
                inputs = [self.hidden_from_optimizer(inputs[0])]
            planar = node.inputs[0] in self.planar
            if node.op in _NEEDS_PLANES and not planar:
                inputs, planar = [self.op("Transpose", inputs[0], perm=_TO_PLANES)], True
            if planar and len(self.shapes[node.name]) == 4:
                self.planar.add(node.name)
            self.held[node.name, static] = self.lower_static(node, inputs) if static else self.lower(node, inputs)
        outputs = []
        for name in graph.outputs:
            x = self.fetch(name, False)
            x = self.op("Transpose", x, perm=_TO_PIXELS) if name in self.planar else x
            shape = [1, None, None, self.shapes[name][-1]] if graph.any_size else self.shapes[name]
            outputs.append(helper.make_tensor_value_info(x, TensorProto.FLOAT, shape))
        dtype = helper.np_dtype_to_tensor_dtype(np.dtype(graph.input_dtype))
        image = helper.make_tensor_value_info(
            INPUT, dtype, [1, "height", "width", 3] if graph.any_size else graph.input_shape
        )
        body = helper.make_graph(self.nodes, "main", [image], outputs, self.constants)
        opset = _TRANSFORMER_OPSET if any(node.op == "norm" for node in graph.nodes) else _OPSET
        model = helper.make_model_gen_version(body, opset_imports=[helper.make_opsetid("", opset)])
        return bytes(model.SerializeToString())

    def op(self, name: str, *inputs: str, **attributes: Any) -> str:
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(name, inputs, [output], **attributes))
        return output

    def constant(self, values: Any, dtype: Any = None) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def float_weights(self, values: Array) -> str:
        if not self.scheme.half_weights:
            return self.constant(values)
        return self.op("Cast", self.constant(values, np.float16), to=TensorProto.FLOAT)

    def grid(self, grid: Grid) -> list[str]:
        if grid not in self.grid_names:
            self.grid_names[grid] = [self.constant(grid.step, np.float32), self.constant(grid.zero, np.uint8)]
        return self.grid_names[grid]

    def fetch(self, name: str, static: bool) -> str:
        if (name, static) not in self.held:
            convert = "QuantizeLinear" if static else "DequantizeLinear"
            self.held[name, static] = self.op(convert, self.held[name, not static], *self.grid(self.scheme.grids[name]))
        return self.held[name, static]

    def hidden_from_optimizer(self, x: str) -> str:
        """ONNX Runtime itself quantizes a float Conv between 8-bit tensors, coarsely. A step between stops it."""
        return self.op("Max", x, self.constant(np.finfo(np.float32).min))

    def laid_out(self, node: Node, values: Array) -> Array:
        """A constant that broadcasts over the node's tensor in that tensor's layout."""
        if node.name not in self.planar:
            return values
        return values.reshape((1,) * (4 - values.ndim) + values.shape).transpose(_TO_PLANES)

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.constant(shape, np.int64))

    def pad(self, x: str, pads: Any, *fill: str) -> str:
        top, left, bottom, right = pads
        return self.op("Pad", x, self.constant([0, 0, top, left, 0, 0, bottom, right], np.int64), *fill)

    def window(self, node: Node, x: str) -> tuple[str, dict[str, Any]]:
        """The input and attributes of a sliding window. ONNX allows no negative pads, so crops come first."""
        if min(node.pads) < 0:
            starts = [max(-amount, 0) for amount in node.pads[:2]]
            ends = [amount if amount < 0 else 2**30 for amount in node.pads[2:]]
            x = self.op("Slice", x, *(self.constant(part, np.int64) for part in (starts, ends, [2, 3])))
        attributes: dict[str, Any] = {"kernel_shape": node.kernel, "strides": [node.stride] * 2}
        if node.op == "depthwise":
            attributes["group"] = len(node.weight)
        return x, attributes | {"pads": [max(amount, 0) for amount in node.pads]}

    def lower_static(self, node: Node, inputs: list[str]) -> str:
        """The ends of the output's grid do an activation's work, unless a concatenation has widened that grid."""
        x, grid = self.compute_static(node, inputs), self.scheme.grids[node.name]
        low, high = grid.encode(np.array([0, 6 if node.activation == "relu6" else np.inf]))
        if node.activation and (low, high) != (0, 255):
            return self.op("Clip", x, self.constant(low), self.constant(high))
        return x

    def compute_static(self, node: Node, inputs: list[str]) -> str:
        grids = [self.scheme.grids[name] for name in node.inputs]
        own = self.grid(self.scheme.grids[node.name])
        if node.op in ("conv", "depthwise"):
            weights = self.scheme.weights[node.name]
            x, attributes = self.window(node, inputs[0])
            kernel = [
                self.constant(weights.codes.transpose(_TO_PLANES)),
                self.constant(weights.steps),
                self.constant(0, np.int8),
            ]
            bias = self.constant(weights.integer_bias(grids[0]))
            return self.op("QLinearConv", x, *self.grid(grids[0]), *kernel, *own, bias, **attributes)
        if node.op == "pad":
            return self.pad(inputs[0], node.pads, own[1])
        if node.op in ("concat", "maxpool"):
            return self.lower(node, inputs)
        operands = [self.op("DequantizeLinear", x, *self.grid(grid)) for x, grid in zip(inputs, grids, strict=True)]
        if node.op != "add":
            values = self.laid_out(node, node.weight) if node.op == "scale" else np.zeros(1)
            grid = Grid.covering(0, values.max()) if values.any() else grids[0]
            operands.append(self.op("DequantizeLinear", self.constant(grid.encode(values)), *self.grid(grid)))
        return self.op("QuantizeLinear", self.op("Mul" if node.op == "scale" else "Add", *operands), *own)

    def lower(self, node: Node, inputs: list[str]) -> str:
        x = self.compute(node, inputs)
        if node.activation == "relu6":
            return self.op("Clip", x, self.constant(0, np.float32), self.constant(6, np.float32))
        return self.op("Relu", x) if node.activation else x

    def linear(self, node: Node, x: str) -> str:
        weights = self.scheme.weights.get(node.name)
        if weights is None:
            return self.op(
                "Add", self.op("MatMul", x, self.float_weights(node.weight[:, 0, 0].T)), self.constant(node.bias)
            )
        per_token = node.name in self.per_token
        codes, step, zero = (
            self.quantized_by_token(x, self.shapes[node.name][1]) if per_token else self.quantized_whole(x)
        )
        sums = self.op("MatMulInteger", codes, self.constant(weights.codes[:, 0, 0].T), zero, self.constant(0, np.int8))
        steps = self.constant(weights.steps)
        if per_token:
            product = self.op("Mul", self.op("DequantizeLinear", sums, step, axis=1), steps)
        else:
            product = self.op("Mul", self.op("Cast", sums, to=TensorProto.FLOAT), self.op("Mul", step, steps))
        return self.op("Add", product, self.constant(weights.bias))

    def quantized_whole(self, x: str) -> list[str]:
        """Codes, step and zero point, made once for all layers that read `x`."""
        if x not in self.quantized_on_the_fly:
            self.quantized_on_the_fly[x] = [f"{x}_{part}" for part in ("codes", "step", "zero")]
            self.nodes.append(helper.make_node("DynamicQuantizeLinear", [x], self.quantized_on_the_fly[x]))
        return self.quantized_on_the_fly[x]

    def quantized_by_token(self, x: str, tokens: int) -> list[str]:
        """The same for a GELU's output, whose lowest value is known, with a step for each token."""
        peaks = self.op("ReduceMax", self.reshape(x, tokens, -1), self.constant([1], np.int64), keepdims=0)
        step = self.op("Mul", peaks, self.constant(1 / (255 - _GELU_ZERO), np.float32))
        step = self.op("Max", step, self.constant(-_GELU_LOWEST / _GELU_ZERO, np.float32))
        codes = self.op("QuantizeLinear", x, step, self.constant(np.full(tokens, _GELU_ZERO), np.uint8), axis=1)
        return [codes, step, self.constant(_GELU_ZERO, np.uint8)]

    def compute(self, node: Node, inputs: list[str]) -> str:
        x, shape = inputs[0], self.shapes[node.name]
        match node.op:
            case "conv" | "depthwise":
                x, attributes = self.window(node, x)
                return self.op(
                    "Conv",
                    x,
                    self.float_weights(node.weight.transpose(_TO_PLANES)),
                    self.constant(node.bias),
                    **attributes,
                )
            case "linear":
                return self.linear(node, x)
            case "attention":
                return self.op("Attention", *inputs, q_num_heads=node.heads, kv_num_heads=node.heads, scale=1.0)
            case "concat":
                return self.op("Concat", *inputs, axis=1)
            case "add":
                return self.op("Add", *inputs)
            case "activation":
                return x
            case "offset":
                return self.op("Add", x, self.constant(self.laid_out(node, node.bias)))
            case "scale":
                return self.op("Mul", x, self.constant(self.laid_out(node, node.weight)))
            case "pad":
                return self.pad(x, node.pads)
            case "maxpool":
                x, attributes = self.window(node, x)
                return self.op("MaxPool", x, **attributes)
            case "mean":
                return self.reshape(self.op("GlobalAveragePool", x), *shape)
            case "flatten":
                return self.reshape(x, *shape)
            case "patches":
                _, height, width, _ = self.shapes[node.inputs[0]]
                tiles = self.reshape(x, height // node.window[0], node.window[0], width // node.window[1], -1)
                rows = self.reshape(self.op("Transpose", tiles, perm=(0, 2, 1, 3)), 1, -1, shape[2])
                return self.op("Concat", self.constant(np.zeros((1, 1, shape[2])), np.float32), rows, axis=1)
            case "first_token":
                return self.op("Slice", x, *(self.constant([index], np.int64) for index in (0, 1, 1)))
            case "norm":
                return self.op("RMSNormalization", x, self.constant(node.weight), epsilon=node.epsilon)
            case "gelu":  # the tanh form is faster, and far closer than INT8 can tell
                return self.op("Gelu", x, approximate="tanh" if self.scheme.weights else "none")
        raise ValueError(f"unknown operation {node.op}")
