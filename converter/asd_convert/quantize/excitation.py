"""Squeeze-and-excitation: stretch each channel's gate, so that the product fills the same range as the values.

Trained gates hold some channels nearly shut. Both such a gate and its product would use a few of their 256 integers.
The layer that reads the product undoes the stretch, so the rewrite is exact.
"""

from __future__ import annotations

import numpy as np
import torch

from asd_convert.graph import execute
from asd_convert.graph.ir import Graph, Node
from asd_convert.graph.node import positions
from asd_convert.graph.operators import operator_of
from asd_runtime.arrays import Array

_IMAGES = 24
_BATCH = 8
_LARGEST_GATE = 2.0  # after the stretch: a larger one would coarsen the other channels' gates
_MAY_OPEN_BY = 0.02  # on other photos


def stretch_gates(graph: Graph, images: Array) -> Graph:
    graph = graph.copy()
    shapes = graph.shapes()
    readers = graph.consumers()

    def is_excitation(node: Node) -> bool:
        if node.op != "multiply" or node.activation or node.name in graph.outputs:
            return False
        gate = shapes[node.inputs[1]]
        by_channel = positions(gate) == 1 and gate[-1] == shapes[node.name][-1]
        return by_channel and all(operator_of(reader).has_filters for reader in readers[node.name])

    products = [node for node in graph.nodes if is_excitation(node)]
    peaks: dict[str, list[Array]] = {node.name: [] for node in products}

    def observe(node: Node, inputs: list[torch.Tensor], result: torch.Tensor) -> None:
        if node.name in peaks:
            peaks[node.name].append(np.stack([own.abs().flatten(0, -2).amax(0).numpy() for own in (*inputs, result)]))

    for batch in torch.from_numpy(images[:_IMAGES]).split(_BATCH) if products else ():
        execute.run(graph, batch, observe)
    for node in products:
        values, gate, product = np.max(peaks[node.name], axis=0)
        stretch = (values + 1e-20) / (product + 1e-20)
        stretch = np.minimum(stretch, _LARGEST_GATE / (gate + _MAY_OPEN_BY))
        node.inputs = [node.inputs[0], graph.add("scale", node.inputs[1], before=node, weight=stretch)]
        for reader in readers[node.name]:
            operator_of(reader).rescale(reader, stretch, np.ones(len(reader.weight)))
    return graph
