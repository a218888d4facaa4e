"""Read the convolutional part of a float TFLite file, such as MediaPipe's face mesh."""

from __future__ import annotations

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from asd_convert.graph.ir import INPUT, NO_PADS, Graph, UnsupportedGraph, same_pads
from asd_runtime.arrays import Array

_DTYPES = {schema.TensorType.FLOAT32: "<f4", schema.TensorType.FLOAT16: "<f2", schema.TensorType.INT32: "<i4"}


def read_tflite(content: bytes, outputs: int) -> Graph:
    """The graph that computes the file's first `outputs` outputs."""
    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
    body = model.subgraphs[0]
    makers = {operator.outputs[0]: operator for operator in body.operators}
    graph, names = Graph(tuple(body.tensors[body.inputs[0]].shape.tolist())), {body.inputs[0]: INPUT}

    def constant(index: int) -> Array:
        tensor = body.tensors[makers[index].inputs[0] if index in makers else index]  # behind a DEQUANTIZE, or plain
        return np.frombuffer(model.buffers[tensor.buffer].data, _DTYPES[tensor.type]).reshape(tensor.shape)

    def read(index: int) -> str:
        if index not in names:
            names[index] = add(makers[index])
        return names[index]

    def add(operator: Any) -> str:
        kind, options = flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex), operator.builtinOptions
        first, *others = operator.inputs
        x, shape = read(first), tuple(body.tensors[first].shape.tolist())
        if getattr(options, "fusedActivationFunction", 0):
            raise UnsupportedGraph("a fused activation")
        match kind:
            case "CONV_2D" | "DEPTHWISE_CONV_2D":
                op, weight = "conv", constant(others[0])
                if kind == "DEPTHWISE_CONV_2D":
                    op, weight = "depthwise", weight.transpose(3, 1, 2, 0)
                window = _window(options, shape, (weight.shape[1], weight.shape[2]))
                return graph.add(op, x, weight=weight, bias=constant(others[1]), **window)
            case "MAX_POOL_2D":
                size = options.filterHeight, options.filterWidth
                return graph.add("maxpool", x, window=size, **_window(options, shape, size))
            case "PRELU":
                return graph.add("prelu", x, weight=constant(others[0]).ravel())
            case "ADD":
                return graph.add("add", x, read(others[0]))
            case "PAD" if np.count_nonzero(constant(others[0])) == 1 and (extra := constant(others[0])[3, 1]):
                # As a convolution, since ONNX Runtime would leave its blocked layout for good at a Pad.
                return graph.add("conv", x, weight=np.eye(shape[-1] + extra, shape[-1])[:, None, None])
        raise UnsupportedGraph(kind)

    graph.outputs = [read(index) for index in body.outputs[:outputs]]
    return graph


def _window(options: Any, shape: tuple[int, ...], size: tuple[int, int]) -> dict[str, Any]:
    padded = options.padding == schema.Padding.SAME
    return {"stride": options.strideH, "pads": same_pads(shape, size, options.strideH) if padded else NO_PADS}
