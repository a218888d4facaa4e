"""A gain for each channel, so that one scale suits all channels of a tensor. The weights on both sides undo it.

For 8-bit tensors this is cross-layer equalization (Nagel et al., 2019), on the activations' ranges. For the inputs of
dynamic layers it is SmoothQuant (Xiao et al., 2022). `operators/activations.py` says how a gain passes SiLU.
"""

from __future__ import annotations

import math
from collections.abc import Set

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
_ASYMMETRIES = (1, 1.5, 2, 3, 4, 6, 8)  # a gated tensor's positive range against its negative one
_SMALLEST_GATED_RANGE = 2.0  # or the dip below zero, stretched, would take much of the output's range
_ERROR_PER_TIME = 0.02  # squared feature error that justifies as much time again as the graph's multiply-adds take


class Equalizer:
    def __init__(self, graph: Graph, ranges: dict[str, Array], sensitivity: dict[str, Array]) -> None:
        """`ranges` come from `widen`, and `sensitivity` from `channel_sensitivity`."""
        self._graph = graph
        self._ranges = ranges
        self._sensitivity = sensitivity
        self._groups = find_channel_groups(graph, through_depthwise=False)
        self._shapes = graph.shapes()
        self._multiply_adds = max(sum(graph.multiply_adds().values()), 1)

    def gains(self, static: Set[str], eight_bit: Set[str]) -> dict[str, Array]:
        """By tensor, given the nodes that are static INT8 and the tensors that are 8-bit."""
        groups = self._groups
        bound = np.zeros(len(groups.fixed))  # by group: the value that is stretched to the full range
        for name in eight_bit:
            np.maximum.at(bound, groups.of[name], magnitude(self._ranges[name]))
        fixed = groups.fixed.copy()
        for node in self._graph.nodes:
            own = groups.of[node.name]
            operator = operator_of(node)
            if math.isfinite(find_clamp(node.activation).high):
                fixed[own] |= (node.name not in eight_bit) | (bound[own] > _FULL_RANGE)
            elif isinstance(operator, SelfGated):
                gated = self._gated_bounds(operator, node, bound[own]) if node.name in static else None
                if gated is None:
                    fixed[own] = True
                else:
                    bound[own] = gated
        gain = np.where(bound > 0, _FULL_RANGE / np.maximum(bound, 1e-200), self._smoothing())
        gain[fixed] = 1
        return {name: gain[group] for name, group in groups.of.items()}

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

    def _gated_bounds(self, operator: SelfGated, node: Node, bounds: Array) -> Array | None:
        """The bounds that give least noise on both sides of an activation, or None if gains would not pay."""
        source = node.inputs[0]
        if source not in self._sensitivity:
            return None
        below = -np.minimum(self._ranges[source][0], 0)
        bounds = np.maximum(bounds, _SMALLEST_GATED_RANGE)

        def noise(own: Array) -> float:
            widths_before = own * (1 + (below / own).max())
            widths_after = own * (1 - operator.lowest / own.min())
            squares = self._sensitivity[source] @ widths_before**2 + self._sensitivity[node.name] @ widths_after**2
            return float(squares) / 255**2 / 12

        best = min((np.maximum(bounds, asymmetry * below) for asymmetry in _ASYMMETRIES), key=noise)
        saving = noise(np.full_like(bounds, bounds.max())) - noise(best)
        time = operator.gate.weighting_per_value * math.prod(self._shapes[node.name]) / self._multiply_adds
        if saving <= _ERROR_PER_TIME * time:
            return None
        # The gate's weights are proportional to these bounds, and have to be exact in 8 bits.
        unit = best.max() / 255
        return np.minimum(np.ceil(best / unit), 255) * unit
