"""Run a graph in float with torch: the reference for the writers, and the source of statistics and gradients."""

from __future__ import annotations

from collections.abc import Callable

import torch

from asd_convert.graph.ir import INPUT, Graph, Node
from asd_convert.graph.operators import operator_of
from asd_convert.graph.operators.clamps import find_clamp

# Called with a node, its inputs, and its result before the clamp.
Observer = Callable[[Node, list[torch.Tensor], torch.Tensor], None]


def run(graph: Graph, images: torch.Tensor, observe: Observer | None = None) -> torch.Tensor:
    """The graph's first output for a batch."""
    return run_all(graph, images, observe)[0]


def run_all(graph: Graph, images: torch.Tensor, observe: Observer | None = None) -> list[torch.Tensor]:
    last_reader = {name: node for node in graph.nodes for name in node.inputs}
    values = {INPUT: images.float()}
    for node in graph.nodes:
        inputs = [values[name] for name in node.inputs]
        result = operator_of(node).compute(node, inputs)
        if observe:
            observe(node, inputs, result)
        values[node.name] = clamped(result, node.activation)
        for name in set(node.inputs) - set(graph.outputs):
            if last_reader[name] is node:
                del values[name]
    return [values[name] for name in graph.outputs]


def clamped(values: torch.Tensor, activation: str | None) -> torch.Tensor:
    if activation is None:
        return values
    clamp = find_clamp(activation)
    return torch.nn.functional.hardtanh(values, clamp.low, clamp.high)
