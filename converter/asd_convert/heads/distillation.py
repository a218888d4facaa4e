"""Rebuild a kernel machine on synthetic vectors, in place of the training rows that it was solved on.

Draws from the rows' own distribution will not do: with fewer rows than features, they span exactly the rows. So only
the few directions along which the machine's output changes most are kept (its active subspace: Constantine, 2015).
Each is a sum over all rows, like a linear classifier's weights, and their number grows with the number of photos.

A synthetic vector is a seeded random anchor, alone or with a short step along such a direction. The kernel's first and
second differences around the anchors then carry the machine's slope and curvature. Least squares on Gaussian samples
finds the coefficients, so no training row is fitted to either.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # its subpackages load on first use

from asd_convert.heads.base import blocks
from asd_runtime.arrays import Array
from asd_runtime.heads.base import square_norms, unit_length

# From dot products, and the sums of both sides' squared lengths.
Kernel = Callable[[Array, Array], Array]

_PHOTOS_PER_DIRECTION = 40
_FEWEST_DIRECTIONS = 2
_MOST_DIRECTIONS = 64
_ROWS_PER_DIRECTION = 8  # or the directions would span a machine that keeps few rows
_MIXTURE_VALUES = 2**15  # narrow inputs can afford more steps along several directions at once
_FEWEST_MIXTURES = 24
_MOST_MIXTURES = 256
# How far a step moves a dot product, as a share of how far its anchor does. Directions fit few photos more closely.
_SLOPE_STEP = 0.2
_CURVE_STEP_BY_PHOTOS = ((200, 1000), (0.2, 0.5))
_SAMPLES = 4096
_SAMPLE_SIZES = (0.6, 1.4)  # support vectors lie near the boundary, and photos also far from it
_GRADIENT_SAMPLES = 768
_SAMPLED_ROWS = 2000
_ROUNDING = 5e-5  # kernel values are taken to be this unsure, which keeps the solution safe in float32
_OFF_CENTRE = 0.3  # above this share of the rows' squared length, their mean joins the anchors


@dataclass(frozen=True)
class Expansion:
    """`kernel(x, vectors) @ coefficients`, where a feature of x counts `feature_counts` times."""

    kernel: Kernel
    vectors: Array  # [vectors, width]
    coefficients: Array  # [vectors, members, outputs]
    feature_counts: Array | float = 1.0

    def __call__(self, points: Array) -> Array:
        """[points, members, outputs]"""
        values = (self.kernel_values(points[block]) for block in blocks(len(points)))
        return np.concatenate([np.tensordot(part, self.coefficients, 1) for part in values])

    def kernel_values(self, points: Array) -> Array:
        return self.kernel(*self._dots_and_squares(points))

    def gradients(self, points: Array, outputs: Array) -> Array:
        """For each point, the gradient of the members' mean of one output, through the dot products alone."""
        dots, squares = self._dots_and_squares(points)
        step = 1e-4 * squares.mean() + 1e-30
        slopes = (self.kernel(dots + step, squares) - self.kernel(dots - step, squares)) / (2 * step)
        weights = slopes * self.coefficients.mean(1).T[outputs]
        return weights.astype(self.vectors.dtype) @ self.vectors * self.feature_counts

    def _dots_and_squares(self, points: Array) -> tuple[Array, Array]:
        weighted = points * self.feature_counts
        dots = weighted.astype(self.vectors.dtype) @ self.vectors.T
        own = np.einsum("ij,ij->i", self.vectors * self.feature_counts, self.vectors)
        return dots.astype(np.float64), (weighted * points).sum(1, keepdims=True, dtype=np.float64) + own


def distil(
    teacher: list[Expansion], kernel: Kernel, photos: int, *, classes: int, unit: bool = False, bias: bool = True
) -> tuple[Expansion, Array]:
    """An expansion over synthetic vectors, and a bias, whose sum imitates the sum of the `teacher`'s terms.

    Args:
        teacher: terms over the same vectors, which are training rows.
        kernel: the new expansion's.
        photos: how many distinct photos the machine was fitted on.
        classes: how many classes it tells apart.
        unit: whether its inputs have length 1.
        bias: whether the machine can add a constant. If not, the bias is 0.
    """
    random = np.random.default_rng(0)
    samples = _samples_like(_whole_rows(teacher), random)
    if unit:
        samples = unit_length(samples)
    slopes, curves = _directions(teacher, samples, classes, photos)
    vectors = _vectors(slopes, curves, samples, photos, random)
    targets = np.sum([term(samples) for term in teacher], 0)
    read = np.any([np.broadcast_to(term.feature_counts, samples.shape[1]) for term in teacher], 0).astype(np.float32)
    design = Expansion(kernel, vectors, np.empty(0), read).kernel_values(samples)
    coefficients, constant = _least_squares(design, targets.reshape(len(samples), -1), bias=bias)
    student = Expansion(kernel, vectors, coefficients.reshape(-1, *targets.shape[1:]), read)
    return student, constant.reshape(targets.shape[1:])


def _whole_rows(teacher: list[Expansion]) -> Array:
    """The teacher's vectors. Those of a term that reads only some features get the mean for the others."""
    rows = teacher[0].vectors
    if all(np.all(term.feature_counts) for term in teacher):
        return rows
    known = np.zeros(rows.shape, bool)
    for term in teacher:
        known |= np.outer(term.coefficients.any((1, 2)), term.feature_counts) > 0
    known_share = known.mean(0).clip(1 / len(rows))
    mean = rows.mean(0) / known_share
    return mean + known * (rows - mean) / np.sqrt(known_share)  # which keeps each feature's spread


def _samples_like(rows: Array, random: np.random.Generator) -> Array:
    """Gaussian, with the rows' mean and covariance. A part is spread over all features, as in a new photo."""
    rows = rows[random.permutation(len(rows))[:_SAMPLED_ROWS]].astype(np.float32)
    mean = rows.mean(0)
    mixing = random.standard_normal((_SAMPLES, len(rows)), np.float32)
    shared = mixing @ (rows - mean) / len(rows) ** 0.5
    spread = rows.std(0)
    own = random.standard_normal(shared.shape, np.float32) * np.maximum(spread, np.median(spread))
    sizes = random.uniform(*_SAMPLE_SIZES, (_SAMPLES, 1)).astype(np.float32)
    return mean + sizes * (0.95 * shared + 0.3 * own)


def _directions(teacher: list[Expansion], samples: Array, classes: int, photos: int) -> tuple[Array, Array]:
    """The outputs' mean gradients, and the directions in which the gradients vary most."""
    count = teacher[0].coefficients.shape[2]
    outputs = np.arange(max(_GRADIENT_SAMPLES, 2 * count)) % count
    points = samples[np.arange(len(outputs)) % len(samples)]
    gradients: Array = np.sum([term.gradients(points, outputs) for term in teacher], 0).astype(np.float32)
    means = np.array([gradients[outputs == output].mean(0) for output in range(count)])
    allowed = int(np.clip(photos // _PHOTOS_PER_DIRECTION, _FEWEST_DIRECTIONS, _MOST_DIRECTIONS))
    allowed = min(allowed, len(teacher[0].vectors) // _ROWS_PER_DIRECTION)
    centred = samples[:_SAMPLED_ROWS] - samples.mean(0)
    return _leading(means, centred, 2 * (classes - 1)), _leading(gradients - means[outputs], centred, allowed)


def _leading(gradients: Array, centred: Array, most: int) -> Array:
    """The combinations of `gradients` that explain most of the outputs' change over the `centred` samples."""
    if not most:
        return gradients[:0]
    changes = (gradients @ centred.T).astype(np.float64)
    first = max(len(changes) - most, 0)
    strengths, mixes = scipy.linalg.eigh(changes @ changes.T, subset_by_index=(first, len(changes) - 1))
    return mixes[:, strengths > 1e-6 * strengths[-1]].T @ gradients


def _vectors(slopes: Array, curves: Array, samples: Array, photos: int, random: np.random.Generator) -> Array:
    mean = samples.mean(0)
    centred = samples - mean
    length = np.sqrt(square_norms(centred).mean())
    anchor_reach = length**2 / np.sqrt(len(mean))  # the spread of an anchor's dot products

    def steps(directions: Array, share: float) -> Array:
        reach: Array = np.std(centred @ directions.T.astype(np.float32), axis=0)
        return directions * (share * anchor_reach / np.maximum(reach, 1e-30))[:, None]

    def anchors(count: int) -> Array:
        return length * unit_length(random.standard_normal((count, len(mean))))

    both = np.vstack([steps(slopes, 1), steps(curves, 1)])
    count = np.clip(_MIXTURE_VALUES // len(mean), _FEWEST_MIXTURES, _MOST_MIXTURES)
    mixtures = random.standard_normal((count, len(both))) @ both
    curve_steps = steps(np.vstack([curves, mixtures]), float(np.interp(photos, *_CURVE_STEP_BY_PHOTOS)))
    slope_steps = steps(slopes, _SLOPE_STEP)
    slope_anchors = anchors(len(slopes))  # used with both signs, so that their own effect on the slope cancels
    bases = np.vstack([slope_anchors, -slope_anchors, anchors(len(curve_steps))])
    moves = np.vstack([slope_steps, slope_steps, curve_steps])
    vectors = np.vstack([bases, bases + moves, bases - moves])
    if mean @ mean > _OFF_CENTRE * square_norms(samples).mean():
        vectors = vectors + mean
    return vectors.astype(np.float32)


def _least_squares(design: Array, targets: Array, *, bias: bool) -> tuple[Array, Array]:
    ridge = _ROUNDING**2 * (design**2).sum(0) + 1e-60
    design_mean = design.mean(0) * bias
    target_mean = targets.mean(0) * bias
    centred = design - design_mean
    coefficients = np.linalg.solve(centred.T @ centred + np.diag(ridge), centred.T @ (targets - target_mean))
    return coefficients, target_mean - design_mean @ coefficients
