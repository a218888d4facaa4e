"""Read a float TFLite file, such as MediaPipe's face models or a Keras classifier."""

from __future__ import annotations

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from scipy.sparse import csr_array

from asd_convert.graph.ir import INPUT, NO_PADS, Graph, Pads, Shape, UnsupportedGraph, same_pads
from asd_convert.graph.node import Pair
from asd_convert.graph.operators.activations import CURVES
from asd_convert.graph.operators.clamps import CLAMPS
from asd_convert.graph.readers.base import Reader
from asd_runtime.arrays import Array

_DTYPES = {schema.TensorType.FLOAT32: "<f4", schema.TensorType.FLOAT16: "<f2", schema.TensorType.INT32: "<i4"}
_ARITHMETIC = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide"}
_FUSED = {clamp.tflite_code: name for name, clamp in CLAMPS.items()}
_ACTIVATIONS = {name.upper(): name for name in CLAMPS} | {curve.tflite_name: name for name, curve in CURVES.items()}


def read_tflite(content: bytes, outputs: int | None = None) -> Graph:
    """The graph that computes the file's first `outputs` outputs: by default, all."""
    file = _File(content)
    return file.graph_of(file.outputs[:outputs])


def read_tflite_maps(content: bytes) -> Graph:
    """The graph of a detector, up to the feature maps that its last operators reshape and concatenate.

    Its outputs are in the file's order: the maps of the first output, then those of the second.
    """
    file = _File(content)
    return file.graph_of([index for output in file.outputs for index in file.maps_behind(output)])


def append_tflite(graph: Graph, source: str, content: bytes) -> str:
    """Append a file to the graph, reading the tensor `source`. Returns its first output."""
    file = _File(content)
    return _TfliteReader(graph, file).read(source, file.outputs[:1])[0]


class _File:
    def __init__(self, content: bytes) -> None:
        self.model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
        body = self.model.subgraphs[0]
        self.tensors = body.tensors
        self.operators = body.operators
        self.input = int(body.inputs[0])
        self.outputs = [int(index) for index in body.outputs]
        self.makers = {index: operator for operator in body.operators for index in operator.outputs}

    def kind(self, operator: Any) -> str:
        return str(flatbuffer_utils.opcode_to_name(self.model, operator.opcodeIndex))

    def shape(self, index: int) -> Shape:
        shape = self.tensors[index].shape
        return () if shape is None else tuple(int(size) for size in shape)

    def graph_of(self, outputs: list[int]) -> Graph:
        graph = Graph(self.shape(self.input))
        graph.outputs = _TfliteReader(graph, self).read(INPUT, outputs)
        return graph

    def maps_behind(self, index: int) -> list[int]:
        if len(self.shape(index)) == 4:
            return [index]
        maker = self.makers[index]
        if self.kind(maker) not in ("RESHAPE", "CONCATENATION"):
            raise UnsupportedGraph(f"{self.kind(maker)} after the feature maps")
        sources = maker.inputs[:1] if self.kind(maker) == "RESHAPE" else maker.inputs
        return [found for source in sources for found in self.maps_behind(source)]

    def operators_for(self, outputs: list[int]) -> list[Any]:
        """Those that lie between the input and `outputs`, in order."""
        varying = {self.input}
        for operator in self.operators:
            if varying.intersection(operator.inputs):
                varying.update(operator.outputs)
        needed = set(outputs)
        for operator in reversed(self.operators):
            if needed.intersection(operator.outputs):
                needed.update(operator.inputs)
        return [operator for operator in self.operators if (needed & varying).intersection(operator.outputs)]

    def constant(self, index: int) -> Array:
        if maker := self.makers.get(index):
            if self.kind(maker) not in ("DEQUANTIZE", "DENSIFY"):
                raise UnsupportedGraph(f"a constant that {self.kind(maker)} computes")
            return self.constant(maker.inputs[0])
        tensor = self.tensors[index]
        if tensor.type not in _DTYPES:
            raise UnsupportedGraph("weights that are quantized already")
        stored: Array = np.frombuffer(self.model.buffers[tensor.buffer].data, _DTYPES[tensor.type])
        values = stored if tensor.type == schema.TensorType.INT32 else stored.astype(np.float32)
        if tensor.sparsity:
            values = _densified(values, tensor.sparsity, self.shape(index))
        return values.reshape(self.shape(index))


def _densified(values: Array, sparsity: Any, shape: Shape) -> Array:
    *dense, last = sparsity.dimMetadata
    in_order = list(sparsity.traversalOrder) == list(range(len(shape)))
    if not in_order or any(axis.format != schema.DimensionType.DENSE for axis in dense):
        raise UnsupportedGraph("sparse weights that are not compressed along their last axis alone")
    rows = last.arraySegments.values
    return csr_array((values, last.arrayIndices.values, rows), (len(rows) - 1, shape[-1])).toarray()


class _TfliteReader(Reader):
    def __init__(self, graph: Graph, file: _File) -> None:
        super().__init__(graph)
        self.file = file
        self.names: dict[int, str] = {}

    def read(self, source: str, outputs: list[int]) -> list[str]:
        self.names[self.file.input] = source
        for operator in self.file.operators_for(outputs):
            x = self._operator(self.file.kind(operator), operator)
            if fused := getattr(operator.builtinOptions, "fusedActivationFunction", 0):
                x = self.graph.add_activation(x, _FUSED.get(fused, f"number {fused}"))
            self.names[operator.outputs[0]] = x
        return [self.as_output(self.names[index], len(self.file.shape(index))) for index in outputs]

    def _operator(self, kind: str, operator: Any) -> str:
        options = operator.builtinOptions
        operands: list[Any] = [self._operand(index) for index in operator.inputs]
        x = operands[0]
        shape = self.file.shape(operator.outputs[0])
        match kind:
            case "CONV_2D" | "DEPTHWISE_CONV_2D":
                weight = operands[1] if kind == "CONV_2D" else operands[1].transpose(3, 1, 2, 0)
                stride, pads = self._window(x, options, weight.shape[1:3])
                dilation = options.dilationHFactor, options.dilationWFactor
                return self.convolution(x, weight, operands[2], stride, pads, dilation)
            case "FULLY_CONNECTED":
                rows = self.reshaped(x, (*shape[:-1], -1))
                return self.linear(rows, operands[1], operands[2] if len(operands) > 2 else None)
            case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
                window = options.filterHeight, options.filterWidth
                stride, pads = self._window(x, options, window)
                if kind == "MAX_POOL_2D":
                    return self.graph.add("maxpool", x, window=window, stride=stride, pads=pads)
                return self.graph.add_average_pool(x, self.shape(x), window, stride, pads, count_padding=False)
            case "ADD" | "SUB" | "MUL" | "DIV":
                return self.arithmetic(_ARITHMETIC[kind], *operands)
            case "PRELU":
                return self.leaky_relu(x, operands[1])
            case "LEAKY_RELU":
                return self.leaky_relu(x, options.alpha)
            case "GELU":
                return self.graph.add_activation(x, "gelu_tanh" if options and options.approximate else "gelu")
            case "PAD":
                return self._padded(x, operands[1])
            case "MEAN":
                return self.mean(x, operands[1].ravel())
            case "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS":
                return self.reshaped(x, shape)
            case "CONCATENATION" if options.axis in (-1, len(shape) - 1):
                return self.concat(operands)
            case "SOFTMAX" if options.beta == 1:
                return self.graph.add("softmax", x)
            case "DEPTH_TO_SPACE":
                return self.graph.add("depth_to_space", x, window=options.blockSize)
            case "RESIZE_BILINEAR" if options.halfPixelCenters and self._doubles(x, shape):
                return self.graph.add("upsample", x)
        if kind not in _ACTIVATIONS:
            raise UnsupportedGraph(f"the TFLite operator {kind}")
        return self.graph.add_activation(x, _ACTIVATIONS[kind])

    def _operand(self, index: int) -> str | Array | None:
        if index < 0:  # an optional input that is left out
            return None
        return self.names[index] if index in self.names else self.file.constant(index)

    def _doubles(self, x: str, shape: Shape) -> bool:
        return shape[1:3] == tuple(2 * side for side in self.shape(x)[1:3])

    def _window(self, x: str, options: Any, kernel: Pair) -> tuple[Pair, Pads]:
        stride = options.strideH, options.strideW
        return stride, same_pads(self.shape(x), kernel, stride) if options.padding == schema.Padding.SAME else NO_PADS

    def _padded(self, x: str, amounts: Array) -> str:
        if len(amounts) != 4 or amounts[0].any() or amounts[3, 0]:
            raise UnsupportedGraph("padding other than around a map or after its channels")
        if amounts[1:3].any():
            x = self.graph.add("pad", x, pads=tuple(amounts[1:3].T.ravel().tolist()))
        return self.graph.add("pad_channels", x, count=int(amounts[3, 1])) if amounts[3, 1] else x
