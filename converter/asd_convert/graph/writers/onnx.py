"""Lower a graph to ONNX. Each operator emits itself; this module clamps, and converts between float and 8 bits."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from asd_convert.graph.builders.onnx import Dimensions, OnnxBuilder
from asd_convert.graph.ir import INPUT, Graph, Shape
from asd_convert.graph.operators import operator_of
from asd_convert.graph.operators.activations import Gelu
from asd_convert.graph.operators.base import Int8
from asd_convert.graph.operators.clamps import Clamp, find_clamp
from asd_convert.graph.operators.steps import OnnxStep, OnnxTensor
from asd_convert.graph.scheme import Scheme


def write_onnx(graph: Graph, scheme: Scheme) -> bytes:
    def declared(shape: Shape, height: str | None, width: str | None) -> Dimensions:
        return [1, height, width, shape[-1]] if graph.any_size else shape

    builder = OnnxBuilder()
    shapes = graph.shapes()
    image = builder.input(INPUT, declared(graph.input_shape, "height", "width"), graph.input_dtype)
    for index, tensor in enumerate(emit_onnx(builder, graph, scheme, image)):
        builder.output(f"output_{index}", tensor, declared(shapes[graph.outputs[index]], None, None))
    return builder.finish()


def emit_onnx(builder: OnnxBuilder, graph: Graph, scheme: Scheme, source: str) -> list[str]:
    """Append a graph to a file that is being built, and return its outputs, in float32 and with the channels last.

    Args:
        builder: The file.
        graph: What to compute.
        scheme: In which precision.
        source: The tensor that it reads: NHWC, of any numeric type.
    """
    shapes = graph.shapes()
    per_token = per_token_layers(graph)
    made = {INPUT: OnnxTensor(builder.cast(source, "float32"), graph.input_shape)}

    def fetch(name: str, eight_bit: bool) -> OnnxTensor:
        tensor = made[name]
        if not eight_bit:
            return tensor.in_float(builder)
        if tensor.quantization:
            return tensor
        quantization = scheme.tensors[name]
        return replace(tensor, name=builder.quantize(tensor.name, quantization), quantization=quantization)

    for node in graph.nodes:
        static = node.name in scheme.static
        step = OnnxStep(
            node=node,
            shape=shapes[node.name],
            quantization=scheme.tensors[node.name] if static else None,
            scheme=scheme,
            builder=builder,
            inputs=[fetch(name, static) for name in node.inputs],
            between_8_bits=not static and node.inputs[0] in scheme.static and node.name in scheme.tensors,
            per_token=node.name in per_token,
        )
        result = operator_of(node).to_onnx(step)
        if node.activation:
            result = replace(result, name=_clamped(builder, result, find_clamp(node.activation)))
        made[node.name] = result
    return [fetch(name, False).laid_out(builder, planar=False) for name in graph.outputs]


def per_token_layers(graph: Graph) -> set[str]:
    """ONNX has one dynamic scale for a whole tensor. After a GELU, tokens differ so much that each gets its own."""
    shapes = graph.shapes()
    gelus = {node.name for node in graph.nodes if isinstance(operator_of(node), Gelu) and len(shapes[node.name]) == 3}
    return {node.name for node in graph.nodes if operator_of(node).int8 is Int8.DYNAMIC and node.inputs[0] in gelus}


def _clamped(builder: OnnxBuilder, x: OnnxTensor, clamp: Clamp) -> str:
    if x.quantization:
        # The ends of the 8-bit range do the clamp's work, unless a concatenation has widened that range.
        low, high = x.quantization.quantize(np.array([clamp.low, clamp.high]))
        if (low, high) == (0, 255):
            return x.name
        return builder.op("Clip", x.name, builder.constant(low), builder.constant(high))
    if (clamp.low, clamp.high) == (0, math.inf):
        return builder.op("Relu", x.name)
    return builder.op("Clip", x.name, builder.constant(clamp.low, np.float32), builder.constant(clamp.high, np.float32))
