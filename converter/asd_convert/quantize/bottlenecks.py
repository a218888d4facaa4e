"""An exact change of basis for linear bottlenecks, where most of a MobileNet's rounding error arises.

Such tensors are only summed and read by 1 x 1 convolutions, so any invertible mix of their channels can be undone
in the readers' weights. The mix chosen here centres them, gives sensitive directions more of the 8 bits, and spreads
outliers over all channels with a cosine transform, as QuaRot (Ashkboos et al., 2024) does with a Hadamard one.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from scipy.fft import dct

from asd_convert.graph.ir import INPUT, Graph, Node
from asd_convert.quantize.sensitivity import backpropagate
from asd_runtime.arrays import Array

_SHRINKAGE = 0.3  # towards equal directions, since other photos vary in other ways
_SHIELDS_SHARE = 0.025  # of the graph's multiply-adds, for one stream


@dataclass
class _Sums:
    """Over the pixels of one tensor."""

    count: int
    values: Array
    products: Array
    fisher: Array  # the second moments of the features' gradient

    def mean(self) -> Array:
        return self.values / self.count

    def covariance(self) -> Array:
        return self.products / self.count - np.outer(self.mean(), self.mean())


def rebase_bottlenecks(graph: Graph, images: Array) -> tuple[Graph, set[str]]:
    """The rewritten graph, and the tensors that changed."""
    graph = graph.copy()
    _shield_other_readers(graph)
    streams = _streams(graph)
    names = {node.name for stream in streams for node in stream}
    if not names:
        return graph, names
    sums = _measure(graph, names, images)
    readers = graph.consumers()
    for stream in streams:
        covariance = np.sum([sums[node.name].covariance() for node in stream], 0)
        fisher = np.sum([sums[node.name].fisher for node in stream], 0)
        mix = _mix(covariance, fisher)
        unmix = np.linalg.inv(mix)
        removed: dict[str, Array] = {}  # each tensor's mean
        for node in stream:
            if node.op == "add":
                removed[node.name] = removed[node.inputs[0]] + removed[node.inputs[1]]
            else:
                removed[node.name] = sums[node.name].mean()
                node.weight = np.tensordot(mix, node.weight, 1).astype(np.float32)
                node.bias = (mix @ (node.bias - removed[node.name])).astype(np.float32)
            for reader in readers[node.name]:
                if reader.op == "conv":
                    reader.bias = (reader.bias + reader.weight[:, 0, 0] @ removed[node.name]).astype(np.float32)
                    reader.weight = (reader.weight @ unmix).astype(np.float32)
    return graph, names


def _sums_of_convolutions(graph: Graph) -> list[list[Node]]:
    """Groups of tensors, joined by sums, that only convolutions write, with no activation."""
    joined = DisjointSet([INPUT, *graph.by_name()])
    for node in graph.nodes:
        for name in node.inputs if node.op == "add" else ():
            joined.merge(node.name, name)
    groups = defaultdict(list)
    for node in graph.nodes:
        if not joined.connected(node.name, INPUT):
            groups[joined[node.name]].append(node)
    shapes = graph.shapes()

    def is_linear(nodes: list[Node]) -> bool:
        alike = len({shapes[node.name] for node in nodes}) == 1
        return alike and all(node.op in ("conv", "add") and not node.activation for node in nodes)

    return [nodes for nodes in groups.values() if is_linear(nodes) and not any(n.name in graph.outputs for n in nodes)]


def _other_readers(node: Node, readers: dict[str, list[Node]]) -> list[Node]:
    """Those that cannot undo a mix."""
    return [own for own in readers[node.name] if own.op != "add" and not (own.op == "conv" and own.is_pointwise)]


def _streams(graph: Graph) -> list[list[Node]]:
    readers = graph.consumers()
    groups = _sums_of_convolutions(graph)
    return [nodes for nodes in groups if not any(_other_readers(node, readers) for node in nodes)]


def _shield_other_readers(graph: Graph) -> None:
    """Where a long stream has a few other readers, put a 1 x 1 convolution before those to undo the mix, if cheap."""
    readers = graph.consumers()
    shapes = graph.shapes()
    affordable = _SHIELDS_SHARE * sum(graph.multiply_adds().values())
    for nodes in _sums_of_convolutions(graph):
        exposed = [node for node in nodes if _other_readers(node, readers)]
        shape = shapes[nodes[0].name]
        sums = sum(node.op == "add" for node in nodes)
        if sums <= len(exposed) or len(exposed) * math.prod(shape) * shape[-1] > affordable:
            continue
        for node in exposed:
            others = _other_readers(node, readers)
            shield = graph.add("conv", node.name, before=others[0], weight=np.eye(shape[-1])[:, None, None])
            for reader in others:
                reader.inputs = [shield if name == node.name else name for name in reader.inputs]


def _measure(graph: Graph, names: set[str], images: Array) -> dict[str, _Sums]:
    sums = {name: _Sums(0, np.zeros(1), np.zeros(1), np.zeros(1)) for name in names}

    def credit(own: _Sums, gradient: torch.Tensor) -> None:
        rows = gradient.flatten(0, -2)
        own.fisher = own.fisher + (rows.T @ rows).double().numpy()

    def observe(node: Node, _: list[torch.Tensor], result: torch.Tensor) -> None:
        if own := sums.get(node.name):
            rows = result.detach().flatten(0, -2).double()
            own.count += len(rows)
            own.values = own.values + rows.sum(0).numpy()
            own.products = own.products + (rows.T @ rows).numpy()
            result.register_hook(functools.partial(credit, own))

    backpropagate(graph, images, observe, "balancing")
    return sums


def _mix(covariance: Array, fisher: Array) -> Array:
    """The matrix after which variance and sensitivity are the same, and nearly even over the channels."""
    root = np.linalg.cholesky(_shrunk(fisher)).T
    strengths, directions = np.linalg.eigh(root @ _shrunk(covariance) @ root.T)
    balanced = strengths[:, None] ** -0.25 * directions.T @ root
    return np.asarray(dct(balanced, type=4, axis=0, norm="ortho"))


def _shrunk(matrix: Array) -> Array:
    size = len(matrix)
    return matrix * size / max(np.trace(matrix), 1e-200) + _SHRINKAGE * np.eye(size)
