"""Rewrites that follow single channels through a network: dropping, padding and rescaling them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from asd_convert.graph.ir import CONVOLUTIONS, INPUT, WEIGHTED, Graph
from asd_runtime.arrays import Array

_CHANNELWISE = ("add", "activation", "maxpool", "pad", "mean", "scale", "offset", "first_token", "flatten")
# Weight decay leaves filters this small beside their layer's largest: below float32's resolution.
_DEAD_FILTER = 1e-7
_VECTOR_LANES = 8


@dataclass(frozen=True)
class Lanes:
    """Channels that must be changed together, such as the two sides of a sum, share a lane."""

    of: dict[str, Array]  # the lane of each channel, by tensor
    pinned: Array  # by lane: whether an operation depends on it as it is


def trace_lanes(graph: Graph, *, through_depthwise: bool) -> Lanes:
    """Without `through_depthwise`, a depthwise convolution starts new lanes, as any other does."""
    shapes = graph.shapes()
    ids = {INPUT: np.arange(graph.input_shape[-1])}
    count, links, pinned = len(ids[INPUT]), [(ids[INPUT], ids[INPUT])], [ids[INPUT]]
    for node in graph.nodes:
        inputs = [ids[name] for name in node.inputs]
        if node.op == "concat":
            ids[node.name] = np.concatenate(inputs)
        elif node.op in _CHANNELWISE or (node.op == "depthwise" and through_depthwise):
            ids[node.name] = inputs[0]
            links += [(inputs[0], other) for other in inputs[1:]]
            if node.op == "offset" or (node.op == "scale" and node.weight.shape[-1] > 1):
                pinned.append(inputs[0])
        elif node.op == "attention":
            ids[node.name] = inputs[2]
            pinned += inputs[:2]
        else:
            ids[node.name] = np.arange(count, count := count + shapes[node.name][-1])
            if node.op not in WEIGHTED:
                pinned += inputs if node.op == "norm" else [*inputs, ids[node.name]]
    left, right = map(np.concatenate, zip(*links, strict=True))
    total, lane = connected_components(coo_array((np.ones(len(left)), (left, right)), (count, count)), directed=False)
    return Lanes(
        {name: lane[own] for name, own in ids.items()}, np.isin(np.arange(total), lane[np.concatenate(pinned)])
    )


def repack(graph: Graph, depthwise_multiple: int) -> Graph:
    """Drop channels that training left constant, then add empty ones up to the engine's vector width."""
    graph = graph.copy()
    _fold_constant_channels(graph)
    lanes = trace_lanes(graph, through_depthwise=True)
    fixed = lanes.pinned.copy()
    for name in graph.outputs:
        fixed[lanes.of[name]] = True
    slots = fixed.astype(int)  # by lane: 0 drops the channel, and 1 + n puts n empty ones after it
    for node in graph.nodes:
        if node.op == "conv":
            slots[lanes.of[node.inputs[0]][node.weight.any((0, 1, 2))]] = 1
    convolutions = [node for node in graph.nodes if node.op in CONVOLUTIONS]
    for node in sorted(convolutions, key=lambda node: (len(node.weight), node.op)):
        own = lanes.of[node.name]
        if not slots[own].any():
            slots[own[0]] = 1
        last = own[slots[own] > 0][-1]
        if not fixed[last]:
            slots[last] += -slots[own].sum() % (depthwise_multiple if node.op == "depthwise" else _VECTOR_LANES)
    for node in convolutions:
        own = slots[lanes.of[node.name]]
        node.weight, node.bias = _spread(node.weight, own, 0), _spread(node.bias, own, 0)
        if node.op == "conv":
            node.weight = _spread(node.weight, slots[lanes.of[node.inputs[0]]], 3)
    return graph


def rescale(graph: Graph, gains: dict[str, Array]) -> Graph:
    """Multiply each tensor's channels by positive `gains`, undoing that in the weights that read them."""
    graph = graph.copy()
    for node in graph.nodes:
        if node.op == "norm":
            node.weight = (node.weight * gains[node.name]).astype(np.float32)
        elif node.op in WEIGHTED:
            incoming, own = gains[node.inputs[0]], gains[node.name]
            weight = node.weight * own[:, None, None, None]
            weight /= incoming[:, None, None, None] if node.op == "depthwise" else incoming
            node.weight, node.bias = weight.astype(np.float32), (node.bias * own).astype(np.float32)
    graph.outputs = [
        graph.add("scale", name, weight=1 / gains[name]) if (gains[name] != 1).any() else name for name in graph.outputs
    ]
    return graph


def _spread(values: Array, slots: Array, axis: int) -> Array:
    shape = list(values.shape)
    shape[axis] = slots.sum()
    spread = np.zeros(shape, values.dtype)
    kept = slots > 0
    np.moveaxis(spread, axis, 0)[(np.cumsum(slots) - slots)[kept]] = np.moveaxis(values, axis, 0)[kept]
    return spread


def _fold_constant_channels(graph: Graph) -> None:
    """Move what constant channels contribute into their readers' biases, so that nothing reads them."""
    shapes = graph.shapes()
    known = {name: np.full(shape[-1], np.nan, np.float32) for name, shape in shapes.items()}
    for node in graph.nodes:
        incoming = known[node.inputs[0]]
        if node.op == "concat":
            known[node.name] = np.concatenate([known[name] for name in node.inputs])
        elif node.op == "maxpool":
            known[node.name] = incoming
        elif node.op in CONVOLUTIONS:
            foldable = incoming == 0 if node.reads_padding else ~np.isnan(incoming)
            spread = (slice(None), None, None, None) if node.op == "depthwise" else slice(None)
            node.bias = node.bias + (node.weight * np.where(foldable, incoming, 0)[spread]).sum((1, 2, 3))
            weight = node.weight * ~foldable[spread]
            strength = np.abs(weight).sum((1, 2, 3))
            dead = strength <= _DEAD_FILTER * strength.max()
            node.weight = weight * ~dead[:, None, None, None]
            low, high = {None: (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}[node.activation]
            known[node.name] = np.where(dead, np.clip(node.bias, low, high), np.nan).astype(np.float32)
