"""Moved to passes.engines."""

from asd_convert.graph.passes.engines import expand_prelu

__all__ = ["expand_prelu"]
