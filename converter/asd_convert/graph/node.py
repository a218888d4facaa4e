"""One step of a graph. Channels are always last: maps are NHWC, token sequences NTC, and vectors maps of 1 x 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import numpy as np

from asd_runtime.arrays import Array

Shape = tuple[int, ...]
Pair = tuple[int, int]  # rows, columns
Pads = tuple[int, int, int, int]  # top, left, bottom, right; negative crops

INPUT = "image"
NO_PADS: Pads = (0, 0, 0, 0)


class UnsupportedGraph(Exception):
    """The model uses something that this form cannot hold. The message names that thing."""


@dataclass(eq=False)
class Node:
    """An operation and the tensor that it makes, which share a name. Each operator says which fields it reads."""

    op: str
    name: str
    inputs: list[str]
    weight: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    bias: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    activation: str | None = None  # a clamp, applied last
    window: Pair = (1, 1)
    stride: Pair = (1, 1)
    pads: Pads = NO_PADS
    leading: Shape = (1,)  # a shape without its channels
    start: int = 0
    count: int = 0
    heads: int = 1
    epsilon: float = 0.0

    @property
    def kernel(self) -> Pair:
        """The window of a filter, whose weight is [out, height, width, in], or of a pool."""
        return (self.weight.shape[1], self.weight.shape[2]) if self.weight.ndim == 4 else self.window

    @property
    def is_pointwise(self) -> bool:
        return self.kernel == (1, 1) and self.stride == (1, 1) and self.pads == NO_PADS

    @property
    def reads_padding(self) -> bool:
        return max(self.pads) > 0

    def computes_same_as(self, other: Node) -> bool:
        """Whether every field but the name is equal."""
        compared = (own.name for own in fields(self) if own.name != "name")
        return all(np.array_equal(getattr(self, key), getattr(other, key)) for key in compared)


def as_pair(value: int | Sequence[int]) -> Pair:
    rows, columns = np.broadcast_to(value, 2).tolist()
    return rows, columns


def positions(shape: Shape) -> int:
    """The pixels of a map, or the tokens of a sequence."""
    return math.prod(shape[1:-1])


def same_pads(shape: Shape, kernel: Pair, stride: int | Pair) -> Pads:
    """The padding that TensorFlow calls "same"."""
    totals = []
    for size, extent, hop in zip(shape[1:3], kernel, as_pair(stride), strict=True):
        covered = (math.ceil(size / hop) - 1) * hop + extent
        totals.append(max(covered - size, 0))
    rows, columns = totals
    return rows // 2, columns // 2, rows - rows // 2, columns - columns // 2


def slid_shape(node: Node, shape: Shape, channels: int) -> Shape:
    """The shape that a node's window leaves after sliding over `shape`."""
    sides = []
    for axis in (0, 1):
        padded = shape[1 + axis] + sum(node.pads[axis::2])
        sides.append((padded - node.kernel[axis]) // node.stride[axis] + 1)
    return (1, *sides, channels)
