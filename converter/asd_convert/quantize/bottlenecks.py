"""An exact change of basis for linear bottlenecks, where most of a MobileNet's rounding error arises.

Such tensors are only summed and read by 1 x 1 convolutions, so any invertible mix of their channels can be undone
in the readers' weights. The mix chosen here centres them, gives sensitive directions more of the grid, and spreads
outliers over all channels.
"""

from __future__ import annotations

import functools
from collections import defaultdict

import numpy as np
import torch
from scipy.fft import dct

from asd_convert.graph.channels import trace_lanes
from asd_convert.graph.ir import Graph, Node
from asd_convert.quantize.sensitivity import backpropagate
from asd_runtime.arrays import Array

_SHRINKAGE = 0.3  # towards equal directions, since other photos vary in other ways


def rebase_bottlenecks(graph: Graph, images: Array) -> tuple[Graph, set[str]]:
    """The rewritten graph, and the tensors that changed."""
    graph = graph.copy()
    streams = _streams(graph)
    names = {node.name for stream in streams for node in stream}
    if not names:
        return graph, names
    means, spreads, leverages = _measure(graph, names, images)
    readers = graph.consumers()
    for stream in streams:
        mix = _mix(*(np.sum([table[node.name] for node in stream], 0) for table in (spreads, leverages)))
        unmix = np.linalg.inv(mix)
        for node in stream:
            if node.op == "add":
                means[node.name] = means[node.inputs[0]] + means[node.inputs[1]]
            else:
                node.weight = np.tensordot(mix, node.weight, 1).astype(np.float32)
                node.bias = (mix @ (node.bias - means[node.name])).astype(np.float32)
            for reader in readers[node.name]:
                if reader.op == "conv":
                    reader.bias = (reader.bias + reader.weight[:, 0, 0] @ means[node.name]).astype(np.float32)
                    reader.weight = (reader.weight @ unmix).astype(np.float32)
    return graph, names


def _streams(graph: Graph) -> list[list[Node]]:
    """Groups of tensors, joined by sums, that only convolutions write and only pointwise ones read."""
    lanes, readers = trace_lanes(graph, through_depthwise=False), graph.consumers()
    groups = defaultdict(list)
    for node in graph.nodes:
        groups[lanes.of[node.name][0]].append(node)

    def is_linear(node: Node) -> bool:
        read_plainly = all(r.op == "add" or (r.op == "conv" and r.is_pointwise) for r in readers[node.name])
        return node.op in ("conv", "add") and not node.activation and read_plainly and node.name not in graph.outputs

    return [group for group in groups.values() if all(map(is_linear, group))]


def _measure(graph: Graph, names: set[str], images: Array) -> tuple[dict[str, Array], ...]:
    """Each tensor's mean and covariance, and the second moments of the features' gradient there."""
    batches: dict[str, list[tuple[Array, Array]]] = defaultdict(list)
    leverages: dict[str, Array] = {}

    def credit(name: str, gradient: torch.Tensor) -> None:
        rows = gradient.flatten(0, -2)
        leverages[name] = leverages.get(name, 0) + (rows.T @ rows).double().numpy()

    def observe(node: Node, _: list[torch.Tensor], result: torch.Tensor) -> None:
        if node.name in names:
            rows = result.detach().flatten(0, -2).double()
            batches[node.name].append((rows.mean(0).numpy(), (rows.T @ rows / len(rows)).numpy()))
            result.register_hook(functools.partial(credit, node.name))

    backpropagate(graph, images, observe, "balancing")
    means, squares = ({name: np.mean([batch[i] for batch in batches[name]], 0) for name in names} for i in (0, 1))
    return means, {name: squares[name] - np.outer(means[name], means[name]) for name in names}, leverages


def _mix(spread: Array, leverage: Array) -> Array:
    """The matrix after which variance and leverage are the same, and nearly even over the channels."""
    size = len(spread)
    spread, leverage = (m * size / max(np.trace(m), 1e-200) + _SHRINKAGE * np.eye(size) for m in (spread, leverage))
    root = np.linalg.cholesky(leverage).T
    strengths, directions = np.linalg.eigh(root @ spread @ root.T)
    return np.asarray(dct(strengths[:, None] ** -0.25 * directions.T @ root, type=4, axis=0, norm="ortho"))
