"""Attention's first product, queries by keys, in INT8.

The second stays in float: most of a softmax's shares are smaller than one step of an 8-bit grid.
"""

from __future__ import annotations

import torch

from asd_convert.graph import execute
from asd_convert.graph.ir import Graph, Node
from asd_convert.graph.scheme import Grid, ScoreGrids
from asd_runtime.arrays import Array

_IMAGES = 32
_HEADROOM = 1.15
_NEGLIGIBLE = 7.0  # a score this far below its row's best gets under a thousandth of that one's share


def balance_attention(graph: Graph, images: Array) -> tuple[Graph, dict[str, ScoreGrids]]:
    """Centre the keys and give them the queries' reach, neither of which a softmax notices. Then fit the grids."""
    shapes, balanced = graph.shapes(), graph.copy()
    layers, grids = balanced.by_name(), {}
    worthwhile = {node.name for node in graph.nodes if node.op == "attention" and shapes[node.name][1] > 1}

    def observe(node: Node, inputs: list[torch.Tensor], _: torch.Tensor) -> None:
        if node.name not in worthwhile:
            return
        centre = inputs[1].mean((0, 1))
        query, key = inputs[0], inputs[1] - centre
        query_reach, key_reach = (part.abs().amax((0, 1)).clamp_min(1e-12) for part in (query, key))
        gain = (key_reach / query_reach).sqrt()
        _adjust(layers[node.inputs[0]], gain, torch.zeros_like(centre))
        _adjust(layers[node.inputs[1]], 1 / gain, -centre)
        best = (execute.by_head(node, query) @ execute.by_head(node, key).mT).amax(-1)
        grids[node.name] = ScoreGrids(
            Grid(_HEADROOM * float((query_reach * gain).max()) / 127, 128),
            Grid.covering(float(best.min()) - _NEGLIGIBLE, _HEADROOM * float(best.max())),
        )

    if worthwhile:
        with torch.no_grad():
            execute.run(graph, torch.from_numpy(images[:: -(-len(images) // _IMAGES)]), observe)
    return balanced, grids


def _adjust(layer: Node, gain: torch.Tensor, shift: torch.Tensor) -> None:
    layer.weight = layer.weight * gain.numpy()[:, None, None, None]
    layer.bias = (layer.bias + shift.numpy()) * gain.numpy()
