"""Which photos belong together: the same file, the same subject, or nearly the same picture."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
from PIL import Image
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from asd_convert.data.dataset import Sample
from asd_convert.support.files import file_sha256
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array
from asd_runtime.errors import PhotoError
from asd_runtime.photo import Photo
from asd_runtime.threads import map_in_order, usable_cores

_SIDE = 20
_FREQUENCIES = np.hypot(*np.indices((_SIDE, _SIDE)))
# All portraits share their coarse shapes, so the finer ones are given more weight.
_WEIGHTS = _FREQUENCIES**2
_MIRROR = np.tile((-1.0) ** np.arange(_SIDE), _SIDE).astype(np.float32)
# Correlations. Photos that the data gives to different subjects must be closer still.
_NEAR, _NEAR_FOR_OTHERS = 0.91, 0.97
_BLOCK = 512


@dataclass(frozen=True)
class Identities:
    """One row for each photo. Hashes are cut to 64 bits, and 0 means unknown."""

    files: Array
    subjects: Array
    looks: Array  # coarse frequency content, which survives resizing, recompression and changes of light

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: Array) -> Identities:
        return Identities(self.files[rows], self.subjects[rows], self.looks[rows])

    def __add__(self, other: Identities) -> Identities:
        return Identities(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))

    @classmethod
    def empty(cls) -> Identities:
        return cls(np.zeros(0, np.uint64), np.zeros(0, np.uint64), np.zeros((0, _SIDE**2), np.float16))


def file_hashes(samples: list[Sample]) -> list[str]:
    """Empty for a file that cannot be read, which the face stage then reports."""

    def digest(sample: Sample) -> str:
        with contextlib.suppress(OSError):
            return file_sha256(sample.path)
        return ""

    return [digest(sample) for sample in progress(samples, "reading")]


def describe_samples(samples: list[Sample]) -> list[tuple[str, ...]]:
    """All that a step's result can depend on, for the cache."""
    return [(digest, s.label, s.subject, s.split) for digest, s in zip(file_hashes(samples), samples, strict=True)]


def identify(samples: list[Sample]) -> Identities:
    subjects = [sample.subject and hashlib.sha256(sample.subject.encode()).hexdigest() for sample in samples]
    files, people = (
        np.array([int(text[:16] or "0", 16) for text in texts], np.uint64) for texts in (file_hashes(samples), subjects)
    )
    looks = list(progress(map_in_order(_look, samples, usable_cores()), "looking for duplicates", len(samples)))
    return Identities(files, people, np.array(looks, np.float16).reshape(-1, _SIDE**2))


def _look(sample: Sample) -> Array:
    try:
        grey = Photo(sample.path).overview()[0].convert("L").resize((64, 64), Image.Resampling.BILINEAR, reducing_gap=3)
    except PhotoError:
        return np.zeros(_SIDE**2)
    look = (dctn(np.asarray(grey, np.float64), norm="ortho")[:_SIDE, :_SIDE] * _WEIGHTS).ravel()
    return look / max(float(np.linalg.norm(look)), 1.0)


def links(photos: Identities, others: Identities) -> Iterator[tuple[str, Array, Array]]:
    """For each kind of link: rows of `photos`, and for each of them one matching row of `others`."""
    if not len(others):
        return
    for kind, mine, theirs in (
        ("duplicate", photos.files, others.files),
        ("subject", photos.subjects, others.subjects),
    ):
        values, first = np.unique(theirs, return_index=True)
        rows = np.flatnonzero(np.isin(mine, values) & (mine != 0))
        yield kind, rows, first[np.searchsorted(values, mine[rows])]
    looks = others.looks.astype(np.float32).T
    for start in range(0, len(photos), _BLOCK):
        block = photos.looks[start : start + _BLOCK].astype(np.float32)
        likeness, subjects = (
            np.maximum(block @ looks, (block * _MIRROR) @ looks),
            photos.subjects[start : start + _BLOCK, None],
        )
        strangers = (subjects != others.subjects) & (subjects != 0) & (others.subjects != 0)
        near = (likeness > _NEAR_FOR_OTHERS) | ((likeness > _NEAR) & ~strangers)
        rows, columns = np.nonzero(near & (near.cumsum(1, np.int32) <= 8))  # a few links already join a cluster
        yield "near-duplicate", start + rows, columns


def related(photos: Identities, others: Identities) -> Array:
    """Whether each photo has any link to the others."""
    found = np.zeros(len(photos), bool)
    for _, rows, _ in links(photos, others):
        found[rows] = True
    return found


def groups_of(photos: Identities) -> Array:
    """A number for each photo, shared by all that must stay on one side of a split."""
    rows, columns = np.concatenate([np.stack(pair) for _, *pair in links(photos, photos)], 1)
    return connected_components(coo_array((np.ones(len(rows)), (rows, columns)), (len(photos),) * 2), directed=False)[1]
