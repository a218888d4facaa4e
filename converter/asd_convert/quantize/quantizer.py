"""Turn a graph and a choice of INT8 nodes into scales and rounded weights."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from asd_convert.graph.ir import Graph, Node
from asd_convert.graph.node import positions
from asd_convert.graph.operators import operator_of
from asd_convert.graph.operators.base import Int8
from asd_convert.graph.passes.channels import rescale
from asd_convert.graph.scheme import Int8Weights, Quantization, Scheme, ScoreQuantization
from asd_convert.quantize.attention import balance_attention
from asd_convert.quantize.bottlenecks import rebase_bottlenecks
from asd_convert.quantize.equalization import Equalizer
from asd_convert.quantize.pixels import restore_pixels
from asd_convert.quantize.ranges import widen
from asd_convert.quantize.rounding import round_weights
from asd_convert.quantize.sensitivity import channel_sensitivity
from asd_convert.quantize.statistics import gather
from asd_convert.quantize.vectors import condition_vectors
from asd_convert.support.files import sha256
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array


class Quantizer:
    """Feature maps become static INT8. Dense layers, which follow norms or pooling, become dynamic INT8.

    Attributes:
        graph: The graph after the exact rewrites that need pictures.
        candidates: The nodes that can run in INT8.
    """

    def __init__(self, graph: Graph, calibration: Array, *, limit_pairs: bool, int8_scores: bool = False) -> None:
        """Calibrate.

        Args:
            graph: A float graph with one output.
            calibration: Pictures like those that it will see.
            limit_pairs: Bound neighbouring weights, so that ONNX Runtime cannot saturate on x86 without VNNI.
            int8_scores: Whether the engine can compute attention scores in INT8.
        """
        self._attention: dict[str, ScoreQuantization] = {}
        if int8_scores:
            graph, self._attention = balance_attention(graph, calibration)
        graph, self._rebased = rebase_bottlenecks(condition_vectors(graph, calibration), calibration)
        self.graph = graph
        self.candidates = frozenset(_candidates(graph) | self._attention.keys())
        self._limit_pairs = limit_pairs
        self._statistics = gather(graph, calibration)
        self._sensitivity = channel_sensitivity(graph, calibration)
        restore_pixels(graph, self._statistics, self._sensitivity)
        self._rounded: dict[tuple[str, str], Int8Weights] = {}
        self.set_ranges()

    def set_ranges(self, extra_room: float = 1.0) -> None:
        """`extra_room` is that of `widen`."""
        self.extra_room = extra_room
        self._ranges = widen(self.graph, self._statistics.ranges, self._sensitivity, self._rebased, extra_room)
        self._equalizer = Equalizer(self.graph, self._ranges, self._sensitivity)

    def quantize(self, chosen: Set[str], weight_only: Set[str] = frozenset()) -> tuple[Graph, Scheme]:
        """The rescaled graph, and its scheme with the `chosen` candidates in INT8, and INT8 `weight_only` layers."""
        static = [node for node in self.graph.nodes if node.name in chosen and operator_of(node).int8.is_static]
        static_names = frozenset(node.name for node in static)
        eight_bit = static_names.union(*(node.inputs for node in static))
        gains = self._equalizer.gains(eight_bit)
        graph = rescale(self.graph, gains)
        tensors = self._tensors(static, eight_bit, gains)
        rounded = {*chosen, *weight_only}
        layers = [node for node in graph.nodes if node.name in rounded and operator_of(node).has_filters]
        weights = {}
        for node in progress(layers, "rounding"):
            smallest = _smallest_scales(node, tensors if node.name in static_names else None)
            weights[node.name] = self._round(node, gains[node.inputs[0]], smallest)
        attention = {name: own for name, own in self._attention.items() if name in chosen}
        return graph, Scheme(static_names, tensors, weights, frozenset(weight_only), attention)

    def _tensors(self, static: list[Node], eight_bit: Set[str], gains: dict[str, Array]) -> dict[str, Quantization]:
        sharing = {name: frozenset([name]) for name in eight_bit}  # the tensors that must have one scale
        dictated = {}
        for node in static:
            operator = operator_of(node)
            if operator.int8 is Int8.COPYING:
                merged = sharing[node.name].union(*(sharing[name] for name in node.inputs))
                sharing.update(dict.fromkeys(merged, merged))
            if operator.fixed_quantization:
                dictated[node.name] = operator.fixed_quantization
        found = {}
        for names in set(sharing.values()):
            extremes = np.concatenate([self._ranges[name] * gains[name] for name in names], axis=1)
            found.update(dict.fromkeys(names, Quantization.covering(extremes.min(), extremes.max())))
        return found | dictated

    def _round(self, node: Node, incoming_gains: Array, smallest_scales: Array) -> Int8Weights:
        key = node.name, sha256(node.weight.tobytes() + smallest_scales.tobytes())
        if key not in self._rounded:
            if node.op == "depthwise":
                tap_gains = incoming_gains[:, None]
            else:
                tap_gains = np.tile(incoming_gains, node.kernel[0] * node.kernel[1])[None]
            moments = self._statistics.moments[node.name].scaled(tap_gains)
            self._rounded[key] = round_weights(node, moments, smallest_scales, limit_pairs=self._limit_pairs)
        return self._rounded[key]


def _candidates(graph: Graph) -> set[str]:
    shapes = graph.shapes()
    readers = graph.consumers()

    def is_candidate(node: Node) -> bool:
        operator = operator_of(node)
        source = node.inputs[0]
        if not operator.int8.is_static:
            return operator.int8 is Int8.DYNAMIC
        if len(shapes[source]) != 4 or positions(shapes[source]) == 1:
            return False  # calibration sees too few values of a vector, and 8 bits would save no time
        if node.op == "mean":
            return len(readers[source]) > 1  # in squeeze-and-excitation; the last pooling keeps its precision
        is_copied = any(operator_of(reader).int8 is Int8.COPYING for reader in readers[node.name])
        return not (operator.fixed_quantization and is_copied)  # a dictated scale cannot be shared

    return {node.name for node in graph.nodes if is_candidate(node)}


def _smallest_scales(node: Node, tensors: dict[str, Quantization] | None) -> Array:
    """Engines need a static layer's bias to fit 32 bits, and its requantization factor to be a normal number."""
    smallest = np.abs(node.bias) * 2.0**-29 + 1e-20
    if tensors is None:
        return smallest
    return (smallest + tensors[node.name].scale * 2.0**-24) / tensors[node.inputs[0]].scale
