"""Exact rewrites. A pass takes a graph and returns a new one that computes the same."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from asd_convert.graph.ir import Graph, UnsupportedGraph
from asd_runtime.errors import brief

Pass = Callable[[Graph], Graph]


class PassError(UnsupportedGraph):
    """A pass failed, or changed what a graph computes. The message names it."""


def apply_passes(graph: Graph, passes: Iterable[Pass]) -> Iterator[tuple[str, Graph]]:
    """Each pass's name, and the graph after it."""
    for rewrite in passes:
        try:
            graph = rewrite(graph)
        except Exception as error:
            raise PassError(f"a graph on which the pass {rewrite.__name__} fails ({brief(error)})") from error
        yield rewrite.__name__, graph
