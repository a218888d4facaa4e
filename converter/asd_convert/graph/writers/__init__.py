"""Write a graph in either format, as a file (`write_graph`) or into a builder (`emit_tflite`, `emit_onnx`)."""

from __future__ import annotations

from asd_convert.graph.ir import Graph, UnsupportedGraph
from asd_convert.graph.operators import operator_of
from asd_convert.graph.scheme import Scheme
from asd_convert.graph.writers.onnx import write_onnx
from asd_convert.graph.writers.tflite import write_tflite


def write_graph(graph: Graph, scheme: Scheme, file_format: str, *, per_channel_dynamic: bool = True) -> bytes:
    """A file with the input `image` and the graph's outputs, in float32 and with the channels last.

    Args:
        graph: What to compute.
        scheme: In which precision.
        file_format: "tflite" or "onnx".
        per_channel_dynamic: Without it, the scales of a dynamic layer's weights become a separate multiplication.
    """
    for node in graph.nodes:
        if graph.any_size and not operator_of(node).any_size:
            raise UnsupportedGraph(f"{node.op!r} in a graph of any size")
    if file_format == "onnx":
        return write_onnx(graph, scheme)
    return write_tflite(graph, scheme, per_channel_dynamic=per_channel_dynamic)
