"""Run a graph in float with torch, for statistics and gradients."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch.nn import functional

from asd_convert.graph.ir import INPUT, Graph, Node
from asd_runtime.arrays import Array

# Called with a node, its inputs, and its result before the activation.
Observer = Callable[[Node, list[torch.Tensor], torch.Tensor], None]


def run(graph: Graph, images: torch.Tensor, observe: Observer | None = None) -> torch.Tensor:
    """The graph's first output for a batch."""
    last_reader = {name: node for node in graph.nodes for name in node.inputs}
    values = {INPUT: images.float()}
    for node in graph.nodes:
        inputs = [values[name] for name in node.inputs]
        result = _compute(node, inputs)
        if observe:
            observe(node, inputs, result)
        values[node.name] = activate(result, node.activation)
        for name in set(node.inputs) - set(graph.outputs):
            if last_reader[name] is node:
                del values[name]
    return values[graph.outputs[0]]


def activate(values: torch.Tensor, activation: str | None) -> torch.Tensor:
    if activation is None:
        return values
    return functional.relu6(values) if activation == "relu6" else functional.relu(values)


def padded(node: Node, values: torch.Tensor, fill: float = 0.0) -> torch.Tensor:
    top, left, bottom, right = node.pads
    return functional.pad(values, (0, 0, left, right, top, bottom), value=fill) if any(node.pads) else values


def by_head(node: Node, tokens: torch.Tensor) -> torch.Tensor:
    return tokens.unflatten(-1, (node.heads, -1)).transpose(1, 2)


def apply_weights(node: Node, values: torch.Tensor, weight: Array, bias: Array) -> torch.Tensor:
    kernel, shift = torch.from_numpy(weight), torch.from_numpy(bias)
    if node.op == "depthwise" and node.is_pointwise:
        return torch.addcmul(shift, values, kernel.flatten())
    if node.op != "depthwise" and node.is_pointwise:
        return functional.linear(values, kernel.flatten(1), shift)
    groups = len(weight) if node.op == "depthwise" else 1
    planes = padded(node, values).permute(0, 3, 1, 2)
    return functional.conv2d(planes, kernel.permute(0, 3, 1, 2), shift, node.stride, groups=groups).permute(0, 2, 3, 1)


def _compute(node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
    x = inputs[0]
    match node.op:
        case "conv" | "depthwise" | "linear":
            return apply_weights(node, x, node.weight, node.bias)
        case "activation":
            return x
        case "add":
            return x + inputs[1]
        case "offset":
            return x + torch.from_numpy(node.bias)
        case "scale":
            return x * torch.from_numpy(node.weight)
        case "prelu":
            return torch.where(x > 0, x, x * torch.from_numpy(node.weight))
        case "concat":
            return torch.cat(inputs, -1)
        case "pad":
            return padded(node, x)
        case "maxpool":
            planes = padded(node, x, -torch.inf).permute(0, 3, 1, 2)
            return functional.max_pool2d(planes, node.window, node.stride).permute(0, 2, 3, 1)
        case "mean":
            return x.mean((1, 2))
        case "flatten":
            return x.flatten(1)
        case "patches":
            tiles = x.unflatten(2, (-1, node.window[1])).unflatten(1, (-1, node.window[0])).transpose(2, 3)
            return functional.pad(tiles.flatten(3).flatten(1, 2), (0, 0, 1, 0))
        case "first_token":
            return x[:, :1]
        case "norm":  # the input has zero mean over its channels, by construction
            return functional.rms_norm(x, x.shape[-1:], torch.from_numpy(node.weight), node.epsilon)
        case "gelu":
            return functional.gelu(x)
        case "attention":
            query, key, value = (by_head(node, part) for part in inputs)
            return functional.scaled_dot_product_attention(query, key, value, scale=1.0).transpose(1, 2).flatten(2)
    raise ValueError(f"unknown operation {node.op}")
