"""Operators that pool, pad, join or rearrange maps."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from asd_convert.graph.node import Node, Shape, slid_shape
from asd_convert.graph.operators.base import CHANNELWISE, ChannelFlow, Int8, Operator
from asd_convert.graph.operators.steps import TO_PLANES, OnnxStep, OnnxTensor, TfliteStep
from asd_convert.graph.operators.windows import onnx_window, tflite_padded, tflite_window, torch_padded
from asd_convert.support.lazy import LazyModule
from asd_runtime.arrays import Array

if TYPE_CHECKING:
    import torch
    from torch.nn import functional
else:
    torch = LazyModule("torch")
    functional = LazyModule("torch.nn.functional")

_HALF_PIXEL_RESIZE_VERSION = 3


class Concat(Operator):
    """Along the channels."""

    name = "concat"
    int8 = Int8.COPYING

    def shape(self, node: Node, inputs: list[Shape]) -> Shape:
        return (*inputs[0][:-1], sum(shape[-1] for shape in inputs))

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return ChannelFlow(carried=tuple(range(len(inputs))), resizable=True)

    def carry_channels(self, node: Node, carried: list[Array], channels: int) -> Array:
        return np.concatenate(carried, -1)

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat(inputs, -1)

    def to_tflite(self, step: TfliteStep) -> int:
        return step.builder.concat(step.inputs)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        planar = step.x.planar
        inputs = [tensor.laid_out(step.builder, planar=planar) for tensor in step.inputs]
        return step.result(step.builder.op("Concat", *inputs, axis=1 if planar else -1), planar=planar)


class Pad(Operator):
    """Zeros around a map, by `pads`."""

    name = "pad"
    int8 = Int8.COPYING

    def shape(self, node: Node, inputs: list[Shape]) -> Shape:
        return slid_shape(node, inputs[0], inputs[0][-1])

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return CHANNELWISE

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return torch_padded(node, inputs[0])

    def to_tflite(self, step: TfliteStep) -> int:
        return tflite_padded(step)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        builder = step.builder
        top, left, bottom, right = step.node.pads
        inputs = [step.planes(), builder.integers([0, 0, top, left, 0, 0, bottom, right])]
        if step.quantization:
            inputs.append(builder.constant(step.quantization.zero_point, np.uint8))
        return step.result(builder.op("Pad", *inputs), planar=True)


class PadChannels(Operator):
    """`count` channels of zeros after the last."""

    name = "pad_channels"

    def shape(self, node: Node, inputs: list[Shape]) -> Shape:
        return (*inputs[0][:-1], inputs[0][-1] + node.count)

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return functional.pad(inputs[0], (0, node.count))

    def to_tflite(self, step: TfliteStep) -> int:
        return step.builder.pad(step.x, [(0, 0), (0, 0), (0, 0), (0, step.node.count)])

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        # As a convolution, since ONNX Runtime would leave its blocked layout for good at a Pad.
        identity = np.eye(step.shape[-1], step.x.shape[-1], dtype=np.float16)[:, :, None, None]
        kernel = step.builder.cast(step.builder.constant(identity), "float32")
        return step.result(step.builder.op("Conv", step.planes(), kernel), planar=True)


class MaxPool(Operator):
    """Reads `window`, `stride` and `pads`."""

    name = "maxpool"
    int8 = Int8.COPYING

    def shape(self, node: Node, inputs: list[Shape]) -> Shape:
        return slid_shape(node, inputs[0], inputs[0][-1])

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return CHANNELWISE

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        planes = torch_padded(node, inputs[0], -math.inf).permute(TO_PLANES)
        return functional.max_pool2d(planes, node.window, node.stride).permute(0, 2, 3, 1)

    def to_tflite(self, step: TfliteStep) -> int:
        # XNNPACK pads only with zeros, which are harmless beside values that are never negative.
        x, window = tflite_window(step, fill=0.0 if step.input_is_rectified else -math.inf)
        height, width = step.node.window
        options = schema.Pool2DOptionsT(filterHeight=height, filterWidth=width, **window)
        return step.builder.moved("MAX_POOL_2D", [x], step.shape, options)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        x, window = onnx_window(step)
        return step.result(step.builder.op("MaxPool", x, **window), planar=True)


class Mean(Operator):
    """Over all pixels or tokens, whose axes stay with a size of 1."""

    name = "mean"
    int8 = Int8.STATIC

    def shape(self, node: Node, inputs: list[Shape]) -> Shape:
        *leading, channels = inputs[0]
        return (*(1 for _ in leading), channels)

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return CHANNELWISE

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return inputs[0].mean(tuple(range(1, inputs[0].ndim - 1)), keepdim=True)

    def to_tflite(self, step: TfliteStep) -> int:
        return step.builder.mean(step.x, list(range(1, len(step.shape) - 1)), step.quantization)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        if step.x.planar:
            return step.real_result(step.builder.op("GlobalAveragePool", step.real()))
        axes = step.builder.integers(range(1, len(step.shape) - 1))
        return step.real_result(step.builder.op("ReduceMean", step.real(), axes))


class Reshape(Operator):
    """To the shape `leading`, with the channels that remain. By default, that flattens by height, width and channel."""

    name = "reshape"
    any_size = False

    def shape(self, node: Node, inputs: list[Shape]) -> Shape:
        return (*node.leading, math.prod(inputs[0]) // math.prod(node.leading))

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        splits_channels = self.shape(node, inputs)[-1] % inputs[0][-1]
        return super().channel_flow(node, inputs) if splits_channels else CHANNELWISE

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return inputs[0].reshape(len(inputs[0]), *node.leading[1:], -1)

    def to_tflite(self, step: TfliteStep) -> int:
        return step.builder.reshape(step.x, *step.shape)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        return step.result(step.builder.reshape(step.pixels(), *step.shape), planar=False)


class DepthToSpace(Operator):
    """Each pixel becomes a square of `window`, row by row, as in TensorFlow."""

    name = "depth_to_space"

    def shape(self, node: Node, inputs: list[Shape]) -> Shape:
        _, height, width, channels = inputs[0]
        side = node.window[0]
        return (1, height * side, width * side, channels // side**2)

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        squares = inputs[0].unflatten(3, (*node.window, -1))
        return squares.transpose(2, 3).flatten(3, 4).flatten(1, 2)

    def to_tflite(self, step: TfliteStep) -> int:
        options = schema.DepthToSpaceOptionsT(blockSize=step.node.window[0])
        return step.builder.moved("DEPTH_TO_SPACE", [step.x], step.shape, options)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        return step.result(step.builder.op("DepthToSpace", step.planes(), blocksize=step.node.window[0]), planar=True)


class Upsample(Operator):
    """Twice the height and width, bilinear, with half-pixel centres."""

    name = "upsample"

    def shape(self, node: Node, inputs: list[Shape]) -> Shape:
        _, height, width, channels = inputs[0]
        return (1, 2 * height, 2 * width, channels)

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return CHANNELWISE

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        planes = functional.interpolate(inputs[0].permute(TO_PLANES), scale_factor=2, mode="bilinear")
        return planes.permute(0, 2, 3, 1)

    def to_tflite(self, step: TfliteStep) -> int:
        if step.any_size:
            return self._tflite_of_any_size(step)
        inputs = [step.x, step.builder.integers(step.shape[1:3])]
        options = schema.ResizeBilinearOptionsT(halfPixelCenters=True)
        return step.builder.op(
            "RESIZE_BILINEAR", inputs, step.shape, options=options, version=_HALF_PIXEL_RESIZE_VERSION
        )

    def _tflite_of_any_size(self, step: TfliteStep) -> int:
        """RESIZE_BILINEAR holds its size. So repeat each pixel, blur, and divide by the blur's share inside the map."""
        builder = step.builder
        channels = step.shape[-1]

        def repeated_and_blurred(fourfold: int, depth: int) -> int:
            shape = (*step.shape[:3], depth)
            repeated = builder.moved("DEPTH_TO_SPACE", [fourfold], shape, schema.DepthToSpaceOptionsT(blockSize=2))
            tent = np.tile(np.outer([1, 2, 1], [1, 2, 1])[None, :, :, None], depth)
            inputs = [repeated, builder.constant(tent, np.float32), builder.constant(np.zeros(depth, np.float32))]
            options = schema.DepthwiseConv2DOptionsT(schema.Padding.SAME, strideW=1, strideH=1, depthMultiplier=1)
            return builder.op("DEPTHWISE_CONV_2D", inputs, shape, options=options)

        no_weights = builder.constant(np.zeros((4, 1, 1, channels), np.float32))
        ones = builder.op(
            "CONV_2D",
            [step.x, no_weights, builder.constant(np.ones(4, np.float32))],
            (*builder.shape_of(step.x)[:3], 4),
            options=schema.Conv2DOptionsT(schema.Padding.VALID, strideW=1, strideH=1),
        )
        blurred = repeated_and_blurred(builder.concat([step.x] * 4), channels)
        return builder.binary("DIV", blurred, repeated_and_blurred(ones, 1))

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        factors = step.builder.constant([1, 1, 2, 2], np.float32)
        return step.result(step.builder.op("Resize", step.planes(), "", factors, mode="linear"), planar=True)
