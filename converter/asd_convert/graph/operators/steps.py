"""What an operator is given when a writer asks it to emit one node."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from asd_convert.graph.builders.tflite import TfliteBuilder
from asd_convert.graph.node import Node, Shape
from asd_convert.graph.operators.clamps import find_clamp
from asd_convert.graph.scheme import Quantization, Scheme
from asd_runtime.arrays import Array

if TYPE_CHECKING:
    from asd_convert.graph.builders.onnx import OnnxBuilder

TO_PLANES = (0, 3, 1, 2)
_TO_PIXELS = (0, 2, 3, 1)


@dataclass(frozen=True)
class Step:
    node: Node
    shape: Shape  # of the output
    quantization: Quantization | None  # of the output, if the node is static INT8; its inputs are then 8-bit too
    scheme: Scheme


@dataclass(frozen=True)
class TfliteStep(Step):
    """The operator applies the node's clamp itself, since TFLite fuses that."""

    builder: TfliteBuilder
    inputs: list[int]
    any_size: bool
    input_is_rectified: bool  # never negative
    per_channel_dynamic: bool  # whether the engine computes dynamic layers with per-channel weights correctly

    @property
    def x(self) -> int:
        return self.inputs[0]

    @property
    def fused(self) -> int:
        return find_clamp(self.node.activation).tflite_code

    def operand(self, values: Array) -> int:
        """A constant to add or multiply by, in the node's own precision."""
        if self.quantization is None:
            return self.builder.constant(values, np.float32)
        return self.builder.quantized_constant(values, _of_constant(values, self.quantization))

    def binary(self, name: str, other: int) -> int:
        return self.builder.binary(name, self.x, other, self.quantization, self.fused)


@dataclass(frozen=True)
class OnnxTensor:
    """ONNX's convolutions want NCHW, so a map stays planar until something needs its channels last."""

    name: str
    shape: Shape  # with the channels last, whatever the layout
    planar: bool = False
    quantization: Quantization | None = None

    def laid_out(self, builder: OnnxBuilder, *, planar: bool) -> str:
        if planar == self.planar:
            return self.name
        return builder.op("Transpose", self.name, perm=TO_PLANES if planar else _TO_PIXELS)

    def in_float(self, builder: OnnxBuilder) -> OnnxTensor:
        if self.quantization is None:
            return self
        return replace(self, name=builder.dequantize(self.name, self.quantization), quantization=None)


@dataclass(frozen=True)
class OnnxStep(Step):
    """The writer applies the node's clamp afterwards."""

    builder: OnnxBuilder
    inputs: list[OnnxTensor]
    between_8_bits: bool  # a float node whose input was 8-bit, and whose output will be
    per_token: bool  # a dynamic layer that gives each token its own scale

    @property
    def x(self) -> OnnxTensor:
        return self.inputs[0]

    def planes(self, index: int = 0) -> str:
        return self.inputs[index].laid_out(self.builder, planar=True)

    def pixels(self, index: int = 0) -> str:
        return self.inputs[index].laid_out(self.builder, planar=False)

    def result(self, name: str, *, planar: bool) -> OnnxTensor:
        return OnnxTensor(name, self.shape, planar, self.quantization)

    def real(self, index: int = 0) -> str:
        """An input in float, in the first one's layout. ONNX Runtime fuses dequantize, operator and quantize."""
        tensor = self.inputs[index]
        name = tensor.laid_out(self.builder, planar=self.x.planar)
        return self.builder.dequantize(name, tensor.quantization) if tensor.quantization else name

    def real_result(self, name: str) -> OnnxTensor:
        """The result of an operator on `real` inputs."""
        name = self.builder.quantize(name, self.quantization) if self.quantization else name
        return self.result(name, planar=self.x.planar)

    def operand(self, values: Array) -> str:
        """A constant to add or multiply by, in the node's own precision and the first input's layout."""
        if self.x.planar:
            values = np.array(values, ndmin=4).transpose(TO_PLANES)
        if self.quantization is None:
            return self.builder.constant(values, np.float32)
        own = _of_constant(values, self.quantization)
        return self.builder.dequantize(self.builder.constant(own.quantize(values)), own)


def _of_constant(values: Array, neighbour: Quantization) -> Quantization:
    """Zeros take their neighbour's scale, because engines limit the ratio of two operands' scales."""
    return Quantization.covering(values.min(), values.max()) if values.any() else neighbour
