"""Sums, products and normalisations. Of two inputs, the first has the output's shape, and the second broadcasts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from asd_convert.graph.node import Node, Shape
from asd_convert.graph.operators.base import CHANNELWISE, ChannelFlow, Int8, Operator
from asd_convert.graph.operators.steps import OnnxStep, OnnxTensor, TfliteStep
from asd_convert.support.lazy import LazyModule
from asd_runtime.arrays import Array

if TYPE_CHECKING:
    import torch
    from torch.nn import functional
else:
    torch = LazyModule("torch")
    functional = LazyModule("torch.nn.functional")

_RMS_NORM_OPSET = 23  # needs ONNX Runtime 1.24


class Add(Operator):
    name = "add"
    int8 = Int8.STATIC
    fuses_clamp = True
    tokenwise = True

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        if inputs[0][-1] != inputs[1][-1]:
            return super().channel_flow(node, inputs)
        return ChannelFlow(carried=(0, 1), resizable=True)

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return inputs[0] + inputs[1]

    def to_tflite(self, step: TfliteStep) -> int:
        return step.binary("ADD", step.inputs[1])

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        return step.real_result(step.builder.op("Add", step.real(0), step.real(1)))


class Multiply(Operator):
    """Values times a gate, as in squeeze-and-excitation."""

    name = "multiply"
    int8 = Int8.STATIC
    saved_per_value = -9.0  # XNNPACK's 8-bit MUL takes three times as long as its float one
    fuses_clamp = True
    tokenwise = True

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return ChannelFlow(carried=(0,), fixed=(1,))

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return inputs[0] * inputs[1]

    def to_tflite(self, step: TfliteStep) -> int:
        return step.binary("MUL", step.inputs[1])

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        return step.real_result(step.builder.op("Mul", step.real(0), step.real(1)))


class Offset(Operator):
    """Adds `bias`, which broadcasts."""

    name = "offset"
    tokenwise = True

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return ChannelFlow(carried=(0,), fixed=(0,))

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return inputs[0] + torch.from_numpy(node.bias)

    def to_tflite(self, step: TfliteStep) -> int:
        return step.binary("ADD", step.operand(step.node.bias))

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        return step.real_result(step.builder.op("Add", step.real(), step.operand(step.node.bias)))


class Scale(Operator):
    """Multiplies by `weight`, which broadcasts."""

    name = "scale"
    int8 = Int8.STATIC
    fuses_clamp = True
    tokenwise = True

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return CHANNELWISE if node.weight.shape[-1] == 1 else ChannelFlow(carried=(0,), fixed=(0,))

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return inputs[0] * torch.from_numpy(node.weight)

    def to_tflite(self, step: TfliteStep) -> int:
        return step.binary("MUL", step.operand(step.node.weight))

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        return step.real_result(step.builder.op("Mul", step.real(), step.operand(step.node.weight)))


class RmsNorm(Operator):
    """Over the channels, with `epsilon`, and then times `weight`."""

    name = "rms_norm"
    tokenwise = True

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return ChannelFlow(fixed=(0,))

    def rescale(self, node: Node, incoming: Array, outgoing: Array) -> None:
        node.weight = (node.weight * outgoing).astype(np.float32)

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return functional.rms_norm(inputs[0], node.weight.shape, torch.from_numpy(node.weight), node.epsilon)

    def to_tflite(self, step: TfliteStep) -> int:
        return self._tflite_normalised(step, step.x)

    def _tflite_normalised(self, step: TfliteStep, x: int) -> int:
        builder = step.builder
        power = builder.mean(builder.binary("MUL", x, x), [len(step.shape) - 1])
        power = builder.binary("ADD", power, builder.constant([step.node.epsilon], np.float32))
        x = builder.binary("MUL", x, builder.op("RSQRT", [power], builder.shape_of(power)))
        return x if (step.node.weight == 1).all() else builder.binary("MUL", x, builder.constant(step.node.weight))

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        step.builder.require_opset(_RMS_NORM_OPSET)
        return self._onnx_normalised(step, "RMSNormalization")

    def _onnx_normalised(self, step: OnnxStep, name: str) -> OnnxTensor:
        weight = step.builder.constant(step.node.weight)
        return step.result(step.builder.op(name, step.pixels(), weight, epsilon=step.node.epsilon), planar=False)


class LayerNorm(RmsNorm):
    """The same, after subtracting the channels' mean."""

    name = "layer_norm"

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return functional.layer_norm(inputs[0], node.weight.shape, torch.from_numpy(node.weight), eps=node.epsilon)

    def to_tflite(self, step: TfliteStep) -> int:
        mean = step.builder.mean(step.x, [len(step.shape) - 1])
        return self._tflite_normalised(step, step.builder.binary("SUB", step.x, mean))

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        return self._onnx_normalised(step, "LayerNormalization")


class Softmax(Operator):
    """Over the channels."""

    name = "softmax"
    gives_probabilities = True

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return inputs[0].softmax(-1)

    def to_tflite(self, step: TfliteStep) -> int:
        return step.builder.op("SOFTMAX", [step.x], step.shape, options=schema.SoftmaxOptionsT(beta=1.0))

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        return step.result(step.builder.op("Softmax", step.pixels()), planar=False)
