"""How much of the feature error each rounded tensor and each rounded layer causes.

One backward pass along a random direction of the features (Hutchinson's estimator) shows, to first order, what a small
change to any tensor does to them. So all layers are measured at once, instead of one trial per layer.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass

import torch

from asd_convert.graph import execute
from asd_convert.graph.ir import Graph, Node
from asd_convert.graph.operators import operator_of
from asd_convert.graph.operators.base import Int8
from asd_convert.graph.operators.filters import Filter
from asd_convert.graph.operators.tokens import join_heads, split_heads
from asd_convert.graph.scheme import Scheme, ScoreQuantization
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array

_BATCH = 2
_IMAGES = 16


@dataclass(frozen=True)
class Sensitivity:
    """Shares of the squared feature error, which add up."""

    tensors: dict[str, float]
    layers: dict[str, float]

    def error_of(self, name: str) -> float:
        return math.sqrt(self.layers.get(name, 0) + self.tensors.get(name, 0))

    def total_error(self) -> float:
        return math.sqrt(sum(self.layers.values()) + sum(self.tensors.values()))


def measure_sensitivity(
    graph: Graph, scheme: Scheme, images: Array, variance: float, per_token: Set[str]
) -> Sensitivity:
    """`variance` is the features' total variance. The dynamic layers in `per_token` have a scale for each token."""
    images = images[:_IMAGES]
    found = Sensitivity(defaultdict(float), defaultdict(float))

    def credit(account: dict[str, float], name: str, change: torch.Tensor, gradient: torch.Tensor) -> None:
        by_channel = (gradient * change).reshape(len(change), -1, change.shape[-1]).sum(1)
        account[name] += float(by_channel.square().sum()) / float(variance * len(images))

    def observe(node: Node, inputs: list[torch.Tensor], result: torch.Tensor) -> None:
        operator = operator_of(node)

        def charge(account: dict[str, float], inexact: torch.Tensor) -> None:
            result.register_hook(functools.partial(credit, account, node.name, inexact - result))

        with torch.no_grad():
            if operator.int8 is not Int8.COPYING and node.name in scheme.tensors:
                charge(found.tensors, scheme.tensors[node.name].rounded(result))
            if node.name in scheme.static and (inexact := operator.compute_in_int8(node, inputs)) is not None:
                charge(found.layers, inexact)
            if node.name in scheme.attention:
                charge(found.layers, _attend_rounded(node, inputs, scheme.attention[node.name]))
            if isinstance(operator, Filter) and (weights := scheme.weights.get(node.name)):
                x = (
                    _rounded_at_run_time(inputs[0], node.name in per_token)
                    if scheme.is_dynamic(node.name)
                    else inputs[0]
                )
                weight = torch.from_numpy(weights.dequantized())
                charge(found.layers, operator.apply(node, x, weight, torch.from_numpy(weights.bias)))

    backpropagate(graph, images, observe, "measuring layers")
    return Sensitivity(dict(found.tensors), dict(found.layers))


def channel_sensitivity(graph: Graph, images: Array) -> dict[str, Array]:
    """For each channel of each map: the squared feature error per unit variance of noise on it.

    That is the diagonal of the Gauss-Newton matrix, summed over the channel's pixels.
    """
    found: dict[str, Array] = {}

    def credit(name: str, gradient: torch.Tensor) -> None:
        found[name] = found.get(name, 0) + gradient.square().flatten(0, -2).sum(0).double().numpy()

    def observe(node: Node, _: list[torch.Tensor], result: torch.Tensor) -> None:
        if result.ndim == 4 and operator_of(node).int8 is not Int8.COPYING:
            result.register_hook(functools.partial(credit, node.name))

    features = backpropagate(graph, images, observe, "measuring channels").double()
    spread = max(float((features - features.mean(0)).square().sum()), 1e-60)
    return {name: values / spread for name, values in found.items()}


def backpropagate(graph: Graph, images: Array, observe: execute.Observer, label: str) -> torch.Tensor:
    """Run the first few images forwards, and a random direction of their features backwards. Returns the features."""
    generator = torch.Generator().manual_seed(0)
    batches = []
    for batch in progress(torch.from_numpy(images[:_IMAGES]).float().split(_BATCH), label):
        features = execute.run(graph, batch.clone().requires_grad_(), observe)
        features.backward(torch.randint(2, features.shape, generator=generator) * 2.0 - 1)
        batches.append(features.detach())
    return torch.cat(batches)


def _attend_rounded(node: Node, inputs: list[torch.Tensor], int8: ScoreQuantization) -> torch.Tensor:
    query, key, value = (split_heads(node, tokens) for tokens in inputs)
    scores = int8.operands.rounded(query) @ int8.operands.rounded(key).mT
    return join_heads(int8.scores.rounded(scores).softmax(-1) @ value)


def _rounded_at_run_time(values: torch.Tensor, per_token: bool) -> torch.Tensor:
    axes = (-1,) if per_token else tuple(range(1, values.ndim))
    high = values.amax(axes, keepdim=True).clamp_min(0)
    low = values.amin(axes, keepdim=True).clamp_max(0)
    scale = (high - low).clamp_min(1e-20) / 255
    return (values / scale).round() * scale
