"""How a graph's numbers are stored: what the quantizer decides and the writers follow."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from asd_runtime.arrays import Array


@dataclass(frozen=True)
class Grid:
    """The 256 values of an 8-bit tensor: `step * (code - zero)`, for codes from 0 to 255."""

    step: float
    zero: int

    @classmethod
    def covering(cls, low: float, high: float) -> Grid:
        low, high = min(low, 0.0), max(high, 0.0)
        step = float(np.float32(max(high - low, 1e-20) / 255))
        return cls(step, round(-low / step))

    def encode(self, values: Array) -> Array:
        return np.clip(np.rint(values / self.step) + self.zero, 0, 255).astype(np.uint8)


@dataclass(frozen=True)
class Int8Weights:
    """Signed codes with one step per output channel, and the bias that suits them."""

    codes: Array
    steps: Array
    bias: Array

    def values(self) -> Array:
        return self.codes * self.steps[:, None, None, None]

    def integer_bias(self, incoming: Grid) -> Array:
        return np.rint(self.bias / (self.steps.astype(np.float64) * incoming.step)).astype(np.int32)


@dataclass(frozen=True)
class ScoreGrids:
    """For an attention whose scores are computed in INT8."""

    operands: Grid  # queries and keys
    scores: Grid


@dataclass(frozen=True)
class Scheme:
    """Nodes in `static` read and write 8-bit tensors. Other nodes in `weights` quantize their input on the fly."""

    static: frozenset[str] = frozenset()
    grids: dict[str, Grid] = field(default_factory=dict)
    weights: dict[str, Int8Weights] = field(default_factory=dict)
    attention: dict[str, ScoreGrids] = field(default_factory=dict)
    half_weights: bool = False
