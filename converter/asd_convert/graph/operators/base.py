"""What every operator has to say about itself."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from asd_convert.graph.node import Node, Shape
from asd_convert.graph.operators.steps import OnnxStep, OnnxTensor, TfliteStep
from asd_convert.graph.scheme import Quantization
from asd_runtime.arrays import Array

if TYPE_CHECKING:
    from torch import Tensor


class Int8(enum.Enum):
    """How an operator runs in INT8."""

    NEVER = enum.auto()
    STATIC = enum.auto()  # 8-bit tensors in and out, with calibrated scales
    COPYING = enum.auto()  # the same, but it makes no new values, so its tensors share one scale
    DYNAMIC = enum.auto()  # INT8 weights; float tensors, quantized at run time
    SCORES = enum.auto()  # float tensors, with an INT8 product inside

    @property
    def is_static(self) -> bool:
        return self in (Int8.STATIC, Int8.COPYING)


@dataclass(frozen=True)
class ChannelFlow:
    """What becomes of a channel that is multiplied by a positive gain, dropped or added.

    Attributes:
        carried: The inputs whose channels, with their gains, are the output's. With none, the output's are new.
        fixed: The inputs that must arrive as they are.
        output_fixed: Whether the output must stay as it is.
        resizable: Whether the channels that it touches may be dropped or added to.
    """

    carried: tuple[int, ...] = ()
    fixed: tuple[int, ...] = ()
    output_fixed: bool = False
    resizable: bool = False


CHANNELWISE = ChannelFlow(carried=(0,), resizable=True)


class Operator(ABC):
    """The defaults suit a float operator that keeps its input's shape, and that no rewrite may touch."""

    name: str
    int8 = Int8.NEVER
    has_filters = False  # `weight` is [out, height, width, in], and `bias` is [out]
    fuses_clamp = False  # its nodes may have an `activation`
    tokenwise = False  # each token's output depends on that token alone
    any_size = True  # the emitted form holds no height or width
    gives_probabilities = False
    fixed_quantization: Quantization | None = None  # of its 8-bit output, where an engine dictates that
    # The planner's cost model: time that INT8 saves, in float multiply-adds of a dense layer.
    saved_per_multiply_add = 0.0
    saved_per_value = 4.0  # a quarter of the memory traffic

    def shape(self, node: Node, inputs: list[Shape]) -> Shape:
        return inputs[0]

    def multiply_adds(self, node: Node, inputs: list[Shape]) -> int:
        return 0

    def int8_multiply_adds(self, node: Node, inputs: list[Shape]) -> int:
        """Those that run in INT8 when the node does."""
        return self.multiply_adds(node, inputs)

    def channel_flow(self, node: Node, inputs: list[Shape]) -> ChannelFlow:
        return ChannelFlow(fixed=tuple(range(len(inputs))), output_fixed=True)

    def carry_channels(self, node: Node, carried: list[Array], channels: int) -> Array:
        """Given a value for each channel of the carried inputs (the last axis), the output's `channels` values."""
        return np.tile(carried[0], channels // carried[0].shape[-1])

    def rescale(self, node: Node, incoming: Array, outgoing: Array) -> None:  # noqa: B027
        """Adapt the node's weights to gains on the channels of its first input and of its output."""

    @abstractmethod
    def compute(self, node: Node, inputs: list[Tensor]) -> Tensor:
        """The reference, in torch, for a batch, before the node's clamp."""

    def compute_in_int8(self, node: Node, inputs: list[Tensor]) -> Tensor | None:
        """The same with the rounding of any 8-bit tensors inside its static form, or None if it has none."""
        return None

    @abstractmethod
    def to_tflite(self, step: TfliteStep) -> int:
        """Emit built-in operators, if possible ones that XNNPACK takes over."""

    @abstractmethod
    def to_onnx(self, step: OnnxStep) -> OnnxTensor:
        """Emit standard operators, if possible in patterns that ONNX Runtime fuses."""
