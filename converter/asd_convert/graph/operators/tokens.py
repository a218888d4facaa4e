"""A vision transformer's own operators."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from asd_convert.graph.node import Node, Shape, positions
from asd_convert.graph.operators.base import CHANNELWISE, ChannelFlow, Int8, Operator
from asd_convert.graph.operators.steps import OnnxStep, OnnxTensor, TfliteStep
from asd_convert.support.lazy import LazyModule

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import functional
else:
    functional = LazyModule("torch.nn.functional")

_ATTENTION_OPSET = 23  # needs ONNX Runtime 1.24


class Patches(Operator):
    """A token for each tile of `window`, after `count` empty ones that leave room for class tokens."""

    name = "patches"
    any_size = False

    def shape(self, node: Node, inputs: list[Shape]) -> Shape:
        area = math.prod(node.window)
        return (1, node.count + positions(inputs[0]) // area, area * inputs[0][-1])

    def compute(self, node: Node, inputs: list[Tensor]) -> Tensor:
        height, width = node.window
        tiles = inputs[0].unflatten(2, (-1, width)).unflatten(1, (-1, height)).transpose(2, 3)
        return functional.pad(tiles.flatten(3).flatten(1, 2), (0, 0, node.count, 0))

    def _strips(self, node: Node, image: Shape) -> Shape:
        """[tile rows, rows in a tile, tile columns, values in a tile's row]."""
        height, width = node.window
        return (image[1] // height, height, image[2] // width, width * image[3])

    def to_tflite(self, step: TfliteStep) -> int:
        builder = step.builder
        empty = step.node.count
        strips = builder.reshape(step.x, *self._strips(step.node, builder.shape_of(step.x)))
        tokens = builder.reshape(builder.transpose(strips, 0, 2, 1, 3), 1, step.shape[1] - empty, step.shape[2])
        return builder.pad(tokens, [(0, 0), (empty, 0), (0, 0)]) if empty else tokens

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        builder = step.builder
        strips = builder.reshape(step.pixels(), *self._strips(step.node, step.x.shape))
        tokens = builder.reshape(builder.op("Transpose", strips, perm=(0, 2, 1, 3)), 1, -1, step.shape[2])
        if step.node.count:
            empty = builder.constant(np.zeros((1, step.node.count, step.shape[2]), np.float32))
            tokens = builder.op("Concat", empty, tokens, axis=1)
        return step.result(tokens, planar=False)


class TakeTokens(Operator):
    """`count` tokens, from `start` on."""

    name = "take_tokens"
    any_size = False

    def shape(self, node: Node, inputs: list[Shape]) -> Shape:
        return (1, node.count, inputs[0][-1])

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return CHANNELWISE

    def compute(self, node: Node, inputs: list[Tensor]) -> Tensor:
        return inputs[0].narrow(1, node.start, node.count)

    def to_tflite(self, step: TfliteStep) -> int:
        return step.builder.slice(step.x, [0, step.node.start, 0], step.shape)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        start = step.node.start
        return step.result(step.builder.slice(step.pixels(), [start], [start + step.node.count], [1]), planar=False)


class Attention(Operator):
    """Of queries (already scaled), keys and values, with `heads`."""

    name = "attention"
    int8 = Int8.SCORES
    any_size = False
    saved_per_multiply_add = 0.5

    def multiply_adds(self, node: Node, inputs: list[Shape]) -> int:
        return 2 * self.int8_multiply_adds(node, inputs)

    def int8_multiply_adds(self, node: Node, inputs: list[Shape]) -> int:
        return math.prod(inputs[0]) * positions(inputs[1])

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return ChannelFlow(carried=(2,), fixed=(0, 1))

    def compute(self, node: Node, inputs: list[Tensor]) -> Tensor:
        query, key, value = (split_heads(node, tokens) for tokens in inputs)
        return join_heads(functional.scaled_dot_product_attention(query, key, value, scale=1.0))

    def to_tflite(self, step: TfliteStep) -> int:
        builder = step.builder
        heads = step.node.heads
        int8 = step.scheme.attention.get(step.node.name)

        def by_head(x: int, *, is_score_operand: bool) -> int:
            _, tokens, width = builder.shape_of(x)
            if int8 and is_score_operand:
                x = builder.op("QUANTIZE", [x], builder.shape_of(x), int8.operands)
            return builder.transpose(builder.reshape(x, tokens, heads, width // heads), 1, 0, 2)

        query = by_head(step.inputs[0], is_score_operand=True)
        key = by_head(step.inputs[1], is_score_operand=True)
        value = by_head(step.inputs[2], is_score_operand=False)
        shape = (heads, step.shape[1], builder.shape_of(key)[1])
        transposed = schema.BatchMatMulOptionsT(adjY=True)
        scores = builder.op("BATCH_MATMUL", [query, key], shape, int8.scores if int8 else None, options=transposed)
        if int8:
            scores = builder.op("DEQUANTIZE", [scores], shape)
        shares = builder.op("SOFTMAX", [scores], shape, options=schema.SoftmaxOptionsT(beta=1.0))
        plain = schema.BatchMatMulOptionsT()
        mixed = builder.op("BATCH_MATMUL", [shares, value], builder.shape_of(query), options=plain)
        return builder.reshape(builder.transpose(mixed, 1, 0, 2), *step.shape)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        step.builder.require_opset(_ATTENTION_OPSET)
        heads = step.node.heads
        inputs = [tensor.name for tensor in step.inputs]
        mixed = step.builder.op("Attention", *inputs, q_num_heads=heads, kv_num_heads=heads, scale=1.0)
        return step.result(mixed, planar=False)


def split_heads(node: Node, tokens: Tensor) -> Tensor:
    return tokens.unflatten(-1, (node.heads, -1)).transpose(1, 2)


def join_heads(tokens: Tensor) -> Tensor:
    return tokens.transpose(1, 2).flatten(2)
