"""Exact rewrites of the vectors that pooling leaves, in squeeze-and-excitation and in a network's head.

- A pooled vector is mostly the same for every photo. Centred before a dense layer, its 8 bits go to what varies.
- Trained gates hold some channels nearly shut, so that both the gate and its product would use a few of their 256
  integers. Each gate is stretched until the product fills the values' range.

The next layer undoes both. On a vector, the extra operators take no time to speak of.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import torch

from asd_convert.graph import execute
from asd_convert.graph.ir import Graph, Node
from asd_convert.graph.operators import operator_of
from asd_convert.graph.operators.base import Int8
from asd_runtime.arrays import Array

_IMAGES = 24
_BATCH = 8
_LARGEST_GATE = 1.5  # after the stretch: a larger one would coarsen the other channels' gates
_MAY_OPEN_BY = 0.02  # on other photos


def condition_vectors(graph: Graph, images: Array) -> Graph:
    graph = graph.copy()
    shapes = graph.shapes()
    readers = graph.consumers()

    def is_vector(name: str) -> bool:
        return shapes[name][:-1] == (1, 1, 1)

    def is_excitation(node: Node) -> bool:
        if node.op != "multiply" or node.activation or node.name in graph.outputs or is_vector(node.name):
            return False
        gate = node.inputs[1]
        by_channel = is_vector(gate) and shapes[gate][-1] == shapes[node.name][-1]
        return by_channel and all(operator_of(reader).has_filters for reader in readers[node.name])

    products = [node for node in graph.nodes if is_excitation(node)]
    dense = [node for node in graph.nodes if operator_of(node).int8 is Int8.DYNAMIC and is_vector(node.name)]
    if not products and not dense:
        return graph
    seen: dict[str, list[Array]] = defaultdict(list)

    def observe(node: Node, inputs: list[torch.Tensor], result: torch.Tensor) -> None:
        if node in products:
            seen[node.name].append(np.stack([own.abs().flatten(0, -2).amax(0).numpy() for own in (*inputs, result)]))
        elif node in dense:
            seen[node.name].extend(inputs[0].flatten(1).numpy())

    for batch in torch.from_numpy(images[:_IMAGES]).split(_BATCH):
        execute.run(graph, batch, observe)
    for node in products:
        _stretch_gate(graph, node, readers[node.name], peaks=np.max(seen[node.name], axis=0))
    for node in dense:
        _centre_input(graph, node, mean=np.mean(seen[node.name], axis=0))
    return graph


def _stretch_gate(graph: Graph, node: Node, readers: list[Node], peaks: Array) -> None:
    values, gate, product = peaks
    stretch = np.minimum((values + 1e-20) / (product + 1e-20), _LARGEST_GATE / (gate + _MAY_OPEN_BY))
    node.inputs = [node.inputs[0], graph.add("scale", node.inputs[1], before=node, weight=stretch)]
    for reader in readers:
        operator_of(reader).rescale(reader, stretch, np.ones(len(reader.weight)))


def _centre_input(graph: Graph, node: Node, mean: Array) -> None:
    """As a depthwise filter, which also lets SmoothQuant scale the vector apart from the map that it came from."""
    identity = np.ones((len(mean), 1, 1, 1))
    node.inputs = [graph.add("depthwise", *node.inputs, before=node, weight=identity, bias=-mean)]
    node.bias = node.bias + node.weight[:, 0, 0] @ mean
