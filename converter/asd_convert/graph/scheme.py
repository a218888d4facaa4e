"""How a graph's numbers are stored: what the quantizer decides and the writers follow."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from asd_runtime.arrays import Array

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Quantization:
    """The values of an 8-bit tensor: `scale * (integer - zero_point)`, for integers from 0 to 255."""

    scale: float
    zero_point: int

    @classmethod
    def covering(cls, low: float, high: float) -> Quantization:
        low = min(float(low), 0.0)
        high = max(float(high), 0.0)
        scale = float(np.float32(max(high - low, 1e-20) / 255))
        return cls(scale, round(-low / scale))

    def quantize(self, values: Array) -> Array:
        return np.clip(np.rint(values / self.scale) + self.zero_point, 0, 255).astype(np.uint8)

    def rounded(self, values: Tensor) -> Tensor:
        """What quantizing and then dequantizing leaves of a torch tensor."""
        integers = (values / self.scale).round_()
        return integers.clamp_(-self.zero_point, 255 - self.zero_point).mul_(self.scale)


@dataclass(frozen=True)
class Int8Weights:
    """Symmetric weights with one scale per output channel, and the bias that suits them."""

    integers: Array
    scales: Array
    bias: Array

    @classmethod
    def of_affine(cls, gain: Array, shift: Array) -> Int8Weights:
        """The exact 1 x 1 depthwise filter that multiplies each channel by a positive gain and adds a shift."""
        return cls(np.full((len(gain), 1, 1, 1), 127, np.int8), (gain / 127).astype(np.float32), shift)

    def dequantized(self) -> Array:
        return self.integers * self.scales[:, None, None, None]

    def integer_bias(self, incoming: Quantization) -> Array:
        return np.rint(self.bias / (self.scales.astype(np.float64) * incoming.scale)).astype(np.int32)


@dataclass(frozen=True)
class ScoreQuantization:
    """For an attention whose scores are computed in INT8."""

    operands: Quantization  # queries and keys
    scores: Quantization


@dataclass(frozen=True)
class Scheme:
    """The default is float32 throughout.

    Attributes:
        static: Nodes that read and write 8-bit tensors.
        tensors: The quantization of each such tensor.
        weights: INT8 weights, by node. Unless the node is static or weight-only, it quantizes its input at run time.
        weight_only: Nodes whose INT8 weights become float as the file loads.
        attention: Attention nodes whose scores are INT8.
        half_weights: Store the remaining filters as float16.
    """

    static: frozenset[str] = frozenset()
    tensors: dict[str, Quantization] = field(default_factory=dict)
    weights: dict[str, Int8Weights] = field(default_factory=dict)
    weight_only: frozenset[str] = frozenset()
    attention: dict[str, ScoreQuantization] = field(default_factory=dict)
    half_weights: bool = False

    def is_dynamic(self, name: str) -> bool:
        return name in self.weights and name not in self.static and name not in self.weight_only
