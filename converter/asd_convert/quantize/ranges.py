"""Each channel's range: what calibration saw, plus as much room as costs little.

Photos unlike the calibration set drive quiet channels far past anything seen, and clipping costs far more than
rounding. So a channel keeps a tight range only as far as its rounding really disturbs the features.
"""

from __future__ import annotations

import numpy as np

from asd_convert.graph.ir import COPYING, INPUT, Graph
from asd_runtime.arrays import Array

_HEADROOM = 1.05
_NOISE_FOR_ROOM = 1.5  # extra rounding noise accepted, against a typical tensor's noise at its tightest ranges


def widen(graph: Graph, seen: dict[str, Array], leverage: dict[str, Array]) -> dict[str, Array]:
    """`seen` is [2, channels] for each tensor. `leverage` is the squared feature change per squared step."""
    tight = {name: _HEADROOM * np.abs(seen[name]).max(0) for name in leverage}
    noise = {name: float(leverage[name] @ tight[name] ** 2) for name in leverage}
    typical, ranges = float(np.median([*noise.values()] or [0])), dict(seen)
    for node in graph.nodes:
        if node.op in COPYING:
            ranges[node.name] = np.concatenate([ranges[name] for name in node.inputs], 1)
        elif node.op == "offset" and node.inputs == [INPUT]:  # any photo may hold black and white
            shift = node.bias.reshape(-1, 3)[0]
            ranges[node.name] = np.stack([np.minimum(seen[node.name][0], shift), np.maximum(seen[node.name][1], shift + 255)])
        elif node.name in leverage:
            reach, own = tight[node.name], leverage[node.name]
            allowance = _NOISE_FOR_ROOM * min(noise[node.name], typical) / len(own)
            reach = np.minimum(np.sqrt(reach**2 + allowance / np.maximum(own, 1e-200)), reach.max())
            if node.activation == "relu6":  # bounded already: with its whole range, it can never clip
                reach = np.full_like(reach, min(reach.max(), 6))
            ranges[node.name] = np.stack([-reach * (seen[node.name].min() < 0), reach])
    return ranges
