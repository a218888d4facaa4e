"""The operators with trained filters: `weight` is [out, height, width, in], and `bias` is [out]."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from asd_convert.graph.node import Node, Shape, positions, slid_shape
from asd_convert.graph.operators.base import ChannelFlow, Int8, Operator
from asd_convert.graph.operators.steps import TO_PLANES, OnnxStep, OnnxTensor, Step, TfliteStep
from asd_convert.graph.operators.windows import onnx_window, tflite_window, torch_padded
from asd_convert.support.lazy import LazyModule
from asd_runtime.arrays import Array

if TYPE_CHECKING:
    import torch
    from torch.nn import functional
else:
    torch = LazyModule("torch")
    functional = LazyModule("torch.nn.functional")

_HALF_DEQUANTIZE_VERSION = 3
_PER_CHANNEL_DEQUANTIZE_VERSION = 5
_FLOAT_LINEAR_VERSION = 5
_PER_TENSOR_LINEAR_VERSION = 9
_PER_CHANNEL_LINEAR_VERSION = 12
_GELU_LOWEST = -0.17
_GELU_ZERO_POINT = 20


class Filter(Operator):
    has_filters = True
    fuses_clamp = True
    saved_per_multiply_add = 0.5

    def multiply_adds(self, node: Node, inputs: list[Shape]) -> int:
        return math.prod(self.shape(node, inputs)) * node.weight[0].size

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return ChannelFlow(resizable=True)

    def along_inputs(self, values: Array) -> Array:
        """A value for each input channel, shaped to broadcast over the weight."""
        return values

    def rescale(self, node: Node, incoming: Array, outgoing: Array) -> None:
        weight = node.weight * outgoing[:, None, None, None] / self.along_inputs(incoming)
        node.weight = weight.astype(np.float32)
        node.bias = (node.bias * outgoing).astype(np.float32)

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return self.apply(node, inputs[0], torch.from_numpy(node.weight), torch.from_numpy(node.bias))

    @abstractmethod
    def apply(self, node: Node, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor: ...


class Conv(Filter):
    """Reads `stride` and `pads`."""

    name = "conv"
    int8 = Int8.STATIC
    tflite_name = "CONV_2D"
    tflite_order = (0, 1, 2, 3)

    def groups(self, node: Node) -> int:
        return 1

    def shape(self, node: Node, inputs: list[Shape]) -> Shape:
        return slid_shape(node, inputs[0], len(node.weight))

    def apply(self, node: Node, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        if node.is_pointwise:
            return self.apply_pointwise(x, weight.flatten(1), bias)
        planes = torch_padded(node, x).permute(TO_PLANES)
        planes = functional.conv2d(planes, weight.permute(TO_PLANES), bias, node.stride, groups=self.groups(node))
        return planes.permute(0, 2, 3, 1)

    def apply_pointwise(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, weight, bias)

    def tflite_options(self, window: dict[str, int]) -> object:
        return schema.Conv2DOptionsT(**window)

    def to_tflite(self, step: TfliteStep) -> int:
        builder = step.builder
        if incoming := builder.quantization_of(step.x):
            weights = step.scheme.weights[step.node.name]
            integers = weights.integers.transpose(self.tflite_order)
            kernel = builder.per_channel_constant(integers, weights.scales, self.tflite_order.index(0))
            bias = builder.per_channel_constant(weights.integer_bias(incoming), weights.scales * incoming.scale)
        else:
            kernel = _tflite_float_filters(step, self.tflite_order)
            bias = _tflite_float_bias(step)
        x, window = tflite_window(step)
        options = self.tflite_options(window)
        return builder.op(self.tflite_name, [x, kernel, bias], step.shape, step.quantization, options=options)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        builder = step.builder
        x, window = onnx_window(step)
        window["group"] = self.groups(step.node)
        if step.quantization and step.x.quantization:
            weights = step.scheme.weights[step.node.name]
            inputs = [
                x,
                *builder.scale_and_zero_point(step.x.quantization),
                builder.constant(weights.integers.transpose(TO_PLANES)),
                builder.constant(weights.scales),
                builder.constant(np.zeros_like(weights.scales, np.int8)),
                *builder.scale_and_zero_point(step.quantization),
                builder.constant(weights.integer_bias(step.x.quantization)),
            ]
            return step.result(builder.op("QLinearConv", *inputs, **window), planar=True)
        if step.between_8_bits:
            # ONNX Runtime itself would quantize this Conv, coarsely. An operator before it stops that.
            x = builder.op("Max", x, builder.constant(np.finfo(np.float32).min))
        kernel = _onnx_float_filters(step, TO_PLANES)
        return step.result(builder.op("Conv", x, kernel, builder.constant(_float_bias(step)), **window), planar=True)


class Depthwise(Conv):
    """One filter for each channel: the weight's last axis is 1."""

    name = "depthwise"
    saved_per_multiply_add = 1.5
    tflite_name = "DEPTHWISE_CONV_2D"
    tflite_order = (3, 1, 2, 0)

    def groups(self, node: Node) -> int:
        return len(node.weight)

    def along_inputs(self, values: Array) -> Array:
        return values[:, None, None, None]

    def apply_pointwise(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(bias, x, weight.flatten())

    def tflite_options(self, window: dict[str, int]) -> object:
        return schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **window)


class Linear(Filter):
    """A dense layer on each token or pixel. Its inputs vary too much for calibrated scales, so it is dynamic."""

    name = "linear"
    int8 = Int8.DYNAMIC
    tokenwise = True

    def shape(self, node: Node, inputs: list[Shape]) -> Shape:
        return (*inputs[0][:-1], len(node.weight))

    def apply(self, node: Node, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, weight.flatten(1), bias)

    def to_tflite(self, step: TfliteStep) -> int:
        builder = step.builder
        if not step.scheme.is_dynamic(step.node.name):
            kernel = _tflite_float_filters(step, order=(0, 3))
            return self._fully_connected(step, kernel, _tflite_float_bias(step), step.fused, _FLOAT_LINEAR_VERSION)
        weights = step.scheme.weights[step.node.name]
        if step.per_channel_dynamic:
            kernel = builder.per_channel_constant(weights.integers[:, 0, 0], weights.scales)
            return self._fully_connected(
                step, kernel, _tflite_float_bias(step), step.fused, _PER_CHANNEL_LINEAR_VERSION
            )
        kernel = builder.per_channel_constant(weights.integers[:, 0, 0], [1.0])
        bias = builder.constant(weights.bias / weights.scales)
        sums = self._fully_connected(step, kernel, bias, 0, _PER_TENSOR_LINEAR_VERSION)
        return builder.binary("MUL", sums, builder.constant(weights.scales), fused=step.fused)

    def _fully_connected(self, step: TfliteStep, kernel: int, bias: int, fused: int, version: int) -> int:
        options = schema.FullyConnectedOptionsT(
            fusedActivationFunction=fused,
            keepNumDims=True,
            asymmetricQuantizeInputs=step.scheme.is_dynamic(step.node.name),
        )
        inputs = [step.x, kernel, bias]
        return step.builder.op("FULLY_CONNECTED", inputs, step.shape, options=options, version=version)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        builder = step.builder
        if step.scheme.is_dynamic(step.node.name):
            product = self._dynamic_product(step)
        elif step.x.planar:  # a convolution keeps ONNX Runtime in its blocked layout
            return Conv().to_onnx(step)
        else:
            product = builder.op("MatMul", step.pixels(), _onnx_float_filters(step, order=(3, 0)))
        return step.result(builder.op("Add", product, builder.constant(_float_bias(step))), planar=False)

    def _dynamic_product(self, step: OnnxStep) -> str:
        builder = step.builder
        weights = step.scheme.weights[step.node.name]
        if step.per_token:
            integers, scale, zero_point = self._quantized_by_token(step)
        else:
            integers, scale, zero_point = builder.operator("DynamicQuantizeLinear", [step.pixels()], 3)
        kernel = builder.constant(weights.integers[:, 0, 0].T)
        sums = builder.op("MatMulInteger", integers, kernel, zero_point, builder.constant(0, np.int8))
        scales = builder.constant(weights.scales)
        if step.per_token:
            return builder.op("Mul", builder.op("DequantizeLinear", sums, scale, axis=1), scales)
        return builder.op("Mul", builder.cast(sums, "float32"), builder.op("Mul", scale, scales))

    def _quantized_by_token(self, step: OnnxStep) -> list[str]:
        """DynamicQuantizeLinear for a GELU's output, whose lowest value is known, with a scale for each token."""
        builder = step.builder
        tokens = positions(step.shape)
        peaks = builder.op("ReduceMax", builder.reshape(step.pixels(), tokens, -1), builder.integers([1]), keepdims=0)
        scale = builder.op("Mul", peaks, builder.constant(1 / (255 - _GELU_ZERO_POINT), np.float32))
        scale = builder.op("Max", scale, builder.constant(-_GELU_LOWEST / _GELU_ZERO_POINT, np.float32))
        zero_points = builder.constant(np.full(tokens, _GELU_ZERO_POINT), np.uint8)
        integers = builder.op("QuantizeLinear", step.pixels(), scale, zero_points, axis=1)
        return [integers, scale, builder.constant(_GELU_ZERO_POINT, np.uint8)]


def _float_bias(step: Step) -> Array:
    rounded = step.scheme.weights.get(step.node.name)
    return rounded.bias if rounded else step.node.bias


def _arranged(weight: Array, order: tuple[int, ...]) -> Array:
    """The axes in `order`. A matrix leaves out the window's, whose size is 1."""
    dropped = [axis for axis in range(4) if axis not in order]
    return weight.transpose(*order, *dropped).reshape([weight.shape[axis] for axis in order])


def _tflite_float_filters(step: TfliteStep, order: tuple[int, ...]) -> int:
    """XNNPACK expands stored weights once, as the file loads."""
    builder = step.builder
    weight = _arranged(step.node.weight, order)
    if rounded := step.scheme.weights.get(step.node.name):
        stored = builder.per_channel_constant(_arranged(rounded.integers, order), rounded.scales, order.index(0))
        return builder.op("DEQUANTIZE", [stored], weight.shape, version=_PER_CHANNEL_DEQUANTIZE_VERSION)
    return _tflite_half(step, weight) if step.scheme.half_weights else builder.constant(weight)


def _tflite_float_bias(step: TfliteStep) -> int:
    """LiteRT.js's XNNPACK refuses float16 filters beside a float32 bias."""
    is_half = step.scheme.half_weights and step.node.name not in step.scheme.weights
    return _tflite_half(step, step.node.bias) if is_half else step.builder.constant(_float_bias(step))


def _tflite_half(step: TfliteStep, values: Array) -> int:
    stored = step.builder.constant(values, np.float16)
    return step.builder.op("DEQUANTIZE", [stored], values.shape, version=_HALF_DEQUANTIZE_VERSION)


def _onnx_float_filters(step: OnnxStep, order: tuple[int, ...]) -> str:
    """ONNX Runtime folds Cast and Mul as the file loads, but would run DequantizeLinear on every call."""
    builder = step.builder
    weight = _arranged(step.node.weight, order)
    if rounded := step.scheme.weights.get(step.node.name):
        integers = builder.cast(builder.constant(_arranged(rounded.integers, order)), "float32")
        return builder.op("Mul", integers, builder.constant(_arranged(rounded.scales[:, None, None, None], order)))
    if step.scheme.half_weights:
        return builder.cast(builder.constant(weight, np.float16), "float32")
    return builder.constant(weight)
