"""Count the multiply-adds of a file from a stock exporter."""

from __future__ import annotations

import math
from collections.abc import Iterator


def count_multiply_adds(content: bytes, file_format: str) -> tuple[int, int]:
    """All multiply-adds, and those with INT8 weights."""
    layers = list((_onnx_layers if file_format == "onnx" else _tflite_layers)(content))
    return sum(count for count, _ in layers), sum(count for count, int8 in layers if int8)


def _tflite_layers(content: bytes) -> Iterator[tuple[int, bool]]:
    from ai_edge_litert import schema_py_generated as schema

    model, codes = schema.ModelT.InitFromPackedBuf(content, 0), schema.BuiltinOperator
    tensors = model.subgraphs[0].tensors
    for operator in model.subgraphs[0].operators:
        code = model.operatorCodes[operator.opcodeIndex].builtinCode
        if code not in (codes.CONV_2D, codes.DEPTHWISE_CONV_2D, codes.FULLY_CONNECTED, codes.BATCH_MATMUL):
            continue
        source, weight, output = (tensors[index] for index in (*operator.inputs[:2], operator.outputs[0]))
        taps = source.shape[-1] if code == codes.BATCH_MATMUL else math.prod(weight.shape.tolist()) // output.shape[-1]
        yield math.prod(output.shape.tolist()) * int(taps), weight.type == schema.TensorType.INT8


def _onnx_layers(content: bytes) -> Iterator[tuple[int, bool]]:
    import onnx

    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(content), data_prop=True).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    shapes = {value.name: [size.dim_value or 1 for size in value.type.tensor_type.shape.dim] for value in values}
    shapes |= {constant.name: list(constant.dims) for constant in graph.initializer}
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in graph.node:
        if node.op_type in ("Conv", "Gemm", "MatMul", "MatMulInteger"):
            source, weight, output = (shapes.get(name) or [1] for name in (*node.input[:2], node.output[0]))
            taps = math.prod(weight[1:]) if node.op_type == "Conv" else source[-1]
            yield math.prod(output) * taps, node.op_type == "MatMulInteger" or node.input[1] in dequantized
