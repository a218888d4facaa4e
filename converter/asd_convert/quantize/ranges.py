"""Each channel's range: what calibration saw, plus as much room as it may need and costs little.

Photos unlike the calibration set drive quiet channels far past anything seen, and clipping those costs far more than
rounding. That risk grows with depth: small, late maps respond to content, and calibration sees few of their values.
Large, early maps see so many that their extremes are rare spikes, which are better clipped.
"""

from __future__ import annotations

import math
from collections.abc import Set

import numpy as np

from asd_convert.graph.ir import INPUT, Graph, Node
from asd_convert.graph.node import positions
from asd_convert.graph.operators import operator_of
from asd_convert.graph.operators.activations import Curve, SelfGated
from asd_convert.graph.operators.base import Int8
from asd_convert.graph.operators.clamps import find_clamp
from asd_runtime.arrays import Array

_SMALL_MAP = 49  # positions
_HEADROOM = 1.1
_SPIKES_CLIPPED = 0.75
_GATED_HEADROOM = 1.7  # of small maps: behind SiLU and its like, an unusual photo drives them that much further
_ROOM_BELOW = 2.0  # times the lowest value seen: a tensor that barely dips below zero wastes no range there
_NOISE_FOR_ROOM = 1.5  # extra rounding noise accepted, against a typical tensor's at the ranges that were seen


def magnitude(ranges: Array) -> Array:
    """Each channel's largest absolute value, from its lowest and highest."""
    return np.abs(ranges).max(0)


def widen(
    graph: Graph, seen: dict[str, Array], sensitivity: dict[str, Array], rebased: Set[str], extra_room: float = 1.0
) -> dict[str, Array]:
    """Each tensor's ranges, as [2, channels].

    Args:
        graph: The graph.
        seen: The ranges in calibration.
        sensitivity: From `channel_sensitivity`.
        rebased: The bottlenecks whose outliers were spread evenly over their channels.
        extra_room: A further factor on the ranges of the smallest maps. Larger ones get less of it.
    """
    shapes = graph.shapes()
    readers = graph.consumers()
    limits = {node.name: _limits(node, readers[node.name]) for node in graph.nodes}
    ranges = seen | {name: seen[name].clip(*limits[name]) for name in sensitivity}
    noise = {name: float(own @ magnitude(ranges[name]) ** 2) for name, own in sensitivity.items()}
    typical_noise = float(np.median([*noise.values()] or [0]))
    is_gated = any(isinstance(operator_of(node), SelfGated) for node in graph.nodes)
    for node in graph.nodes:
        name = node.name
        operator = operator_of(node)
        if operator.int8 is Int8.COPYING:
            ranges[name] = operator.carry_channels(node, [ranges[source] for source in node.inputs], shapes[name][-1])
        elif node.op == "offset" and node.inputs == [INPUT]:  # any photo may hold black and white
            black = node.bias.reshape(-1, shapes[name][-1])[0]
            ranges[name] = np.stack([np.minimum(seen[name][0], black), np.maximum(seen[name][1], black + 255)])
        elif name in sensitivity:
            risk = min(_SMALL_MAP / positions(shapes[name]), 1)
            allowance = _NOISE_FOR_ROOM * min(noise[name], typical_noise)
            expected = magnitude(ranges[name]) * extra_room**risk
            if is_gated and positions(shapes[node.inputs[0]]) > 1:
                expected = expected * _GATED_HEADROOM ** math.sqrt(risk)
            bound = _bound(node, expected, sensitivity[name], allowance, risk, name in rebased)
            below = np.minimum(bound, _ROOM_BELOW * max(-seen[name].min(), 0))
            ranges[name] = np.stack([-below, bound]).clip(*limits[name])
    return ranges


def _limits(node: Node, readers: list[Node]) -> tuple[float, float]:
    """Beyond these, a tensor has no values, or none that its readers could tell apart."""
    operator = operator_of(node)
    curves = [curve for curve in map(operator_of, readers) if isinstance(curve, Curve)]
    low = operator.lowest if isinstance(operator, Curve) else -math.inf
    high = 1.0 if operator.gives_probabilities else math.inf
    if curves and len(curves) == len(readers):
        low = max(low, _HEADROOM * min(curve.varies_within[0] for curve in curves))
        high = min(high, _HEADROOM * max(curve.varies_within[1] for curve in curves))
    return low, high


def _bound(node: Node, seen: Array, sensitivity: Array, allowance: float, risk: float, rebased: bool) -> Array:
    """Each channel gets an equal part of the `allowance` of noise, so those that matter least gain most room."""
    tight = _HEADROOM * seen
    widest = tight.max()
    ceiling = find_clamp(node.activation).high
    if math.isfinite(ceiling):  # bounded already: with its whole range, it can never clip
        return np.full_like(seen, min(widest, ceiling))
    if rebased:
        tight = seen * (_SPIKES_CLIPPED + (_HEADROOM - _SPIKES_CLIPPED) * risk)
        widest = tight.max() * (1 + risk)
        allowance *= risk
    room = allowance / len(seen) / np.maximum(sensitivity, 1e-200)
    return np.minimum(np.sqrt(tight**2 + room), widest)
