"""Lay one picture on another, and judge whether it is a copy.

Gauss-Newton steps (Lucas-Kanade), from blurred to sharp, find the crop and the tone curve between two looks. What
then remains of a copy is noise, spread over the whole picture. Another head on the same scene leaves one patch that
stands out, however small it is, so the verdict weighs the worst patch against the usual one.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter

from asd_convert.data.looks import detail_correlation, draw, is_first_kind
from asd_runtime.arrays import Array


@dataclass(frozen=True)
class _Level:
    """How sharply two pictures are compared. Differences are in standard deviations of a picture's brightness."""

    margin: float  # left out on each side, so that the blur does not reach the rim that a crop lacks
    cutoff: int  # see `draw`
    steps: int
    least_allowed: float = 0  # in a patch, even without noise
    most_allowed: float = 0


_BLURRED = _Level(margin=0.11, cutoff=9, steps=3)
_SHARP = _Level(margin=0.09, cutoff=26, steps=2, least_allowed=0.013, most_allowed=0.14)
_SHARP_FOR_FIRST_KIND = _Level(margin=0.14, cutoff=14, steps=2, least_allowed=0.007, most_allowed=0.08)
_MOST_SHIFT = 0.06  # of an edge. Both pictures move, so they may differ by twice this.
_PATCH = (1, 3, 3)
_MOST_BLURRED_DIFFERENCE = 0.16
_NOISE_FACTOR = 3
_USUAL_PEAK = 3.5
_PEAK_FACTOR = 0.025  # a plain ground shows no noise, though what stands on it has some
_MOST_SCENE_NOISE = 0.05
# Clipped highlights follow no tone curve once they are blurred, but the fine detail around them stays.
_LEAST_RELIT_CORRELATION = 0.95
_SURE_RELIT_CORRELATION = 0.985
_RELIT_TONE_FACTOR = 10
_RELIT_NOISE_FACTOR = 10


@dataclass(frozen=True)
class Alignment:
    """One row for each pair of pictures."""

    mismatch: Array  # the worst patch's difference over what a copy may show: at most 1 for a copy
    same_scene: Array  # whether most of the picture agrees
    relit: Array  # whether they differ as an uncropped, brightened copy would
    shifts: Array  # [pairs, 4]: what to add to edges in the second picture, to find them in the first


@dataclass(frozen=True)
class _Fit:
    shifts: Array  # half of them, for each picture
    view: Array  # the mean of both
    residual: Array
    tone: Array  # the size of the tone curve's correction

    def patches(self) -> tuple[Array, Array]:
        """The difference in the worst patch, and in a usual one."""
        patches = np.sqrt(uniform_filter(self.residual**2, _PATCH).clip(0))
        return patches.max((1, 2)), np.percentile(patches, 75, axis=(1, 2))

    def peak(self) -> Array:
        """How far the most extreme pixel lies from the mean: large only for something small on a plain ground."""
        return abs(self.view).max((1, 2))


def align(first: Array, second: Array) -> Alignment:
    """Compare two arrays of spectra, pair by pair."""
    count = len(first)
    unmoved = np.zeros((count, 4), np.float32)
    blurred = _fit(first, second, unmoved, _BLURRED)
    alike = blurred.residual.std((1, 2)) < _MOST_BLURRED_DIFFERENCE
    correlation = detail_correlation(first, second)
    first_kind = is_first_kind(first) | is_first_kind(second)
    found = Alignment(
        mismatch=np.full(count, np.inf),
        same_scene=np.zeros(count, bool),
        relit=np.zeros(count, bool),
        shifts=2 * blurred.shifts,
    )
    for level, of_level in ((_SHARP, ~first_kind), (_SHARP_FOR_FIRST_KIND, first_kind)):
        if (rows := of_level & alike).any():
            sharp = _fit(first[rows], second[rows], blurred.shifts[rows], level)
            worst, noise = sharp.patches()
            allowed = level.least_allowed + _NOISE_FACTOR * noise + _PEAK_FACTOR * (sharp.peak() - _USUAL_PEAK).clip(0)
            found.mismatch[rows] = worst / np.minimum(allowed, level.most_allowed)
            found.same_scene[rows] = noise < _MOST_SCENE_NOISE
            found.shifts[rows] = 2 * sharp.shifts
        if (rows := of_level & (correlation > _LEAST_RELIT_CORRELATION) & (found.mismatch > 1)).any():
            in_place = _step(first[rows], second[rows], unmoved[rows], level)
            worst, noise = in_place.patches()
            is_spread = (worst < _RELIT_NOISE_FACTOR * noise) | (correlation[rows] > _SURE_RELIT_CORRELATION)
            found.relit[rows] = is_spread & (worst < _RELIT_TONE_FACTOR * in_place.tone)
    return found


def window(margin: float) -> Array:
    """The edges of a view that leaves out `margin` on each side."""
    return np.array([[margin, margin, 1 - margin, 1 - margin]], np.float32)


def _fit(first: Array, second: Array, shifts: Array, level: _Level) -> _Fit:
    for _ in range(level.steps):
        fit = _step(first, second, shifts, level)
        shifts = fit.shifts
    return fit


def _step(first: Array, second: Array, shifts: Array, level: _Level) -> _Fit:
    pixels = level.cutoff + 4
    one = draw(first, window(level.margin) + shifts, pixels, level.cutoff)
    other = draw(second, window(level.margin) - shifts, pixels, level.cutoff)
    view = (one + other) / 2
    spacing = (1 - 2 * level.margin) / (pixels - 1)
    down, across = np.gradient(view, spacing, axis=(1, 2))
    ramp = np.linspace(0, 1, pixels, dtype=np.float32)
    moves = [across * (1 - ramp), down * (1 - ramp[:, None]), across * ramp, down * ramp[:, None]]
    tones = [np.ones_like(view), view, view * view, view * view * view]
    jacobian = np.stack(moves + tones, 1).reshape(len(view), 8, -1)
    difference = (other - one).reshape(len(view), 1, -1)
    damped = jacobian @ jacobian.transpose(0, 2, 1) + np.eye(8, dtype=np.float32)
    solution = np.linalg.solve(damped, jacobian @ difference.transpose(0, 2, 1)).transpose(0, 2, 1)
    residual = difference - solution @ jacobian
    return _Fit(
        shifts=(shifts + solution[:, 0, :4] / 2).clip(-_MOST_SHIFT, _MOST_SHIFT),
        view=view,
        residual=residual.reshape(view.shape),
        tone=(solution[:, :, 4:] @ jacobian[:, 4:]).std((1, 2)),
    )
