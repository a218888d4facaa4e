"""How much of the feature error each rounded tensor and each rounded layer causes.

One backward pass along a random direction of the features shows, to first order, what a small change to any
tensor does to them. So all layers are rated at once, instead of one trial per layer.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass

import torch

from asd_convert.graph import execute
from asd_convert.graph.ir import COPYING, Graph, Node
from asd_convert.graph.scheme import Grid, Scheme, ScoreGrids
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array

_BATCH = 2
_IMAGES = 16


@dataclass(frozen=True)
class Sensitivity:
    """Shares of the squared feature error, which add up."""

    tensors: dict[str, float]
    layers: dict[str, float]


def rate(graph: Graph, scheme: Scheme, images: Array, variance: float, per_token: Set[str]) -> Sensitivity:
    """`variance` is the features' total variance. The dynamic layers in `per_token` have a grid for each token."""
    images = images[:_IMAGES]
    found = Sensitivity(defaultdict(float), defaultdict(float))

    def credit(account: dict[str, float], name: str, change: torch.Tensor, gradient: torch.Tensor) -> None:
        by_channel = (gradient * change).flatten(1, -2).sum(1)
        account[name] += float(by_channel.square().sum()) / float(variance * len(images))

    def observe(node: Node, inputs: list[torch.Tensor], result: torch.Tensor) -> None:
        changes, source = [], inputs[0]
        with torch.no_grad():
            if node.op not in COPYING and (grid := scheme.grids.get(node.name)):
                changes.append((found.tensors, _rounded(result, grid) - result))
            if grids := scheme.attention.get(node.name):
                changes.append((found.layers, _attend_rounded(node, inputs, grids) - result))
            if weights := scheme.weights.get(node.name):
                seen = _rounded_on_the_fly(source, node.name in per_token) if node.op == "linear" else source
                changes.append(
                    (found.layers, execute.apply_weights(node, seen, weights.values(), weights.bias) - result)
                )
        for account, change in changes:
            result.register_hook(functools.partial(credit, account, node.name, change))

    backpropagate(graph, images, observe, "rating layers")
    return Sensitivity(dict(found.tensors), dict(found.layers))


def leverage(graph: Graph, images: Array) -> dict[str, Array]:
    """For each channel of each feature map: how strongly rounding it moves the features, in relative terms."""
    found: dict[str, Array] = {}

    def credit(name: str, gradient: torch.Tensor) -> None:
        found[name] = found.get(name, 0) + gradient.square().flatten(0, -2).sum(0).double().numpy()

    def observe(node: Node, _: list[torch.Tensor], result: torch.Tensor) -> None:
        if result.ndim == 4 and node.op not in COPYING:
            result.register_hook(functools.partial(credit, node.name))

    backpropagate(graph, images, observe, "rating channels")
    return found


def backpropagate(graph: Graph, images: Array, observe: execute.Observer, label: str) -> None:
    generator = torch.Generator().manual_seed(0)
    for batch in progress(torch.from_numpy(images[:_IMAGES]).float().split(_BATCH), label):
        features = execute.run(graph, batch.clone().requires_grad_(), observe)
        features.backward(torch.randint(2, features.shape, generator=generator) * 2.0 - 1)


def _rounded(values: torch.Tensor, grid: Grid) -> torch.Tensor:
    return (values / grid.step).round_().clamp_(-grid.zero, 255 - grid.zero).mul_(grid.step)


def _attend_rounded(node: Node, inputs: list[torch.Tensor], grids: ScoreGrids) -> torch.Tensor:
    query, key, value = (execute.by_head(node, part) for part in inputs)
    scores = _rounded(_rounded(query, grids.operands) @ _rounded(key, grids.operands).mT, grids.scores)
    return (scores.softmax(-1) @ value).transpose(1, 2).flatten(2)


def _rounded_on_the_fly(values: torch.Tensor, per_token: bool) -> torch.Tensor:
    axes = (2,) if per_token else (1, 2)
    step = (values.amax(axes, True).clamp_min(0) - values.amin(axes, True).clamp_max(0)).clamp_min(1e-20) / 255
    return (values / step).round() * step
