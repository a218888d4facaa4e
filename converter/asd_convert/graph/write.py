"""Moved to writers."""

from asd_convert.graph.writers import write_graph
from asd_convert.graph.writers.canonical import canonical_onnx

__all__ = ["canonical_onnx", "write_graph"]
