"""Attention's first product, queries by keys, in INT8.

The keys are centred as in SageAttention (Zhang et al., 2024), and share their range with the queries as in SmoothQuant.
The second product stays in float: most of a softmax's shares are smaller than the scale of an 8-bit tensor.
"""

from __future__ import annotations

import math

import torch

from asd_convert.graph import execute
from asd_convert.graph.ir import Graph, Node
from asd_convert.graph.node import positions
from asd_convert.graph.operators import operator_of
from asd_convert.graph.operators.base import Int8
from asd_convert.graph.operators.tokens import split_heads
from asd_convert.graph.scheme import Quantization, ScoreQuantization
from asd_runtime.arrays import Array

_IMAGES = 32
_HEADROOM = 1.15
_NEGLIGIBLE = 7.0  # a score this far below its row's best gets under a thousandth of that one's share
_CLASS_TOKENS = 2  # an attention with no more queries than this is too small to gain


def balance_attention(graph: Graph, images: Array) -> tuple[Graph, dict[str, ScoreQuantization]]:
    """Centre the keys and give them the queries' range, neither of which a softmax notices. Then fit the scales."""
    shapes = graph.shapes()
    balanced = graph.copy()
    layers = balanced.by_name()
    found = {}
    worthwhile = {
        node.name
        for node in graph.nodes
        if operator_of(node).int8 is Int8.SCORES and positions(shapes[node.name]) > _CLASS_TOKENS
    }

    def observe(node: Node, inputs: list[torch.Tensor], _: torch.Tensor) -> None:
        if node.name not in worthwhile:
            return
        query = inputs[0]
        centre = inputs[1].mean((0, 1))
        key = inputs[1] - centre
        gain = (_magnitude(key) / _magnitude(query)).sqrt()
        _adjust(layers[node.inputs[0]], gain, torch.zeros_like(centre))
        _adjust(layers[node.inputs[1]], 1 / gain, -centre)
        largest = float((_magnitude(query) * gain).max())
        best = (split_heads(node, query) @ split_heads(node, key).mT).amax(-1)
        found[node.name] = ScoreQuantization(
            operands=Quantization(_HEADROOM * largest / 127, 128),
            scores=Quantization.covering(float(best.min()) - _NEGLIGIBLE, _HEADROOM * float(best.max())),
        )

    if worthwhile:
        every = math.ceil(len(images) / _IMAGES)
        with torch.no_grad():
            execute.run(graph, torch.from_numpy(images[::every]), observe)
    return balanced, found


def _magnitude(tokens: torch.Tensor) -> torch.Tensor:
    return tokens.abs().amax((0, 1)).clamp_min(1e-12)


def _adjust(layer: Node, gain: torch.Tensor, shift: torch.Tensor) -> None:
    layer.weight = layer.weight * gain.numpy()[:, None, None, None]
    layer.bias = (layer.bias + shift.numpy()) * gain.numpy()
