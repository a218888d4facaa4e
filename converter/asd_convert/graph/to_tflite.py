"""Write a graph as a TFLite file, with built-in operators that XNNPACK takes over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from asd_convert.graph.ir import INPUT, NO_PADS, Graph, Node, Shape, same_pads
from asd_convert.graph.scheme import Grid, Scheme
from asd_runtime.arrays import Array

_ACTIVATIONS = {
    None: schema.ActivationFunctionType.NONE,
    "relu": schema.ActivationFunctionType.RELU,
    "relu6": schema.ActivationFunctionType.RELU6,
}
# Operator versions, from tflite/tools/versioning/op_version.cc. An older engine refuses a newer one.
_INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "QUANTIZE": 1, "RESHAPE": 1}
_DEFAULT_INT8_VERSION = 2
_HALF_DEQUANTIZE_VERSION = 3
_LINEAR_VERSIONS = {"float": 5, "per-tensor": 9, "per-channel": 12}
_MAX_CONCAT_INPUTS = 4  # XNNPACK leaves wider concatenations to the slow kernels


def write_tflite(graph: Graph, scheme: Scheme, *, per_channel_dynamic: bool = True) -> bytes:
    """Without `per_channel_dynamic`, the steps of a dynamic layer's weights become a separate multiplication."""
    return _Writer(graph, scheme, per_channel_dynamic).write()


class _Writer:
    def __init__(self, graph: Graph, scheme: Scheme, per_channel_dynamic: bool) -> None:
        self.graph, self.scheme, self.per_channel_dynamic = graph, scheme, per_channel_dynamic
        self.shapes = graph.shapes()
        self.body = schema.SubGraphT(tensors=[], operators=[], name="main")
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.body], buffers=[schema.BufferT()])
        self.codes: dict[tuple[str, int], int] = {}
        self.held: dict[tuple[str, bool], int] = {}  # by tensor name, and whether it is the 8-bit form
        self.grid_of: dict[int, Grid | None] = {}

    def write(self) -> bytes:
        image = self.tensor(self.graph.input_shape, self.graph.input_dtype)
        self.body.inputs, self.body.tensors[image].name = [image], INPUT
        if self.graph.input_dtype == "uint8":
            self.body.tensors[image].quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
            image = self.op("DEQUANTIZE", [image], self.graph.input_shape)
        self.held[INPUT, False] = image
        for node in self.graph.nodes:
            static = node.name in self.scheme.static
            inputs = [self.fetch(name, static) for name in node.inputs]
            self.held[node.name, static] = self.lower(node, inputs, self.scheme.grids[node.name] if static else None)
        self.body.outputs = [self.fetch(name, False) for name in self.graph.outputs]
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self.model))

    def tensor(
        self, shape: Sequence[int], dtype: str, steps: Sequence[float] = (), zero: int = 0, axis: int = 0
    ) -> int:
        index = len(self.body.tensors)
        tensor = schema.TensorT(shape=list(shape), type=getattr(schema.TensorType, dtype.upper()), name=f"t{index}")
        if len(steps):
            tensor.quantization = schema.QuantizationParametersT(
                scale=np.asarray(steps, np.float32),
                zeroPoint=np.full(len(steps), zero, np.int64),
                quantizedDimension=axis,
            )
        self.body.tensors.append(tensor)
        return index

    def constant(self, values: Array, steps: Any = (), zero: int = 0, axis: int = 0) -> int:
        index = self.tensor(values.shape, values.dtype.name, steps, zero, axis)
        self.body.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        return index

    def integers(self, values: Any) -> int:
        return self.constant(np.array(values, np.int32))

    def float_weights(self, values: Array) -> int:
        if not self.scheme.half_weights:
            return self.constant(values)
        half = self.constant(values.astype(np.float16))
        return self.op("DEQUANTIZE", [half], values.shape, version=_HALF_DEQUANTIZE_VERSION)

    def operand(self, values: Array, grid: Grid | None) -> int:
        if grid is None:
            return self.constant(values)
        own = Grid.covering(values.min(), values.max()) if values.any() else grid
        return self.constant((own.encode(values) ^ 128).view(np.int8), [own.step], own.zero - 128)

    def op(
        self,
        name: str,
        inputs: list[int],
        shape: Shape,
        grid: Grid | None = None,
        options: Any = None,
        version: int = 0,
    ) -> int:
        if not version:
            eight_bit = grid or self.grid_of.get(inputs[0])
            version = _INT8_VERSIONS.get(name, _DEFAULT_INT8_VERSION) if eight_bit else 1
        if (name, version) not in self.codes:
            code = getattr(schema.BuiltinOperator, name)
            self.codes[name, version] = len(self.codes)
            self.model.operatorCodes.append(
                schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code, version=version)
            )
        output = self.tensor(shape, "int8", [grid.step], grid.zero - 128) if grid else self.tensor(shape, "float32")
        self.grid_of[output] = grid
        operator = schema.OperatorT(opcodeIndex=self.codes[name, version], inputs=inputs, outputs=[output])
        if options is not None:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
            operator.builtinOptions = options
        self.body.operators.append(operator)
        return output

    def fetch(self, name: str, static: bool) -> int:
        if (name, static) not in self.held:
            other, shape = [self.held[name, not static]], self.shapes[name]
            grid = self.scheme.grids[name] if static else None
            self.held[name, static] = self.op("QUANTIZE" if static else "DEQUANTIZE", other, shape, grid)
        return self.held[name, static]

    def shape_of(self, index: int) -> Shape:
        return tuple(self.body.tensors[index].shape)

    def reshape(self, x: int, *shape: int) -> int:
        return self.op("RESHAPE", [x, self.integers(shape)], shape, self.grid_of.get(x))

    def transpose(self, x: int, *order: int) -> int:
        shape = tuple(self.shape_of(x)[axis] for axis in order)
        return self.op("TRANSPOSE", [x, self.integers(order)], shape, self.grid_of.get(x))

    def mean(self, x: int, axes: list[int], shape: Shape) -> int:
        return self.op("MEAN", [x, self.integers(axes)], shape, options=schema.ReducerOptionsT(keepDims=True))

    def binary(self, name: str, x: int, y: int, grid: Grid | None = None, activation: str | None = None) -> int:
        options = schema.AddOptionsT if name == "ADD" else schema.MulOptionsT
        return self.op(name, [x, y], self.shape_of(x), grid, options(fusedActivationFunction=_ACTIVATIONS[activation]))

    def pad(self, x: int, pads: Sequence[int]) -> int:
        """Crop where `pads` is negative, then pad where it is positive."""
        amounts = np.array([(0, 0), pads[0::2], pads[1::2], (0, 0)])
        crop, grow, grid = np.maximum(-amounts, 0), np.maximum(amounts, 0), self.grid_of.get(x)
        if crop.any():
            shape = tuple(self.shape_of(x) - crop.sum(1))
            x = self.op("SLICE", [x, self.integers(crop[:, 0]), self.integers(shape)], shape, grid)
        if grow.any():
            x = self.op("PAD", [x, self.integers(grow)], tuple(self.shape_of(x) + grow.sum(1)), grid)
        return x

    def windowed(self, node: Node, x: int) -> tuple[int, dict[str, int]]:
        """The input and options of a sliding window, padded by the operator itself where it can be."""
        options = {"strideH": node.stride, "strideW": node.stride, "padding": schema.Padding.VALID}
        options["fusedActivationFunction"] = _ACTIVATIONS[node.activation]
        if node.pads != NO_PADS and node.pads == same_pads(self.shape_of(x), node.kernel, node.stride):
            return x, options | {"padding": schema.Padding.SAME}
        # Zeros beside a maximum are harmless only after a ReLU; the converter checks the finished file.
        return self.pad(x, node.pads), options

    def convolution(self, node: Node, x: int, grid: Grid | None) -> int:
        depthwise = node.op == "depthwise"
        order = (3, 1, 2, 0) if depthwise else (0, 1, 2, 3)
        if grid:
            weights, incoming = self.scheme.weights[node.name], self.scheme.grids[node.inputs[0]]
            kernel = self.constant(weights.codes.transpose(order), weights.steps, axis=order.index(0))
            bias = self.constant(weights.integer_bias(incoming), weights.steps * incoming.step)
        else:
            kernel, bias = self.float_weights(node.weight.transpose(order)), self.constant(node.bias)
        x, window = self.windowed(node, x)
        options = (
            schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **window)
            if depthwise
            else schema.Conv2DOptionsT(**window)
        )
        return self.op(
            "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D", [x, kernel, bias], self.shapes[node.name], grid, options
        )

    def linear(self, node: Node, x: int) -> int:
        weights = self.scheme.weights.get(node.name)
        options = schema.FullyConnectedOptionsT(keepNumDims=True, asymmetricQuantizeInputs=weights is not None)
        if weights is None:
            kind, kernel, bias = "float", self.float_weights(node.weight[:, 0, 0]), node.bias
        elif self.per_channel_dynamic:
            kind, kernel, bias = "per-channel", self.constant(weights.codes[:, 0, 0], weights.steps), weights.bias
        else:
            kind, kernel, bias = (
                "per-tensor",
                self.constant(weights.codes[:, 0, 0], [1.0]),
                weights.bias / weights.steps,
            )
        inputs = [x, kernel, self.constant(bias)]
        x = self.op("FULLY_CONNECTED", inputs, self.shapes[node.name], options=options, version=_LINEAR_VERSIONS[kind])
        return self.binary("MUL", x, self.constant(weights.steps)) if weights and kind == "per-tensor" else x

    def attention(self, node: Node, inputs: list[int]) -> int:
        _, askers, width = self.shapes[node.name]
        if grids := self.scheme.attention.get(node.name):
            inputs = [*(self.op("QUANTIZE", [x], self.shape_of(x), grids.operands) for x in inputs[:2]), inputs[2]]
        query, key, value = (
            self.transpose(self.reshape(x, self.shape_of(x)[1], node.heads, width // node.heads), 1, 0, 2)
            for x in inputs
        )
        shape = (node.heads, askers, self.shape_of(key)[1])
        options = schema.BatchMatMulOptionsT(adjY=True)
        scores = self.op("BATCH_MATMUL", [query, key], shape, grids.scores if grids else None, options)
        scores = self.op("DEQUANTIZE", [scores], shape) if grids else scores
        shares = self.op("SOFTMAX", [scores], shape, options=schema.SoftmaxOptionsT(beta=1.0))
        mixed = self.op("BATCH_MATMUL", [shares, value], self.shape_of(query), options=schema.BatchMatMulOptionsT())
        return self.reshape(self.transpose(mixed, 1, 0, 2), 1, askers, width)

    def concat(self, inputs: list[int], grid: Grid | None) -> int:
        if len(inputs) > _MAX_CONCAT_INPUTS:
            taken = min(_MAX_CONCAT_INPUTS, len(inputs) - _MAX_CONCAT_INPUTS + 1)
            return self.concat([self.concat(inputs[:taken], grid), *inputs[taken:]], grid)
        shape = (*self.shape_of(inputs[0])[:-1], sum(self.shape_of(x)[-1] for x in inputs))
        return self.op("CONCATENATION", inputs, shape, grid, schema.ConcatenationOptionsT(axis=len(shape) - 1))

    def lower(self, node: Node, inputs: list[int], grid: Grid | None) -> int:
        x, shape = inputs[0], self.shapes[node.name]
        match node.op:
            case "conv" | "depthwise":
                return self.convolution(node, x, grid)
            case "linear":
                return self.linear(node, x)
            case "attention":
                return self.attention(node, inputs)
            case "concat":
                return self.concat(inputs, grid)
            case "add":
                return self.binary("ADD", x, inputs[1], grid, node.activation)
            case "activation":  # XNNPACK takes an 8-bit ADD with a fused ReLU, but not an 8-bit RELU
                return self.binary("ADD", x, self.operand(np.zeros(1, np.float32), grid), grid, node.activation)
            case "offset":
                return self.binary("ADD", x, self.constant(node.bias))
            case "scale":
                return self.binary("MUL", x, self.operand(node.weight, grid), grid, node.activation)
            case "prelu":
                return self.op("PRELU", [x, self.constant(node.weight.reshape(1, 1, -1))], shape)
            case "pad":
                return self.pad(x, node.pads)
            case "maxpool":
                x, window = self.windowed(node, x)
                options = schema.Pool2DOptionsT(filterHeight=node.window[0], filterWidth=node.window[1], **window)
                return self.op("MAX_POOL_2D", [x], shape, grid, options)
            case "mean":
                return self.reshape(self.mean(x, [1, 2], (1, 1, *shape)), *shape)
            case "flatten":
                return self.reshape(x, *shape)
            case "patches":
                _, height, width, _ = self.shape_of(x)
                tiles = self.reshape(
                    x, height // node.window[0], node.window[0], width // node.window[1], shape[2] // node.window[0]
                )
                rows = self.reshape(self.transpose(tiles, 0, 2, 1, 3), 1, shape[1] - 1, shape[2])
                return self.op("PAD", [rows, self.integers([(0, 0), (1, 0), (0, 0)])], shape)
            case "first_token":
                return self.op("SLICE", [x, self.integers([0, 0, 0]), self.integers(shape)], shape)
            case "norm":
                power = self.mean(self.binary("MUL", x, x), [2], (*shape[:2], 1))
                power = self.binary("ADD", power, self.constant(np.array([node.epsilon], np.float32)))
                x = self.binary("MUL", x, self.op("RSQRT", [power], self.shape_of(power)))
                return x if (node.weight == 1).all() else self.binary("MUL", x, self.constant(node.weight))
            case "gelu":
                return self.op("GELU", [x], shape, options=schema.GeluOptionsT())
        raise ValueError(f"unknown operation {node.op}")
