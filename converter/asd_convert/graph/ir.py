"""The graph form: nodes in execution order, fed by one input. `operators` says what each node means."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asd_convert.graph.node import INPUT, NO_PADS, Node, Pads, Pair, Shape, UnsupportedGraph, as_pair, same_pads
from asd_convert.graph.operators import find_operator, operator_of
from asd_convert.graph.operators.activations import CURVES
from asd_convert.graph.operators.clamps import CLAMPS
from asd_runtime.arrays import Array

__all__ = ["INPUT", "NO_PADS", "Graph", "Node", "Pads", "Shape", "UnsupportedGraph", "same_pads"]


@dataclass
class Graph:
    """With `any_size`, the engine may be given another height and width: multiples of the graph's total stride."""

    input_shape: Shape
    input_dtype: str = "float32"
    nodes: list[Node] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    any_size: bool = False
    _added: int = 0

    def add(self, op: str, *inputs: str, before: Node | None = None, **fields: Any) -> str:
        """Add a node and return its name.

        Args:
            op: An operator of the table.
            inputs: The tensors that it reads.
            before: The node that it goes in front of. By default it comes last.
            fields: Those of `Node` that the operator reads. One number serves as a `stride` or `window`.
        """
        for key in fields.keys() & {"weight", "bias"}:
            fields[key] = np.array(fields[key], np.float32, order="C")
        for key in fields.keys() & {"stride", "window"}:
            fields[key] = as_pair(fields[key])
        if find_operator(op).has_filters:
            fields.setdefault("bias", np.zeros(len(fields["weight"]), np.float32))
        self._added += 1
        node = Node(op, f"{op}_{self._added}", list(inputs), **fields)
        operator_of(node)
        self.nodes.insert(self.nodes.index(before) if before else len(self.nodes), node)
        return node.name

    def add_activation(self, source: str, name: str) -> str:
        if name in CLAMPS:
            return self.add("activation", source, activation=name)
        if name not in CURVES:
            raise UnsupportedGraph(f"the activation {name!r}")
        return self.add(name, source)

    def add_affine(self, source: str, gain: Array, shift: Array) -> str:
        """A gain and a shift for each channel of a map. As a convolution, its weights quantize per channel."""
        return self.add("depthwise", source, weight=gain.reshape(-1, 1, 1, 1), bias=shift)

    def add_batch_norm(
        self, source: str, gamma: Array, beta: Array, mean: Array, variance: Array, epsilon: float
    ) -> str:
        gain = gamma / np.sqrt(variance.astype(np.float64) + epsilon)
        return self.add_affine(source, gain, beta - mean * gain)

    def add_average_pool(
        self, source: str, shape: Shape, window: Pair, stride: int | Pair, pads: Pads, *, count_padding: bool
    ) -> str:
        """Average pooling of a map of `shape`, as a depthwise convolution, which both engines run fast in INT8."""
        if tuple(window) == tuple(shape[1:3]) and pads == NO_PADS:
            return self.add("mean", source)
        weight = np.full((shape[-1], *window, 1), 1 / math.prod(window))
        pooled = self.add("depthwise", source, weight=weight, stride=stride, pads=pads)
        if count_padding or pads == NO_PADS:
            return pooled
        inside = np.pad(np.ones(shape[1:3]), (pads[0::2], pads[1::2]))
        down, across = as_pair(stride)
        share = sliding_window_view(inside, window)[::down, ::across].mean((2, 3))
        return self.add("scale", pooled, weight=1 / share[None, :, :, None])

    def copy(self) -> Graph:
        """A graph that can be rewritten freely. Arrays and input lists are shared: replace them, never edit them."""
        return replace(self, nodes=[copy.copy(node) for node in self.nodes], outputs=list(self.outputs))

    def at_size(self, height: int, width: int) -> Graph:
        """A graph of any size, fixed to one."""
        return replace(self.copy(), input_shape=(1, height, width, self.input_shape[-1]), any_size=False)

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
            shapes[node.name] = operator_of(node).shape(node, [shapes[name] for name in node.inputs])
        return shapes

    def multiply_adds(self) -> dict[str, int]:
        shapes = self.shapes()
        return {
            node.name: operator_of(node).multiply_adds(node, [shapes[name] for name in node.inputs])
            for node in self.nodes
        }
