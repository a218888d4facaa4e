"""Find copies of a picture that were cropped, resized, recompressed, mirrored or brightened.

Each look becomes a short key that cropping hardly moves: a linear discriminant, fitted on simulated crops of the very
photos that are searched. A k-d tree gives each photo its nearest few, and `align` judges only those, so the work
grows nearly linearly.

Among many photos of one scene, a crop moves the key further than another head does. So a photo that has met its scene
searches once more, with its crop undone.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.spatial import KDTree

from asd_convert.data.alignment import Alignment, align, window
from asd_convert.data.looks import draw, mirrored, spectra_of
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array

_KEY_WINDOW = window(0.14)
_KEY_PIXELS = 14
_KEY_CUTOFF = 13  # within what records from 0.2.0 hold
_KEY_LENGTH = 24
_SIMULATED_CROPS = 1024
_MOST_CROP = 0.06
_RIDGE = 0.02
_CANDIDATES = 5
_SEARCH_SLACK = 2  # the tree may miss a key unless it is three times nearer than the last candidate
_BLOCK = 128


@dataclass(frozen=True)
class Copies:
    """Pairs of a photo and another that it copies."""

    rows: Array
    other_rows: Array
    mismatch: Array  # from 0 for the same pixels to 1


def find_copies(looks: Array, other_looks: Array) -> Iterator[Copies]:
    """For each of `looks`, a few of the `other_looks` that show the same picture. Blank looks match nothing."""
    if not looks.any() or not other_looks.any():
        return
    index = _Index(other_looks)
    for rows in progress(_blocks(looks), "comparing pictures"):
        spectra = spectra_of(looks[rows])
        yield from _search(index, rows, spectra)
        yield from _search(index, rows, mirrored(spectra))


class _Index:
    def __init__(self, looks: Array) -> None:
        blocks = _blocks(looks)
        self._looks = looks
        self._rows = np.concatenate(blocks)
        self._projection = _discriminant(looks, self._rows)
        self._tree = KDTree(np.concatenate([self._keys(spectra_of(looks[rows]), _KEY_WINDOW) for rows in blocks]))

    def compare(self, spectra: Array, edges: Array) -> tuple[Array, Alignment]:
        """The rows [photos, candidates] nearest to each view, and each photo's alignment with those, in that order."""
        ranks = range(1, min(_CANDIDATES, len(self._rows)) + 1)
        nearest = self._tree.query(self._keys(spectra, edges), ranks, eps=_SEARCH_SLACK)[1]
        candidates = self._rows[nearest]
        return candidates, align(spectra.repeat(len(ranks), 0), spectra_of(self._looks[candidates.ravel()]))

    def _keys(self, spectra: Array, edges: Array) -> Array:
        return _sketches(spectra, edges) @ self._projection


def _blocks(looks: Array) -> list[Array]:
    """The rows that are not blank, in parts that bound the memory."""
    rows = np.flatnonzero(looks.any(1))
    return np.split(rows, range(_BLOCK, len(rows), _BLOCK))


def _search(index: _Index, rows: Array, spectra: Array) -> Iterator[Copies]:
    candidates, found = index.compare(spectra, _KEY_WINDOW)
    yield _copies(rows, candidates, found)
    again, shifts = _crops_within_scenes(found, len(rows))
    if len(again):
        yield _copies(rows[again], *index.compare(spectra[again], _KEY_WINDOW + shifts))


def _crops_within_scenes(found: Alignment, count: int) -> tuple[Array, Array]:
    """The photos that met others of their scene, and their shifts from the least cropped of those."""
    shifts = found.shifts.reshape(count, -1, 4)
    of_scene = (found.same_scene & (found.mismatch > 1)).reshape(count, -1)
    widening = (shifts[..., 2:] - shifts[..., :2]).sum(-1)
    widest = np.where(of_scene, widening, -np.inf).argmax(1)
    rows = np.flatnonzero(of_scene.any(1))
    return rows, shifts[rows, widest[rows]]


def _copies(rows: Array, candidates: Array, found: Alignment) -> Copies:
    """In another light, another head on the same scene would pass too. So that counts only where no scene recurs."""
    mismatch = found.mismatch.reshape(candidates.shape)
    relit = found.relit.reshape(candidates.shape)
    scene_recurs = (found.same_scene.reshape(candidates.shape) & (mismatch > 1) & ~relit).any(1, keepdims=True)
    mismatch = np.where(relit & ~scene_recurs, np.minimum(mismatch, 1), mismatch)
    photo, rank = np.nonzero(mismatch <= 1)
    return Copies(rows[photo], candidates[photo, rank], mismatch[photo, rank])


def _sketches(spectra: Array, edges: Array) -> Array:
    return draw(spectra, edges, _KEY_PIXELS, _KEY_CUTOFF).reshape(len(spectra), -1)


def _discriminant(looks: Array, rows: Array) -> Array:
    """The directions in which the photos differ most from each other, and least from their own crops."""
    random = np.random.default_rng(0)
    spectra = spectra_of(looks[random.choice(rows, _SIMULATED_CROPS)])
    shifts = random.uniform(-_MOST_CROP, _MOST_CROP, (_SIMULATED_CROPS, 4))
    cropped = _sketches(spectra, _KEY_WINDOW + shifts)
    within = np.cov(cropped - _sketches(spectra, _KEY_WINDOW), rowvar=False)
    within += (_RIDGE * within.diagonal().mean() + 1e-6) * np.eye(len(within))
    directions = eigh(np.cov(cropped, rowvar=False), within)[1]
    return directions[:, -_KEY_LENGTH:]
