"""Moved to readers.torch_module."""

from asd_convert.graph.readers.torch_module import read_torch as read_vit

__all__ = ["read_vit"]
