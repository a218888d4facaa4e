"""Which photos belong together: the same file, the same subject, or nearly the same picture."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from asd_convert.data.looks import SIDE, look_of, widened
from asd_convert.data.near_duplicates import find_copies
from asd_convert.data.sample import Sample
from asd_convert.support.files import file_sha256, sha256
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array
from asd_runtime.errors import PhotoError
from asd_runtime.photo import Photo
from asd_runtime.threads import map_in_order, usable_cores

LinkKind = Literal["duplicate", "subject", "near-duplicate"]

_MOST_MISMATCH_OF_STRANGERS = 0.8  # photos that the data gives to different subjects must be closer


@dataclass(frozen=True)
class Identities:
    """One row for each photo. Hashes are cut to 64 bits, and 0 means unknown."""

    files: Array
    subjects: Array
    looks: Array  # see `looks.py`
    # Subject 7 spelt as 7.0, which is how a record from 0.2.0 may know it.
    decimal_subjects: Array = field(default_factory=lambda: np.zeros(0, np.uint64))

    def __post_init__(self) -> None:
        """Fill in what checkpoints and records from 0.2.0 lack."""
        object.__setattr__(self, "looks", widened(self.looks))
        if not len(self.decimal_subjects):
            object.__setattr__(self, "decimal_subjects", np.zeros_like(self.subjects))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: Array) -> Identities:
        return Identities(**{name: values[rows] for name, values in vars(self).items()})

    def __add__(self, other: Identities) -> Identities:
        return Identities(**{name: np.concatenate([values, vars(other)[name]]) for name, values in vars(self).items()})

    @classmethod
    def empty(cls) -> Identities:
        return cls(np.zeros(0, np.uint64), np.zeros(0, np.uint64), np.zeros((0, SIDE**2), np.float16))


@dataclass(frozen=True)
class Links:
    """Pairs of rows: one of the photos, and one of the others that it is linked to."""

    kind: LinkKind
    rows: Array
    other_rows: Array


def file_hashes(samples: list[Sample]) -> list[str]:
    """Empty for a file that cannot be read, which the face stage then reports."""
    return [_file_hash(sample) for sample in progress(samples, "reading")]


def describe_samples(samples: list[Sample]) -> list[tuple[str, ...]]:
    """All that a step's result can depend on, for the cache."""
    return [
        (digest, sample.label, sample.subject, sample.split)
        for digest, sample in zip(file_hashes(samples), samples, strict=True)
    ]


def identify(samples: list[Sample]) -> Identities:
    """A photo that cannot be decoded is known by its subject alone, since damaged files are often alike."""
    files = np.zeros(len(samples), np.uint64)
    looks = np.zeros((len(samples), SIDE**2), np.float16)
    found = progress(map_in_order(_look, samples, usable_cores()), "looking for duplicates", len(samples))
    for row, look in enumerate(found):
        if look is not None:
            files[row] = _shortened(_file_hash(samples[row]))
            looks[row] = look
    subjects = [sample.subject for sample in samples]
    decimals = [f"{subject}.0" if subject.isdigit() else "" for subject in subjects]
    return Identities(files, _name_hashes(subjects), looks, _name_hashes(decimals))


def links(photos: Identities, others: Identities) -> Iterator[Links]:
    """At least one link for each of `photos` that has any to `others`, the surest kinds first."""
    yield _equal("duplicate", photos.files, others.files)
    yield _equal("subject", photos.subjects, others.subjects)
    yield _equal("subject", photos.decimal_subjects, others.subjects)
    yield from _near_duplicates(photos, others)


def related(photos: Identities, others: Identities) -> Array:
    """Whether each photo has any link to the others."""
    found = np.zeros(len(photos), bool)
    for link in links(photos, others):
        found[link.rows] = True
    return found


def groups_of(photos: Identities) -> Array:
    """A number for each photo, shared by all that must stay on one side of a split."""
    found = list(links(photos, photos))
    # Many copies of one picture find only each other. So one of each such cluster looks for the other clusters.
    clusters = _components([link for link in found if link.kind != "subject"], len(photos))
    _, firsts, sizes = np.unique(clusters, return_index=True, return_counts=True)
    crowded = firsts[sizes > 2]
    for link in _near_duplicates(photos[crowded], photos[firsts]):
        found.append(Links(link.kind, crowded[link.rows], firsts[link.other_rows]))
    return _components(found, len(photos))


def _components(found: list[Links], count: int) -> Array:
    rows = np.concatenate([link.rows for link in found])
    other_rows = np.concatenate([link.other_rows for link in found])
    graph = coo_array((np.ones(len(rows)), (rows, other_rows)), (count, count))
    return connected_components(graph, directed=False)[1]


def _equal(kind: LinkKind, hashes: Array, other_hashes: Array) -> Links:
    values, first_rows = np.unique(other_hashes, return_index=True)
    rows = np.flatnonzero(np.isin(hashes, values) & (hashes != 0))
    return Links(kind, rows, first_rows[np.searchsorted(values, hashes[rows])])


def _near_duplicates(photos: Identities, others: Identities) -> Iterator[Links]:
    for copies in find_copies(photos.looks, others.looks):
        mine = photos.subjects[copies.rows]
        theirs = others.subjects[copies.other_rows]
        strangers = (mine != theirs) & (mine != 0) & (theirs != 0)
        kept = ~strangers | (copies.mismatch <= _MOST_MISMATCH_OF_STRANGERS)
        yield Links("near-duplicate", copies.rows[kept], copies.other_rows[kept])


def _look(sample: Sample) -> Array | None:
    with contextlib.suppress(PhotoError):
        return look_of(Photo(sample.path).overview()[0])
    return None


def _file_hash(sample: Sample) -> str:
    with contextlib.suppress(OSError):
        return file_sha256(sample.path) if sample.path.is_file() else ""
    return ""


def _name_hashes(names: list[str]) -> Array:
    return np.array([_shortened(sha256(name.encode())) if name else 0 for name in names], np.uint64)


def _shortened(digest: str) -> int:
    return int(digest[:16] or "0", 16)
