"""A gain for each channel, so that one scale suits all channels of a tensor. The weights on both sides undo it.

For 8-bit tensors this is cross-layer equalization (Nagel et al., 2019), on the activations' ranges. For the inputs of
dynamic layers it is SmoothQuant (Xiao et al., 2022). `operators/activations.py` says how a gain passes SiLU.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence, Set

import numpy as np

from asd_convert.graph.ir import Graph, Node
from asd_convert.graph.operators import operator_of
from asd_convert.graph.operators.activations import SelfGated
from asd_convert.graph.operators.base import Int8
from asd_convert.graph.operators.clamps import find_clamp
from asd_convert.graph.passes.channels import find_channel_groups
from asd_convert.quantize.ranges import magnitude
from asd_runtime.arrays import Array

# Every channel is stretched to this range. A ReLU6 then still clips where the stretched range ends.
_FULL_RANGE = 6.0
# SmoothQuant's 1 - alpha. Weights need little of the stretch, as their errors are handed on.
_WEIGHTS_SHARE = 0.15
_ERROR_PER_TIME = 0.02  # squared feature error that justifies as much time again as the graph's multiply-adds take
_SEARCH_FACTORS = (8, 3, 1.7, 1.25)
_LARGEST_CLAIM = 1e6


class Equalizer:
    def __init__(self, graph: Graph, ranges: dict[str, Array], sensitivity: dict[str, Array]) -> None:
        """`ranges` come from `widen`, and `sensitivity` from `channel_sensitivity`."""
        self._graph = graph
        self._ranges = ranges
        self._sensitivity = sensitivity
        self._groups = find_channel_groups(graph, through_depthwise=False)
        self._families = self._find_families()
        self._shapes = graph.shapes()
        self._multiply_adds = max(sum(graph.multiply_adds().values()), 1)
        self._balanced: dict[tuple[str, ...], Array] = {}

    def gains(self, eight_bit: Set[str]) -> dict[str, Array]:
        """By tensor, given the tensors that are 8-bit."""
        groups = self._groups
        bound = np.zeros(len(groups.fixed))  # by group: the value that is stretched to the full range
        for name in eight_bit:
            np.maximum.at(bound, groups.of[name], magnitude(self._ranges[name]))
        fixed = groups.fixed.copy()
        passable = set()  # the gated activations that gains may pass
        for family in self._families:
            rounded = tuple(node.name for node in family if node.name in eight_bit and node.name in self._sensitivity)
            gated = [node for node in family if isinstance(operator_of(node), SelfGated)]
            if len(rounded) < (1 if gated else 2):
                continue
            own = groups.of[rounded[0]]
            bound[own] = self._balance(rounded)
            if gated and self._pays(rounded, gated):
                passable.update(gated)
                bound[own] = _in_8_bits(bound[own])  # the gates' weights are proportional to these
        for node in self._graph.nodes:
            own = groups.of[node.name]
            if math.isfinite(find_clamp(node.activation).high):
                fixed[own] |= (node.name not in eight_bit) | (bound[own] > _FULL_RANGE)
            elif isinstance(operator_of(node), SelfGated) and node not in passable:
                fixed[own] = True
        gain = np.where(bound > 0, _FULL_RANGE / np.maximum(bound, 1e-200), self._smoothing())
        gain[fixed] = 1
        return {name: gain[group] for name, group in groups.of.items()}

    def _find_families(self) -> list[list[Node]]:
        """Tensors with the very same channel groups, such as a residual stream, whose gains are otherwise free."""
        found = defaultdict(list)
        for node in self._graph.nodes:
            found[self._groups.of[node.name].tobytes()].append(node)
        constrained = self._groups.fixed.copy()
        for node in self._graph.nodes:
            if node.op == "concat" or math.isfinite(find_clamp(node.activation).high):
                constrained[self._groups.of[node.name]] = True
        return [nodes for nodes in found.values() if not constrained[self._groups.of[nodes[0].name]].any()]

    def _smoothing(self) -> Array:
        """By group: SmoothQuant's gain, where dynamic layers read it, and otherwise 1."""
        input_size = np.zeros(len(self._groups.fixed))
        weight_size = np.zeros_like(input_size)
        for node in self._graph.nodes:
            if operator_of(node).int8 is Int8.DYNAMIC:
                incoming = self._groups.of[node.inputs[0]]
                np.maximum.at(weight_size, incoming, np.sqrt((node.weight**2).mean((0, 1, 2))))
                np.maximum.at(input_size, incoming, magnitude(self._ranges[node.inputs[0]]))
        gain = np.ones_like(input_size)
        read = (input_size > 0) & (weight_size > 0)
        gain[read] = (weight_size[read] * input_size[read]) ** _WEIGHTS_SHARE / input_size[read]
        return gain

    def _noise(self, names: Sequence[str]) -> Callable[[Array], float]:
        """The squared feature error of rounding these tensors, as a function of their channels' common bounds."""
        extents = self._extents(names)
        sensitivities = np.stack([self._sensitivity[name] for name in names])

        def noise(bounds: Array) -> float:
            scales = (extents / bounds).max(2).sum(1) / 255
            return float(scales**2 @ (sensitivities @ bounds**2)) / 12

        return noise

    def _extents(self, names: Sequence[str]) -> Array:
        """[tensors, 2, channels]: how far each channel reaches below zero, and above it."""
        return np.maximum(np.stack([self._ranges[name] for name in names]) * [[-1], [1]], 1e-20)

    def _balance(self, names: tuple[str, ...]) -> Array:
        """Tensors that share gains differ in which channels are loud. Coordinate descent weighs their claims."""
        if names not in self._balanced:
            noise = self._noise(names)
            extents = self._extents(names).reshape(2 * len(names), -1)

            def bounds(claims: Array) -> Array:
                return (extents * claims[:, None]).max(0)

            def changes(claims: Array, row: int, factor: float) -> list[Array]:
                return [claims * np.where(np.arange(len(claims)) == row, own, 1) for own in (1, factor, 1 / factor)]

            claims = np.ones(len(extents))
            for factor, row in itertools.product(_SEARCH_FACTORS, [*range(len(extents))] * 2):
                claims = np.minimum(1 / (extents / bounds(claims)).max(1), _LARGEST_CLAIM)  # so that each one binds
                claims = min(changes(claims, row, factor), key=lambda own: noise(bounds(own)))
            best = bounds(claims)
            self._balanced[names] = best * (extents / best).max()
        return self._balanced[names]

    def _pays(self, names: tuple[str, ...], gated: list[Node]) -> bool:
        """Whether gains save enough error for the time that the gates need to undo them."""
        noise = self._noise(names)
        bounds = self._balance(names)
        time = 0.0
        for node in gated:
            if isinstance(operator := operator_of(node), SelfGated):
                time += operator.gate.weighting_per_value * math.prod(self._shapes[node.name])
        return noise(np.ones_like(bounds)) - noise(bounds) > _ERROR_PER_TIME * time / self._multiply_adds


def _in_8_bits(bounds: Array) -> Array:
    unit = bounds.max() / 255
    return np.minimum(np.ceil(bounds / unit), 255) * unit
