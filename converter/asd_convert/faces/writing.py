"""A face network as a file."""

from __future__ import annotations

from asd_convert.graph.ir import Graph
from asd_convert.graph.passes.engines import expand_prelu
from asd_convert.graph.scheme import Scheme
from asd_convert.graph.writers import write_graph


def written(graph: Graph, file_format: str, *, half_weights: bool = False) -> bytes:
    graph = expand_prelu(graph) if file_format == "onnx" else graph
    return write_graph(graph, Scheme(half_weights=half_weights), file_format)
