"""The activations that are operators of their own. A new one is one entry of `CURVES`, which the readers consult too.

ReLU commutes with a gain on each channel, and cross-layer equalization rests on that. SiLU and hard-swish do not, but
both are `x * gate(x)`. Written as `x * gate(x * weight)` they let a gain through, since `weight` can undo it for the
gate alone. And a gate is flat outside a short range, so 8 bits serve it whatever the range of `x`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from asd_convert.graph.node import Node, Shape
from asd_convert.graph.operators.base import CHANNELWISE, ChannelFlow, Int8, Operator
from asd_convert.graph.operators.filters import Depthwise
from asd_convert.graph.operators.steps import OnnxStep, OnnxTensor, TfliteStep
from asd_convert.graph.scheme import Int8Weights, Quantization, Scheme
from asd_convert.support.lazy import LazyModule
from asd_runtime.arrays import Array

if TYPE_CHECKING:
    import torch
    from torch.nn import functional
else:
    torch = LazyModule("torch")
    functional = LazyModule("torch.nn.functional")


class Clamped(Operator):
    """Only the node's clamp, where no operator before can fuse it."""

    name = "activation"
    int8 = Int8.STATIC
    fuses_clamp = True
    tokenwise = True

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return CHANNELWISE

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return inputs[0]

    def to_tflite(self, step: TfliteStep) -> int:
        # XNNPACK takes an 8-bit ADD with a fused ReLU, but not an 8-bit RELU.
        return step.binary("ADD", step.operand(np.zeros(1, np.float32)))

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        if step.quantization is None:
            return step.x
        return step.real_result(step.builder.op("Add", step.real(), step.operand(np.zeros(1))))


class Prelu(Operator):
    """`weight` holds each channel's slope below zero."""

    name = "prelu"

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return ChannelFlow(carried=(0,))

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        x = inputs[0]
        return torch.where(x > 0, x, x * torch.from_numpy(node.weight))

    def to_tflite(self, step: TfliteStep) -> int:
        return step.builder.op("PRELU", [step.x, step.operand(step.node.weight.reshape(1, 1, -1))], step.shape)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        return step.real_result(step.builder.op("PRelu", step.real(), step.operand(step.node.weight)))


@dataclass
class Curve(Operator):
    """A function of each value. As it stands, it runs in float, as one operator of either engine.

    Attributes:
        name: As in `keras.activations`.
        torch_name: As in `torch.nn.functional`.
        tflite_name: The built-in operator, or "" if there is none.
        onnx_name: Likewise.
        varies_within: Outside this range of inputs, the output is flat as far as 8 bits can tell.
        lowest: Its least output.
    """

    name: str
    torch_name: str
    tflite_name: str
    onnx_name: str
    varies_within: tuple[float, float] = (-math.inf, math.inf)
    lowest: float = -math.inf
    tokenwise = True

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return getattr(functional, self.torch_name)(inputs[0])

    def to_tflite(self, step: TfliteStep) -> int:
        return step.builder.op(self.tflite_name, [step.x], step.shape, step.quantization)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        return step.real_result(step.builder.op(self.onnx_name, step.real()))


@dataclass
class Gelu(Curve):
    approximate: str = "none"

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return functional.gelu(inputs[0], approximate=self.approximate)

    def to_tflite(self, step: TfliteStep) -> int:
        options = schema.GeluOptionsT(approximate=self.approximate == "tanh")
        return step.builder.op(self.tflite_name, [step.x], step.shape, options=options)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        # The tanh form is faster, and far closer than INT8 can tell.
        approximate = "tanh" if step.scheme.weights else self.approximate
        return step.real_result(step.builder.op(self.onnx_name, step.real(), approximate=approximate))


class Gate(Curve):
    """A curve from 0 to 1. If the node has a `weight`, each channel is first multiplied by it."""

    int8 = Int8.STATIC
    gives_probabilities = True
    fixed_quantization: Quantization
    weighting_per_value = 0.0  # the time that a weight adds in INT8

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        x = inputs[0] * torch.from_numpy(node.weight) if node.weight.size else inputs[0]
        return super().compute(node, [x])


class Sigmoid(Gate):
    fixed_quantization = Quantization(1 / 256, 0)
    weighting_per_value = 6.0
    saved_per_value = -6.0  # with a weight, which SiLU nearly always needs, 8 bits take two slow products

    def compute_in_int8(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor | None:
        if not node.weight.size:
            return None
        return Quantization.covering(*self.varies_within).rounded(inputs[0] * torch.from_numpy(node.weight)).sigmoid()

    def _argument(self, quantization: Quantization | None) -> Quantization | None:
        return Quantization.covering(*self.varies_within) if quantization else None

    def to_tflite(self, step: TfliteStep) -> int:
        if step.node.weight.size:
            weighting = replace(step, quantization=self._argument(step.quantization))
            step = replace(step, inputs=[weighting.binary("MUL", step.operand(step.node.weight))])
        return super().to_tflite(step)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        if step.node.weight.size:
            weighting = replace(step, quantization=self._argument(step.quantization))
            product = step.builder.op("Mul", step.real(), step.operand(step.node.weight))
            step = replace(step, inputs=[weighting.real_result(product)])
        return super().to_onnx(step)


class HardSigmoid(Gate):
    """`x / 6 + 1 / 2`, clipped. In INT8 that is a depthwise filter, which the ends of its output's range clip."""

    fixed_quantization = Quantization.covering(0, 1)
    saved_per_value = -16.0  # the filter is slower than the float form

    def _as_filter(self, node: Node, channels: int) -> tuple[Node, Scheme]:
        gain = node.weight if node.weight.size else np.ones(channels)
        weights = Int8Weights.of_affine(gain / 6, np.full(channels, 0.5))
        return Node(Depthwise.name, node.name, node.inputs, weights.dequantized()), Scheme(weights={node.name: weights})

    def to_tflite(self, step: TfliteStep) -> int:
        if step.quantization:
            node, scheme = self._as_filter(step.node, step.shape[-1])
            return Depthwise().to_tflite(replace(step, node=node, scheme=scheme))
        x = step.binary("MUL", step.operand(step.node.weight)) if step.node.weight.size else step.x
        raised = step.builder.binary("ADD", x, step.operand(np.array([3])), fused=schema.ActivationFunctionType.RELU6)
        return step.builder.binary("MUL", raised, step.operand(np.array([1 / 6])))

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        if step.quantization:
            node, scheme = self._as_filter(step.node, step.shape[-1])
            return Depthwise().to_onnx(replace(step, node=node, scheme=scheme))
        x = (
            step.builder.op("Mul", step.real(), step.operand(step.node.weight))
            if step.node.weight.size
            else step.real()
        )
        return step.real_result(step.builder.op(self.onnx_name, x, alpha=1 / 6))


@dataclass(kw_only=True)
class SelfGated(Curve):
    """`x * gate(x)`, or `x * gate(x * weight)` if the node has a weight."""

    gate: Gate
    int8 = Int8.STATIC

    def __post_init__(self) -> None:
        self.saved_per_value = self.gate.saved_per_value

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return ChannelFlow(carried=(0,))

    def rescale(self, node: Node, incoming: Array, outgoing: Array) -> None:
        if (incoming != 1).any():
            weight = node.weight if node.weight.size else 1
            node.weight = (weight / incoming).astype(np.float32)

    def compute(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        return inputs[0] * self.gate.compute(node, inputs) if node.weight.size else super().compute(node, inputs)

    def compute_in_int8(self, node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        gate = self.gate.compute_in_int8(node, inputs)
        gate = self.gate.compute(node, inputs) if gate is None else gate
        return inputs[0] * self.gate.fixed_quantization.rounded(gate)

    def _gate_quantization(self, quantization: Quantization | None) -> Quantization | None:
        return self.gate.fixed_quantization if quantization else None

    def to_tflite(self, step: TfliteStep) -> int:
        if self.tflite_name and not step.quantization and not step.node.weight.size:
            return super().to_tflite(step)
        gate = self.gate.to_tflite(replace(step, quantization=self._gate_quantization(step.quantization)))
        return step.binary("MUL", gate)

    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        gate = self.gate.to_onnx(replace(step, quantization=self._gate_quantization(step.quantization)))
        product = replace(step, inputs=[step.x, gate])
        return product.real_result(step.builder.op("Mul", product.real(0), product.real(1)))


_SIGMOID = Sigmoid("sigmoid", "sigmoid", "LOGISTIC", "Sigmoid", varies_within=(-6.4, 5.6), lowest=0)
_HARD_SIGMOID = HardSigmoid("hard_sigmoid", "hardsigmoid", "", "HardSigmoid", varies_within=(-3, 3), lowest=0)

CURVES: dict[str, Curve] = {
    curve.name: curve
    for curve in (
        _SIGMOID,
        _HARD_SIGMOID,
        SelfGated("silu", "silu", "", "", varies_within=(-6.6, math.inf), lowest=-0.279, gate=_SIGMOID),
        SelfGated(
            "hard_silu", "hardswish", "HARD_SWISH", "", varies_within=(-3, math.inf), lowest=-0.375, gate=_HARD_SIGMOID
        ),
        Gelu("gelu", "gelu", "GELU", "Gelu"),
        Gelu("gelu_tanh", "", "GELU", "Gelu", approximate="tanh"),
        Curve("tanh", "tanh", "TANH", "Tanh"),
        Curve("elu", "elu", "ELU", "Elu"),
    )
}
