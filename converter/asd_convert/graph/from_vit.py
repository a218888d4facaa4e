"""Read a plain timm vision transformer, applying exact rewrites on the way.

- Whatever writes to the residual stream is centred, so LayerNorm need not subtract a mean.
- LayerNorm's gain and shift, and the attention scale, move into the linear layers.
- The key's bias is dropped, since softmax ignores it.
- The last block computes the class token only.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from asd_convert.graph.from_torch import to_numpy
from asd_convert.graph.ir import Graph, UnsupportedGraph
from asd_runtime.arrays import Array


def read_vit(graph: Graph, source: str, model: Any) -> str:
    """Append `model` to the graph, reading the tensor `source`. Returns its output."""
    if model.global_pool != "token" or model.num_prefix_tokens != 1 or model.no_embed_class:
        raise UnsupportedGraph("a transformer without exactly one class token")
    try:
        stream = _embed(graph, source, model)
        for block in model.blocks:
            stream = _attend(graph, stream, block, class_token_only=block is model.blocks[-1])
            stream = _feed_forward(graph, stream, block)
        features = graph.add("flatten", _normalised(graph, stream, model.norm))
        features = graph.add("scale", features, weight=to_numpy(model.norm.weight))
        return graph.add("offset", features, bias=to_numpy(model.norm.bias))
    except AttributeError as error:
        raise UnsupportedGraph(f"a transformer variant ({error})") from error


def _parameters(layer: Any) -> tuple[Array, Array]:
    weight = to_numpy(layer.weight).astype(np.float64)
    return weight, np.zeros(len(weight)) if layer.bias is None else to_numpy(layer.bias).astype(np.float64)


def _linear(graph: Graph, source: str, weight: Array, bias: Array) -> str:
    return graph.add("linear", source, weight=weight[:, None, None, :], bias=bias)


def _normalised(graph: Graph, stream: str, norm: Any) -> str:
    return graph.add("norm", stream, weight=np.ones(len(norm.weight)), epsilon=norm.eps)


def _after_norm(layer: torch.nn.Module, norm: torch.nn.Module) -> tuple[Array, Array]:
    (weight, bias), (gain, shift) = _parameters(layer), _parameters(norm)
    return weight * gain, bias + weight @ shift


def _write_back(graph: Graph, stream: str, source: str, layer: torch.nn.Module) -> str:
    weight, bias = _parameters(layer)
    return graph.add("add", stream, _linear(graph, source, weight - weight.mean(0), bias - bias.mean()))


def _embed(graph: Graph, source: str, model: Any) -> str:
    kernel, bias = _parameters(model.patch_embed.proj)
    weight = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
    table = to_numpy(model.pos_embed).astype(np.float64)
    table[0, 0] += to_numpy(model.cls_token).ravel()
    table[0, 1:] += bias
    patches = graph.add("patches", source, window=kernel.shape[2:])
    embedded = _linear(graph, patches, weight - weight.mean(0), np.zeros(len(weight)))
    return graph.add("offset", embedded, bias=table - table.mean(-1, keepdims=True))


def _attend(graph: Graph, stream: str, block: Any, *, class_token_only: bool) -> str:
    weights, biases = (np.split(part, 3) for part in _after_norm(block.attn.qkv, block.norm1))
    tokens = askers = _normalised(graph, stream, block.norm1)
    if class_token_only:
        askers, stream = graph.add("first_token", tokens), graph.add("first_token", stream)
    query = _linear(graph, askers, weights[0] * block.attn.scale, biases[0] * block.attn.scale)
    key = _linear(graph, tokens, weights[1], np.zeros_like(biases[1]))
    value = _linear(graph, tokens, weights[2], biases[2])
    mixed = graph.add("attention", query, key, value, heads=block.attn.num_heads)
    return _write_back(graph, stream, mixed, block.attn.proj)


def _feed_forward(graph: Graph, stream: str, block: Any) -> str:
    hidden = _linear(graph, _normalised(graph, stream, block.norm2), *_after_norm(block.mlp.fc1, block.norm2))
    return _write_back(graph, stream, graph.add("gelu", hidden), block.mlp.fc2)
