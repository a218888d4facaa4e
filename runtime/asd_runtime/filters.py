"""Filters between the crop and the backbones. Pixels stay in units of 0 to 255, unclipped."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asd_runtime.arrays import Array

FilterName = Literal["log", "median", "gabor"]
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BAND = 16  # rows filtered by one matrix product


@dataclass(frozen=True)
class Log:
    """`gain * ln(1 + x / 255)` in place of `x / 255`."""

    gain: float = 2.0

    def __post_init__(self) -> None:
        if not 0 < self.gain <= 100:
            raise ValueError("gain must be above 0 and at most 100")

    def __call__(self, pixels: Array) -> Array:
        if pixels.dtype == np.uint8:
            return self(np.arange(256, dtype=np.float32)).take(pixels, mode="wrap")
        return np.log1p(pixels / np.float32(255)) * np.float32(255 * self.gain)


@dataclass(frozen=True)
class Median:
    """The median of each 3 x 3 window, with the edge repeated."""

    def __call__(self, pixels: Array) -> Array:
        padded = np.pad(pixels, ((1, 1), (1, 1), (0, 0)), mode="edge")
        above = padded[:-2]
        level = padded[1:-1]
        below = padded[2:]
        # Sort each column of three; the median of nine is then the median of three candidates.
        smaller = np.minimum(above, level)
        larger = np.maximum(above, level)
        lows = np.minimum(smaller, below)
        highs = np.maximum(larger, below)
        middles = np.maximum(smaller, np.minimum(larger, below))
        return _median_of_three(
            functools.reduce(np.maximum, _neighbours(lows)),
            _median_of_three(*_neighbours(middles)),
            functools.reduce(np.minimum, _neighbours(highs)),
        )


def _neighbours(values: Array) -> tuple[Array, Array, Array]:
    return values[:, :-2], values[:, 1:-1], values[:, 2:]


def _median_of_three(a: Array, b: Array, c: Array) -> Array:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


@dataclass(frozen=True)
class Gabor:
    """Adds `gain` times the mean magnitude of a Gabor bank, taken on luma, to each channel.

    A kernel is a round Gaussian of unit sum times a complex wave. The border is mirrored.
    """

    orientations: int = 4
    frequencies: list[float] = field(default_factory=lambda: [0.125, 0.25])  # cycles per pixel
    sigma: float = 4.0
    radius: int = 10
    gain: float = 1.0

    def __post_init__(self) -> None:
        if not (
            1 <= self.orientations <= 16
            and 1 <= self.radius <= 32
            and 0.1 <= self.sigma <= 32
            and abs(self.gain) <= 100
        ):
            raise ValueError("orientations must be 1 to 16, radius 1 to 32, sigma 0.1 to 32, and gain -100 to 100")
        if not (1 <= len(self.frequencies) <= 8 and all(0 < value <= 0.5 for value in self.frequencies)):
            raise ValueError("frequencies must be one to eight numbers above 0 and at most 0.5")

    def __call__(self, pixels: Array) -> Array:
        result = pixels.astype(np.float32)
        height, width, _ = result.shape
        luma = (result.reshape(-1, 3) @ LUMA).reshape(height, width)
        luma = np.pad(luma, [(self.radius, self.radius + -side % _BAND) for side in luma.shape], mode="reflect")
        strips = sliding_window_view(luma, _BAND + 2 * self.radius, axis=0)[::_BAND].transpose(0, 2, 1)
        total = np.zeros((luma.shape[1] - 2 * self.radius, luma.shape[0] - 2 * self.radius), np.float32)
        for down, across, mirrored in self._passes:
            # The kernel is separable: filter down the columns, turn the picture, and filter again.
            turned = [np.matmul(band, strips).reshape(-1, luma.shape[1]).T for band in down]
            windows = [
                sliding_window_view(part, _BAND + 2 * self.radius, axis=0)[::_BAND].transpose(0, 2, 1)
                for part in turned
            ]
            parts = [np.matmul(band, window).reshape(total.shape) for window in windows for band in across]
            if len(parts) == 2:
                total += _magnitude(*parts)
                continue
            cos_cos, cos_sin, sin_cos, sin_sin = parts
            if mirrored:
                total += _magnitude(cos_cos + sin_sin, cos_sin - sin_cos)
            total += _magnitude(np.subtract(cos_cos, sin_sin, out=cos_cos), np.add(cos_sin, sin_cos, out=cos_sin))
        texture = total.T[:height, :width] * np.float32(self.gain / (self.orientations * len(self.frequencies)))
        for channel in range(3):
            result[..., channel] += texture
        return result

    @functools.cached_property
    def _passes(self) -> list[tuple[list[Array], list[Array], bool]]:
        """Banded matrices for each angle up to 90 degrees. Its mirror image reuses the same four products."""
        offsets = np.arange(-self.radius, self.radius + 1)
        envelope = np.exp(-(offsets**2) / (2 * self.sigma**2))

        def bands(frequency: float) -> list[Array]:
            wave = envelope / envelope.sum() * np.exp(2j * np.pi * frequency * offsets)
            parts = [wave.real, wave.imag] if abs(frequency) > 1e-12 else [wave.real]
            return [
                np.array([np.pad(part, (row, _BAND - 1 - row)) for row in range(_BAND)], np.float32) for part in parts
            ]

        angles = [
            (np.pi * step / self.orientations, 0 < 2 * step < self.orientations)
            for step in range(self.orientations // 2 + 1)
        ]
        return [
            (bands(frequency * np.sin(angle)), bands(frequency * np.cos(angle)), mirrored)
            for frequency in self.frequencies
            for angle, mirrored in angles
        ]


def _magnitude(real: Array, imaginary: Array) -> Array:
    """Overwrites both arguments."""
    real *= real
    imaginary *= imaginary
    real += imaginary
    return np.sqrt(real, out=real)


@dataclass(frozen=True)
class Filters:
    """The filters to apply, in order, and the settings of each kind."""

    chain: list[FilterName] = field(default_factory=list)
    log: Log = field(default_factory=Log)
    median: Median = field(default_factory=Median)
    gabor: Gabor = field(default_factory=Gabor)

    def __post_init__(self) -> None:
        if len(self.chain) > 8:
            raise ValueError("chain holds at most 8 filters")

    def __call__(self, pixels: Array) -> Array:
        for name in self.chain:
            pixels = getattr(self, name)(pixels)
        return pixels

    def stack(self, crops: Sequence[Array]) -> Array:
        return np.stack([self(crop) for crop in crops])
