"""A float TFLite file as ONNX, operator by operator, for the landmarker's graphs that are no plain CNN."""

from __future__ import annotations

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from onnx import TensorProto, helper, numpy_helper

from asd_convert.graph.ir import NO_PADS, UnsupportedGraph, same_pads
from asd_runtime.arrays import Array

_OPSET = 20
_DTYPES = {schema.TensorType.FLOAT32: "<f4", schema.TensorType.FLOAT16: "<f2", schema.TensorType.INT32: "<i4"}
_SAME_ARGUMENTS = {
    "ADD": "Add",
    "SUB": "Sub",
    "MUL": "Mul",
    "DIV": "Div",
    "NEG": "Neg",
    "SQRT": "Sqrt",
    "RELU": "Relu",
    "LOGISTIC": "Sigmoid",
}
_TO_PLANES = (0, 3, 1, 2)
_TO_PIXELS = (0, 2, 3, 1)


def translate_to_onnx(content: bytes) -> bytes:
    return _Translator(content).translate()


class _Translator:
    def __init__(self, content: bytes) -> None:
        self.model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
        self.body = self.model.subgraphs[0]
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []
        self.names = {self.body.inputs[0]: "image"}

    def translate(self) -> bytes:
        for operator in self.body.operators:
            kind = flatbuffer_utils.opcode_to_name(self.model, operator.opcodeIndex)
            result = self.translated(kind, operator)
            activation = getattr(operator.builtinOptions, "fusedActivationFunction", 0)
            if activation not in (schema.ActivationFunctionType.NONE, schema.ActivationFunctionType.RELU):
                raise UnsupportedGraph("a fused activation other than ReLU")
            self.names[operator.outputs[0]] = self.op("Relu", result) if activation else result
        inputs, outputs = (
            [helper.make_tensor_value_info(self.names[index], TensorProto.FLOAT, self.shape(index)) for index in side]
            for side in (self.body.inputs, self.body.outputs)
        )
        graph = helper.make_graph(self.nodes, "main", inputs, outputs, self.constants)
        return bytes(
            helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", _OPSET)]).SerializeToString()
        )

    def op(self, name: str, *inputs: str, **attributes: Any) -> str:
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(name, inputs, [output], **attributes))
        return output

    def constant(self, values: Array) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values, name))
        return name

    def integers(self, values: Any) -> str:
        return self.constant(np.array(values, np.int64).ravel())

    def shape(self, index: int) -> tuple[int, ...]:
        sizes = self.body.tensors[index].shape
        return () if sizes is None else tuple(map(int, sizes))

    def stored(self, index: int) -> Array:
        tensor = self.body.tensors[index]
        return np.frombuffer(self.model.buffers[tensor.buffer].data, _DTYPES[tensor.type]).reshape(self.shape(index))

    def operand(self, index: int) -> str:
        return self.names.get(index) or self.constant(self.stored(index))

    def translated(self, kind: str, operator: Any) -> str:
        first, *others = operator.inputs
        options = operator.builtinOptions
        x = self.operand(first)
        if kind in _SAME_ARGUMENTS:
            return self.op(_SAME_ARGUMENTS[kind], x, *map(self.operand, others))
        match kind:
            case "DEQUANTIZE":
                return self.op("Cast", x, to=TensorProto.FLOAT)
            case "RSQRT":
                return self.op("Reciprocal", self.op("Sqrt", x))
            case "SQUARED_DIFFERENCE":
                difference = self.op("Sub", x, self.operand(others[0]))
                return self.op("Mul", difference, difference)
            case "MEAN" | "SUM":
                axes = self.integers(self.stored(others[0]))
                return self.op(f"Reduce{kind.title()}", x, axes, keepdims=int(options.keepDims))
            case "TRANSPOSE":
                return self.op("Transpose", x, perm=self.stored(others[0]).tolist())
            case "RESHAPE":
                return self.op("Reshape", x, self.integers(self.shape(operator.outputs[0])))
            case "CONCATENATION":
                return self.op("Concat", x, *map(self.operand, others), axis=options.axis)
            case "PAD":
                return self.op("Pad", x, self.integers(self.stored(others[0]).T))
            case "STRIDED_SLICE":
                return self.sliced(x, operator)
            case "CONV_2D" | "DEPTHWISE_CONV_2D" | "MAX_POOL_2D":
                planes = self.windowed(kind, self.op("Transpose", x, perm=_TO_PLANES), operator)
                return self.op("Transpose", planes, perm=_TO_PIXELS)
        raise UnsupportedGraph(kind)

    def sliced(self, x: str, operator: Any) -> str:
        """Serves slices that keep a box from the first corner on, or only add and drop axes of one."""
        shape = self.shape(operator.outputs[0])
        source = self.shape(operator.inputs[0])
        if np.prod(shape) != np.prod(source):
            if self.stored(operator.inputs[1]).any() or (self.stored(operator.inputs[3]) != 1).any():
                raise UnsupportedGraph("a slice with an offset or a stride")
            x = self.op("Slice", x, self.integers([0] * len(source)), self.integers(shape))
        return self.op("Reshape", x, self.integers(shape))

    def windowed(self, kind: str, planes: str, operator: Any) -> str:
        first, *weights = operator.inputs
        options = operator.builtinOptions
        height, width = self.shape(weights[0])[1:3] if weights else (options.filterHeight, options.filterWidth)
        padded = options.padding == schema.Padding.SAME
        window = {
            "kernel_shape": (height, width),
            "strides": (options.strideH, options.strideW),
            "pads": same_pads(self.shape(first), (height, width), options.strideH) if padded else NO_PADS,
        }
        if not weights:
            return self.op("MaxPool", planes, **window)
        depthwise = kind == "DEPTHWISE_CONV_2D"
        kernel = self.op("Transpose", self.operand(weights[0]), perm=(3, 0, 1, 2) if depthwise else _TO_PLANES)
        groups = self.shape(first)[-1] if depthwise else 1
        return self.op("Conv", planes, kernel, self.operand(weights[1]), group=groups, **window)
