"""The record of one primitive operation."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

Shape = tuple[int, ...]
_serials = itertools.count()


def next_serial() -> int:
    return next(_serials)


@dataclass(frozen=True, eq=False)
class Node:
    """`op` names a method of `Lowering`, which takes the node, its lowered inputs and `attributes`."""

    op: str
    inputs: tuple[Node, ...]
    shape: Shape
    dtype: str
    attributes: dict[str, Any] = field(default_factory=dict)
    serial: int = field(default_factory=next_serial)  # a node comes after its inputs

    @property
    def stored_shape(self) -> Shape:
        """In a file a scalar has one axis, which every kernel accepts."""
        return self.shape or (1,)


@dataclass(frozen=True, eq=False)
class Region:
    """The body of a loop, or the two ways of a branch with a result for each."""

    parameters: list[Node]
    results: list[Node]
    captured: list[Node]  # what it reads from outside


def ancestors(results: Iterable[Node], is_given: Callable[[Node], bool]) -> list[Node]:
    """`results` and all that they depend on, in order, looking no further back than the nodes that are given."""
    found: set[Node] = set()
    pending = list(results)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += () if is_given(node) else node.inputs
    return sorted(found, key=lambda node: node.serial)
