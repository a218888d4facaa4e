"""Each channel's range: what calibration saw, plus as much room as it may need and costs little.

Photos unlike the calibration set drive quiet channels far past anything seen, and clipping those costs far more than
rounding. That risk grows with depth: small, late maps respond to content, and calibration sees few of their values.
Large, early maps see so many that their extremes are rare spikes, which are better clipped.
"""

from __future__ import annotations

import math

import numpy as np

from asd_convert.graph.ir import COPYING, INPUT, Graph, Node
from asd_runtime.arrays import Array

_SMALL_MAP = 49  # positions
_HEADROOM, _SPIKES_CLIPPED = 1.1, 0.75
_NOISE_FOR_ROOM = 1.5  # extra rounding noise accepted, against a typical tensor's at the ranges that were seen


def widen(graph: Graph, seen: dict[str, Array], leverage: dict[str, Array], mixed: set[str]) -> dict[str, Array]:
    """`seen` is [2, channels] for each tensor. `leverage` is the squared feature change per squared step.

    The tensors in `mixed` are rebased bottlenecks, whose outliers are spread evenly over their channels.
    """
    noise = {name: float(leverage[name] @ np.abs(seen[name]).max(0) ** 2) for name in leverage}
    typical, ranges, shapes = float(np.median([*noise.values()] or [0])), dict(seen), graph.shapes()
    for node in graph.nodes:
        name = node.name
        if node.op in COPYING:
            ranges[name] = np.concatenate([ranges[source] for source in node.inputs], 1)
        elif node.op == "offset" and node.inputs == [INPUT]:  # any photo may hold black and white
            shift = node.bias.reshape(-1, 3)[0]
            ranges[name] = np.stack([np.minimum(seen[name][0], shift), np.maximum(seen[name][1], shift + 255)])
        elif name in leverage:
            risk = min(_SMALL_MAP / math.prod(shapes[name][1:3]), 1)
            allowance = _NOISE_FOR_ROOM * min(noise[name], typical)
            reach = _reach(node, np.abs(seen[name]).max(0), leverage[name], allowance, risk, name in mixed)
            ranges[name] = np.stack([-reach * (seen[name].min() < 0), reach])
    return ranges


def _reach(node: Node, seen: Array, leverage: Array, allowance: float, risk: float, mixed: bool) -> Array:
    tight, widest = _HEADROOM * seen, _HEADROOM * seen.max()
    if node.activation == "relu6":  # bounded already: with its whole range, it can never clip
        return np.full_like(seen, min(widest, 6))
    if mixed:
        tight = seen * (_SPIKES_CLIPPED + (_HEADROOM - _SPIKES_CLIPPED) * risk)
        allowance, widest = allowance * risk, tight.max() * (1 + risk)
    return np.minimum(np.sqrt(tight**2 + allowance / len(seen) / np.maximum(leverage, 1e-200)), widest)
