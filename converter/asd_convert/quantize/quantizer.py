"""Turn a graph and a choice of INT8 nodes into grids and rounded weights."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from asd_convert.graph.channels import rescale, trace_lanes
from asd_convert.graph.ir import CONVOLUTIONS, COPYING, WEIGHTED, Graph, Node
from asd_convert.graph.scheme import Grid, Int8Weights, Scheme
from asd_convert.quantize.attention import balance_attention
from asd_convert.quantize.bottlenecks import rebase_bottlenecks
from asd_convert.quantize.ranges import widen
from asd_convert.quantize.rounding import round_weights
from asd_convert.quantize.sensitivity import leverage
from asd_convert.quantize.statistics import Moments, gather
from asd_convert.support.files import sha256
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array

_STATIC = (*CONVOLUTIONS, *COPYING, "add", "activation", "scale")
# Every channel is stretched to this range. A ReLU6 then still clips where the stretched grid ends.
_FULL_RANGE = 6.0
# A linear layer's weights and inputs share the stretch (SmoothQuant). Weights need less, as their errors are handed on.
_WEIGHTS_SHARE = 0.15


class Quantizer:
    """Convolutional parts become static INT8; linear layers, which follow norms, become dynamic INT8."""

    def __init__(self, graph: Graph, calibration: Array, *, limit_pairs: bool, int8_scores: bool = False) -> None:
        graph, self._attention = balance_attention(graph, calibration) if int8_scores else (graph, {})
        graph, mixed = rebase_bottlenecks(graph, calibration)
        self.graph, self._limit_pairs = graph, limit_pairs
        self._statistics = gather(graph, calibration)
        self._ranges = widen(graph, self._statistics.ranges, leverage(graph, calibration), mixed)
        self._lanes = trace_lanes(graph, through_depthwise=False)
        self._rounded: dict[tuple[str, str], Int8Weights] = {}
        shapes = graph.shapes()
        self.candidates = frozenset(
            node.name
            for node in graph.nodes
            if node.op == "linear"
            or node.name in self._attention
            or (node.op in _STATIC and len(shapes[node.name]) == 4)
        )

    def quantize(self, chosen: Set[str]) -> tuple[Graph, Scheme]:
        """The rescaled graph, and its scheme with the `chosen` candidates in INT8."""
        static = [node for node in self.graph.nodes if node.name in chosen and node.op in _STATIC]
        eight_bit = {name for node in static for name in (node.name, *node.inputs)}
        gains = self._gains(eight_bit, chosen)
        graph = rescale(self.graph, gains)
        grids = self._grids(static, eight_bit, gains)
        layers = [node for node in graph.nodes if node.name in chosen and node.op in WEIGHTED]
        weights = {node.name: self._round(node, gains[node.inputs[0]], grids) for node in progress(layers, "rounding")}
        attention = {name: own for name, own in self._attention.items() if name in chosen}
        return graph, Scheme(frozenset(node.name for node in static), grids, weights, attention)

    def _gains(self, eight_bit: Set[str], chosen: Set[str]) -> dict[str, Array]:
        """Stretch each lane to the full range, which gives every channel the whole grid."""
        lanes = self._lanes
        reach, weight_size, pinned = np.zeros(len(lanes.pinned)), np.zeros(len(lanes.pinned)), lanes.pinned.copy()
        for name in eight_bit:
            np.maximum.at(reach, lanes.of[name], np.abs(self._ranges[name]).max(0))
        for node in self.graph.nodes:
            own, incoming = lanes.of[node.name], lanes.of[node.inputs[0]]
            if node.activation == "relu6":
                pinned[own] |= (node.name not in eight_bit) | (reach[own] > _FULL_RANGE)
            if node.op == "linear":
                np.maximum.at(weight_size, incoming, np.sqrt((node.weight**2).mean((0, 1, 2))))
                reach[incoming] = np.abs(self._ranges[node.inputs[0]]).max(0)
        free = ~pinned & (reach > 0)
        gain = np.ones(len(reach))
        gain[free] = np.where(weight_size > 0, (weight_size * reach) ** _WEIGHTS_SHARE, _FULL_RANGE)[free] / reach[free]
        return {name: gain[lane] for name, lane in lanes.of.items()}

    def _grids(self, static: list[Node], eight_bit: Set[str], gains: dict[str, Array]) -> dict[str, Grid]:
        groups = {name: {name} for name in eight_bit}
        for node in static:
            if node.op in COPYING:
                merged = groups[node.name].union(*(groups[name] for name in node.inputs))
                groups.update(dict.fromkeys(merged, merged))
        bounds = {name: self._ranges[name] * gains[name] for name in eight_bit}
        low, high = ({name: float(pick(bounds[name])) for name in eight_bit} for pick in (np.min, np.max))
        return {
            name: Grid.covering(min(low[member] for member in group), max(high[member] for member in group))
            for name, group in groups.items()
        }

    def _round(self, node: Node, incoming: Array, grids: dict[str, Grid]) -> Int8Weights:
        smallest = np.abs(node.bias) * 2.0**-29 + 1e-20
        if node.op != "linear":
            # Engines need the bias to fit 32 bits, and the requantization factor to be a normal number.
            smallest = (smallest + grids[node.name].step * 2.0**-24) / grids[node.inputs[0]].step
        key = node.name, sha256(node.weight.tobytes() + smallest.tobytes())
        if key not in self._rounded:
            taps = node.kernel[0] * node.kernel[1]
            gain = (incoming[:, None] if node.op == "depthwise" else np.tile(incoming, taps)[None]).astype(np.float32)
            moments = self._statistics.moments[node.name]
            moments = Moments(moments.mean * gain, moments.covariance * gain[:, None] * gain[..., None])
            self._rounded[key] = round_weights(node, moments, smallest, limit_pairs=self._limit_pairs)
        return self._rounded[key]
