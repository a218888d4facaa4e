"""Read the body of a timm vision transformer, applying exact rewrites on the way.

- Where a LayerNorm ends the body, whatever writes to the residual stream is centred, so no norm need subtract a mean.
- LayerNorm's gain and shift, layer scale and the attention scale move into the linear layers.
- The key's bias is dropped, since softmax ignores it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from timm.layers import Attention, Mlp, PatchEmbed
from timm.models.vision_transformer import Block

from asd_convert.graph.ir import UnsupportedGraph
from asd_convert.graph.readers.base import Reader
from asd_runtime.arrays import Array

# Appends any small module, such as an activation, to the graph: from the tensor that it reads to its output.
ModuleReader = Callable[[str, torch.nn.Module], str]


def read_transformer(reader: Reader, source: str, model: Any, read_module: ModuleReader) -> str:
    """Append what `model.forward_features` computes, reading the image `source`. Returns the tokens."""
    return _Transformer(reader, model, read_module).read(source)


def _array(tensor: torch.Tensor) -> Array:
    return tensor.detach().numpy().astype(np.float64)


def _parameters(layer: Any) -> tuple[Array, Array]:
    weight = _array(layer.weight)
    return weight, np.zeros(len(weight)) if layer.bias is None else _array(layer.bias)


def _after_norm(layer: torch.nn.Module, norm: torch.nn.Module) -> tuple[Array, Array]:
    weight, bias = _parameters(layer)
    gain, shift = _parameters(norm)
    return weight * gain, bias + weight @ shift


def _expect(module: Any, kind: type) -> None:
    if not isinstance(module, kind):
        raise UnsupportedGraph(f"a transformer with {type(module).__name__} in place of {kind.__name__}")


class _Transformer:
    def __init__(self, reader: Reader, model: Any, read_module: ModuleReader) -> None:
        self.reader = reader
        self.graph = reader.graph
        self.model = model
        self.read_module = read_module
        self.centred = isinstance(model.norm, torch.nn.LayerNorm) and isinstance(model.norm_pre, torch.nn.Identity)

    def read(self, source: str) -> str:
        stream = self.read_module(self._embed(source), self.model.norm_pre)
        for block in self.model.blocks:
            _expect(block, Block)
            stream = self._feed_forward(self._attend(stream, block), block)
        if not self.centred:
            return self.read_module(stream, self.model.norm)
        return self.reader.affine(self._normalised(stream, self.model.norm), *_parameters(self.model.norm))

    def _for_stream(self, values: Array, axis: int) -> Array:
        return values - values.mean(axis, keepdims=True) if self.centred else values

    def _normalised(self, stream: str, norm: Any) -> str:
        _expect(norm, torch.nn.LayerNorm)
        op = "rms_norm" if self.centred else "layer_norm"
        return self.graph.add(op, stream, weight=np.ones(len(norm.weight)), epsilon=norm.eps)

    def _write_back(self, stream: str, source: str, layer: Any, layer_scale: Any) -> str:
        weight, bias = _parameters(layer)
        gain = _array(layer_scale(torch.ones(len(weight))))
        update = self.reader.linear(
            source, self._for_stream(weight * gain[:, None], 0), self._for_stream(bias * gain, 0)
        )
        return self.graph.add("add", stream, update)

    def _embed(self, source: str) -> str:
        embedding = self.model.patch_embed
        _expect(embedding, PatchEmbed)
        _expect(embedding.norm, torch.nn.Identity)
        kernel, bias = _parameters(embedding.proj)
        _, height, width, colours = self.reader.shape(source)
        patch_height, patch_width = kernel.shape[2:]
        if height % patch_height or width % patch_width:
            source = self.graph.add("pad", source, pads=(0, 0, -(height % patch_height), -(width % patch_width)))
        # What an image of zeros gives: the extra tokens, the positions and the bias.
        table = _array(self.model._pos_embed(embedding(torch.zeros(1, colours, height, width))))
        extra_tokens = self.model.num_prefix_tokens
        patches = self.graph.add("patches", source, window=(patch_height, patch_width), count=extra_tokens)
        weight = kernel.transpose(0, 2, 3, 1).reshape(len(bias), -1)
        embedded = self.reader.linear(patches, self._for_stream(weight, 0), None)
        return self.graph.add("offset", embedded, bias=self._for_stream(table, -1))

    def _attend(self, stream: str, block: Any) -> str:
        attention = block.attn
        _expect(attention, Attention)
        for norm in (attention.q_norm, attention.k_norm, attention.norm):
            _expect(norm, torch.nn.Identity)
        tokens = self._normalised(stream, block.norm1)
        weight, bias = _after_norm(attention.qkv, block.norm1)
        weights = np.split(weight, 3)
        biases = np.split(bias, 3)
        query = self.reader.linear(tokens, weights[0] * attention.scale, biases[0] * attention.scale)
        key = self.reader.linear(tokens, weights[1], None)
        value = self.reader.linear(tokens, weights[2], biases[2])
        mixed = self.graph.add("attention", query, key, value, heads=attention.num_heads)
        return self._write_back(stream, mixed, attention.proj, block.ls1)

    def _feed_forward(self, stream: str, block: Any) -> str:
        _expect(block.mlp, Mlp)
        hidden = self.reader.linear(self._normalised(stream, block.norm2), *_after_norm(block.mlp.fc1, block.norm2))
        hidden = self.read_module(self.read_module(hidden, block.mlp.act), block.mlp.norm)
        return self._write_back(stream, hidden, block.mlp.fc2, block.ls2)
