"""Count the multiply-adds of a file from a stock exporter."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import onnx
from ai_edge_litert import schema_py_generated as schema

_CODES = schema.BuiltinOperator
_TFLITE_PRODUCTS = (_CODES.CONV_2D, _CODES.DEPTHWISE_CONV_2D, _CODES.FULLY_CONNECTED, _CODES.BATCH_MATMUL)
_ONNX_PRODUCTS = ("Conv", "Gemm", "MatMul", "MatMulInteger")


class MultiplyAdds(NamedTuple):
    total: int
    int8: int  # those with INT8 weights


def count_multiply_adds(content: bytes, file_format: str) -> MultiplyAdds:
    layers = list(_onnx_layers(content) if file_format == "onnx" else _tflite_layers(content))
    return MultiplyAdds(sum(layer.total for layer in layers), sum(layer.int8 for layer in layers))


def _tflite_layers(content: bytes) -> Iterator[MultiplyAdds]:
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    tensors = model.subgraphs[0].tensors
    for operator in model.subgraphs[0].operators:
        code = model.operatorCodes[operator.opcodeIndex].builtinCode
        if code not in _TFLITE_PRODUCTS:
            continue
        source = tensors[operator.inputs[0]].shape.tolist()
        weight = tensors[operator.inputs[1]]
        output = tensors[operator.outputs[0]].shape.tolist()
        taps = source[-1] if code == _CODES.BATCH_MATMUL else math.prod(weight.shape.tolist()) // output[-1]
        count = math.prod(output) * taps
        yield MultiplyAdds(count, count if weight.type == schema.TensorType.INT8 else 0)


def _onnx_layers(content: bytes) -> Iterator[MultiplyAdds]:
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(content), data_prop=True).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    shapes = {value.name: [size.dim_value or 1 for size in value.type.tensor_type.shape.dim] for value in values}
    shapes |= {constant.name: list(constant.dims) for constant in graph.initializer}
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in graph.node:
        if node.op_type not in _ONNX_PRODUCTS:
            continue
        source = shapes.get(node.input[0]) or [1]
        weight = shapes.get(node.input[1]) or [1]
        output = shapes.get(node.output[0]) or [1]
        taps = math.prod(weight[1:]) if node.op_type == "Conv" else source[-1]
        count = math.prod(output) * taps
        is_int8 = node.op_type == "MatMulInteger" or node.input[1] in dequantized
        yield MultiplyAdds(count, count if is_int8 else 0)
