"""The graph form. Channels are always last: images are NHWC, token sequences NTC."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from asd_runtime.arrays import Array

Shape = tuple[int, ...]
Pads = tuple[int, int, int, int]  # top, left, bottom, right; negative crops

INPUT = "image"
NO_PADS: Pads = (0, 0, 0, 0)
CONVOLUTIONS = ("conv", "depthwise")
WEIGHTED = (*CONVOLUTIONS, "linear")
COPYING = ("concat", "maxpool", "pad")  # these make no new values, so their tensors share ranges and grids


class UnsupportedGraph(Exception):
    """The model uses something that this form cannot hold."""


@dataclass(eq=False)
class Node:
    """An operation and the tensor that it makes, which share a name.

    Weighted operations keep `weight` as [out, height, width, in]; `in` is 1 for a depthwise one.
    `scale` multiplies by `weight`, and `offset` adds `bias`.
    """

    op: str
    name: str
    inputs: list[str]
    weight: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    bias: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    activation: str | None = None  # "relu" or "relu6", applied last
    window: tuple[int, int] = (1, 1)  # of maxpool and patches
    stride: int = 1
    pads: Pads = NO_PADS
    heads: int = 1
    epsilon: float = 0.0

    @property
    def kernel(self) -> tuple[int, int]:
        return (self.weight.shape[1], self.weight.shape[2]) if self.op in WEIGHTED else self.window

    @property
    def is_pointwise(self) -> bool:
        return self.kernel == (1, 1) and self.stride == 1 and self.pads == NO_PADS

    @property
    def reads_padding(self) -> bool:
        return max(self.pads) > 0


@dataclass
class Graph:
    """Nodes in execution order, fed by one input."""

    input_shape: Shape
    input_dtype: str = "float32"
    nodes: list[Node] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    any_size: bool = False  # the engine may change the input's height and width
    _added: int = 0

    def add(self, op: str, *inputs: str, before: Node | None = None, **fields: Any) -> str:
        """Add a node and return its name."""
        for key in ("weight", "bias"):
            if key in fields:
                fields[key] = np.array(fields[key], np.float32, order="C")
        if op in WEIGHTED:
            fields.setdefault("bias", np.zeros(len(fields["weight"]), np.float32))
        self._added += 1
        node = Node(op, f"{op}_{self._added}", list(inputs), **fields)
        self.nodes.insert(self.nodes.index(before) if before else len(self.nodes), node)
        return node.name

    def add_affine(self, source: str, gain: Array, shift: Array) -> str:
        """A gain and a shift per channel. As a convolution, its weights quantize per channel."""
        return self.add("depthwise", source, weight=gain.reshape(-1, 1, 1, 1), bias=shift)

    def add_batch_norm(
        self, source: str, gamma: Array, beta: Array, mean: Array, variance: Array, epsilon: float
    ) -> str:
        gain = gamma / np.sqrt(variance.astype(np.float64) + epsilon)
        return self.add_affine(source, gain, beta - mean * gain)

    def add_average_pool(
        self, source: str, shape: Shape, window: tuple[int, int], stride: int, pads: Pads, *, count_padding: bool
    ) -> str:
        """Average pooling as a depthwise convolution, which both engines run fast in INT8."""
        weight = np.full((shape[-1], *window, 1), 1 / math.prod(window))
        pooled = self.add("depthwise", source, weight=weight, stride=stride, pads=pads)
        if count_padding or pads == NO_PADS:
            return pooled
        inside = np.pad(np.ones(shape[1:3]), (pads[0::2], pads[1::2]))
        share = np.lib.stride_tricks.sliding_window_view(inside, window)[::stride, ::stride].mean((2, 3))
        return self.add("scale", pooled, weight=1 / share[None, :, :, None])

    def copy(self) -> Graph:
        """A graph that can be rewritten freely. Arrays are shared: replace them, never edit them."""
        twin = copy.copy(self)
        twin.nodes = [copy.copy(node) for node in self.nodes]
        twin.outputs = list(self.outputs)
        return twin

    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    def consumers(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                found[name].append(node)
        return found

    def redirect(self, old: str, new: str) -> None:
        """Make every reader of `old` read `new`."""
        for node in self.nodes:
            if old in node.inputs and node.name != new:
                node.inputs = [new if name == old else name for name in node.inputs]
        self.outputs = [new if name == old else name for name in self.outputs]

    def drop_unused(self) -> None:
        needed = set(self.outputs)
        for node in reversed(self.nodes):
            if node.name in needed:
                needed.update(node.inputs)
        self.nodes = [node for node in self.nodes if node.name in needed]

    def shapes(self) -> dict[str, Shape]:
        shapes = {INPUT: self.input_shape}
        for node in self.nodes:
            shapes[node.name] = _output_shape(node, [shapes[name] for name in node.inputs])
        return shapes

    def multiply_adds(self) -> dict[str, int]:
        shapes = self.shapes()
        counts = dict.fromkeys(self.by_name(), 0)
        for node in self.nodes:
            if node.op in WEIGHTED:
                counts[node.name] = math.prod(shapes[node.name]) * node.weight[0].size
            elif node.op == "attention":
                counts[node.name] = 2 * math.prod(shapes[node.name]) * shapes[node.inputs[1]][1]
        return counts


def same_pads(shape: Shape, kernel: tuple[int, int], stride: int) -> Pads:
    """The padding that TensorFlow calls "same"."""
    rows, columns = (
        max((-(-size // stride) - 1) * stride + extent - size, 0)
        for size, extent in zip(shape[1:3], kernel, strict=True)
    )
    return rows // 2, columns // 2, rows - rows // 2, columns - columns // 2


def _output_shape(node: Node, inputs: list[Shape]) -> Shape:
    shape = inputs[0]
    channels = len(node.weight) if node.op in WEIGHTED else shape[-1]
    match node.op:
        case "conv" | "depthwise" | "maxpool" | "pad":
            height, width = (
                (shape[1 + axis] + sum(node.pads[axis::2]) - node.kernel[axis]) // node.stride + 1 for axis in (0, 1)
            )
            return (1, height, width, channels)
        case "concat":
            return (*shape[:-1], sum(other[-1] for other in inputs))
        case "mean" | "flatten":
            return (1, channels)
        case "patches":  # an empty first row leaves room for the class token
            return (1, 1 + shape[1] * shape[2] // math.prod(node.window), math.prod(node.window) * channels)
        case "first_token":
            return (1, 1, channels)
        case _:
            return (*shape[:-1], channels)
