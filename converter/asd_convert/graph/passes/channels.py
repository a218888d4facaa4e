"""Rewrites that follow single channels through a network: pruning, padding and rescaling them.

Channels that must change together, such as the two sides of a sum, form a group (the "coupled channels" of structured
pruning). Each operator's `channel_flow` says which of its channels are coupled, and which it needs as they are.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from asd_convert.graph.ir import INPUT, Graph, Node
from asd_convert.graph.operators import operator_of
from asd_convert.graph.operators.base import CHANNELWISE
from asd_convert.graph.operators.clamps import find_clamp
from asd_convert.graph.operators.filters import Conv, Depthwise, Filter
from asd_runtime.arrays import Array

# Weight decay leaves filters this small beside their layer's largest: below float32's resolution.
_DEAD_FILTER = 1e-7
_VECTOR_WIDTH = 8


@dataclass(frozen=True)
class ChannelGroups:
    of: dict[str, Array]  # by tensor: each channel's group
    fixed: Array  # by group: whether an operator needs its channels unscaled
    resizable: Array  # by group: whether it may be dropped, or followed by empty channels


def find_channel_groups(graph: Graph, *, through_depthwise: bool) -> ChannelGroups:
    """Without `through_depthwise`, a depthwise convolution starts new groups, as any other does."""
    shapes = graph.shapes()
    ids = {INPUT: np.arange(graph.input_shape[-1])}
    count = len(ids[INPUT])
    links = [(ids[INPUT], ids[INPUT])]
    fixed = [ids[INPUT]]
    rigid = [ids[INPUT]]
    for node in graph.nodes:
        operator = operator_of(node)
        flow = operator.channel_flow(node, [shapes[name] for name in node.inputs])
        if through_depthwise and isinstance(operator, Depthwise):
            flow = CHANNELWISE
        inputs = [ids[name] for name in node.inputs]
        channels = shapes[node.name][-1]
        if carried := [inputs[index] for index in flow.carried]:
            own = operator.carry_channels(node, carried, channels)
            links += [(own, other) for other in carried[1:] if len(other) == channels]
        else:
            own = np.arange(count, count + channels)
            count += channels
        ids[node.name] = own
        fixed += [inputs[index] for index in flow.fixed]
        if flow.output_fixed:
            fixed.append(own)
        if not flow.resizable:
            rigid += [*inputs, own]
    left, right = np.concatenate(links, axis=1)
    total, group = connected_components(coo_array((np.ones(len(left)), (left, right)), (count, count)), directed=False)
    return ChannelGroups(
        of={name: group[own] for name, own in ids.items()},
        fixed=np.isin(np.arange(total), group[np.concatenate(fixed)]),
        resizable=~np.isin(np.arange(total), group[np.concatenate(rigid)]),
    )


def repack(graph: Graph, depthwise_multiple: int) -> Graph:
    """Prune channels that training left constant, then add empty ones up to the engine's vector width."""
    graph = graph.copy()
    _fold_constant_channels(graph)
    groups = find_channel_groups(graph, through_depthwise=True)
    rigid = ~groups.resizable
    for name in graph.outputs:
        rigid[groups.of[name]] = True
    filters = [node for node in graph.nodes if operator_of(node).has_filters]
    mixers = [node for node in filters if not isinstance(operator_of(node), Depthwise)]
    slots = rigid.astype(int)  # by group: 0 drops the channel, and 1 + n puts n empty ones after it
    for node in mixers:
        is_read = node.weight.any((0, 1, 2))
        slots[groups.of[node.inputs[0]][is_read]] = 1
    for node in sorted(filters, key=lambda node: (len(node.weight), node.op)):
        own = groups.of[node.name]
        if not slots[own].any():
            slots[own[0]] = 1
        last = own[slots[own] > 0][-1]
        if not rigid[last]:
            multiple = _VECTOR_WIDTH if node in mixers else depthwise_multiple
            slots[last] += -slots[own].sum() % multiple
    for node in filters:
        node.weight = _spread(node.weight, slots[groups.of[node.name]], axis=0)
        node.bias = _spread(node.bias, slots[groups.of[node.name]], axis=0)
    for node in mixers:
        node.weight = _spread(node.weight, slots[groups.of[node.inputs[0]]], axis=3)
    return graph


def rescale(graph: Graph, gains: dict[str, Array]) -> Graph:
    """Multiply each tensor's channels by positive `gains`, undoing that in the weights that read them."""
    graph = graph.copy()
    for node in graph.nodes:
        operator_of(node).rescale(node, gains[node.inputs[0]], gains[node.name])
    for index, name in enumerate(graph.outputs):
        if (gains[name] != 1).any():
            graph.outputs[index] = graph.add("scale", name, weight=1 / gains[name])
    return graph


def _spread(values: Array, slots: Array, axis: int) -> Array:
    shape = list(values.shape)
    shape[axis] = slots.sum()
    spread = np.zeros(shape, values.dtype)
    kept = slots > 0
    starts = np.cumsum(slots) - slots
    np.moveaxis(spread, axis, 0)[starts[kept]] = np.moveaxis(values, axis, 0)[kept]
    return spread


def _fold_constant_channels(graph: Graph) -> None:
    """Move what constant channels contribute into their readers' biases, so that nothing reads them."""
    constants = {name: np.full(shape[-1], np.nan, np.float32) for name, shape in graph.shapes().items()}
    for node in graph.nodes:
        operator = operator_of(node)
        if node.op in ("concat", "maxpool"):
            constants[node.name] = np.concatenate([constants[name] for name in node.inputs])
        elif isinstance(operator, Conv):
            constants[node.name] = _fold_into_bias(operator, node, constants[node.inputs[0]])


def _fold_into_bias(operator: Filter, node: Node, incoming: Array) -> Array:
    """`incoming` is each input channel's constant value, or NaN. Returns the same for the output."""
    foldable = incoming == 0 if node.reads_padding else ~np.isnan(incoming)
    contribution = node.weight * operator.along_inputs(np.where(foldable, incoming, 0))
    node.bias = node.bias + contribution.sum((1, 2, 3))
    weight = node.weight * ~operator.along_inputs(foldable)
    strength = np.abs(weight).sum((1, 2, 3))
    dead = strength <= _DEAD_FILTER * strength.max()
    node.weight = weight * ~dead[:, None, None, None]
    clamp = find_clamp(node.activation)
    return np.where(dead, np.clip(node.bias, clamp.low, clamp.high), np.nan).astype(np.float32)
