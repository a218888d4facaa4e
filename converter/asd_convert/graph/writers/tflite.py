"""Lower a graph to TFLite. Each operator emits itself; this module converts between float and 8-bit tensors."""

from __future__ import annotations

from asd_convert.graph.builders.tflite import TfliteBuilder
from asd_convert.graph.ir import INPUT, Graph
from asd_convert.graph.operators import operator_of
from asd_convert.graph.operators.base import Int8
from asd_convert.graph.operators.clamps import find_clamp
from asd_convert.graph.operators.steps import TfliteStep
from asd_convert.graph.scheme import Quantization, Scheme

PIXELS = Quantization(1.0, 0)  # of a uint8 image


def write_tflite(graph: Graph, scheme: Scheme, *, per_channel_dynamic: bool = True) -> bytes:
    builder = TfliteBuilder()
    quantization = PIXELS if graph.input_dtype == "uint8" else None
    image = builder.input(INPUT, graph.input_shape, graph.input_dtype, quantization)
    for index, tensor in enumerate(emit_tflite(builder, graph, scheme, image, per_channel_dynamic=per_channel_dynamic)):
        builder.output(f"output_{index}", tensor)
    return builder.finish()


def emit_tflite(
    builder: TfliteBuilder, graph: Graph, scheme: Scheme, source: int, *, per_channel_dynamic: bool = True
) -> list[int]:
    """Append a graph to a file that is being built, and return its outputs, in float32.

    Args:
        builder: The file.
        graph: What to compute. For one of any size inside a file of one size, pass `graph.at_size(...)`.
        scheme: In which precision.
        source: The tensor that it reads, of the graph's input shape: float32, or 8-bit with a quantization.
        per_channel_dynamic: Without it, the scales of a dynamic layer's weights become a separate multiplication.
    """
    if builder.shape_of(source) != tuple(graph.input_shape):
        raise ValueError(f"the graph takes {graph.input_shape}, not {builder.shape_of(source)}")
    shapes = graph.shapes()
    rectified = _rectified(graph)
    if builder.quantization_of(source):
        source = builder.op("DEQUANTIZE", [source], graph.input_shape)
    held = {(INPUT, False): source}  # by tensor name, and whether it is the 8-bit form

    def fetch(name: str, eight_bit: bool) -> int:
        if (name, eight_bit) not in held:
            other = [held[name, not eight_bit]]
            if eight_bit:
                held[name, True] = builder.op("QUANTIZE", other, shapes[name], scheme.tensors[name])
            else:
                held[name, False] = builder.op("DEQUANTIZE", other, shapes[name])
        return held[name, eight_bit]

    for node in graph.nodes:
        static = node.name in scheme.static
        step = TfliteStep(
            node=node,
            shape=shapes[node.name],
            quantization=scheme.tensors[node.name] if static else None,
            scheme=scheme,
            builder=builder,
            inputs=[fetch(name, static) for name in node.inputs],
            any_size=graph.any_size,
            input_is_rectified=node.inputs[0] in rectified,
            per_channel_dynamic=per_channel_dynamic,
        )
        held[node.name, static] = operator_of(node).to_tflite(step)
    return [fetch(name, False) for name in graph.outputs]


def _rectified(graph: Graph) -> set[str]:
    """The tensors that are never negative."""
    found: set[str] = set()
    for node in graph.nodes:
        copies_such = operator_of(node).int8 is Int8.COPYING and found.issuperset(node.inputs)
        if copies_such or find_clamp(node.activation).low >= 0:
            found.add(node.name)
    return found
