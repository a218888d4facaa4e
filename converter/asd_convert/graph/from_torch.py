"""Moved to readers.torch_module."""

from asd_convert.graph.readers.torch_module import read_torch, to_numpy

__all__ = ["read_torch", "to_numpy"]
