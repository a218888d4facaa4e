"""Has the test leaked? That is, does a person or a picture stand on both sides of a split?"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from asd_convert.data.dataset import Sample
from asd_convert.data.identity import Identities, LinkKind, links
from asd_runtime.arrays import Array


@dataclass(frozen=True)
class Leak:
    file: str
    kind: LinkKind
    linked_to: str


@dataclass(frozen=True)
class Leakage:
    alarm: bool
    checked: bool  # False with neither splits nor a record to check against
    findings: list[Leak]


@dataclass(frozen=True)
class _Suspect:
    row: int
    kind: LinkKind
    other_row: int | None  # None for a photo in the bundle's record


def leakage(
    samples: list[Sample], identities: Identities, seen: Identities, have_faces: Callable[[list[int]], list[bool]]
) -> Leakage:
    """Links between the data's splits, and between its other photos and those that the bundle has seen.

    Args:
        samples: The data.
        identities: Of those samples.
        seen: The bundle's record.
        have_faces: Tells for some rows whether the bundle can score them. One that it cannot was neither fitted on
            nor tested on, so it leaks nothing. It is asked only about suspects.
    """
    splits = np.array([sample.split for sample in samples])
    usable = identities.files != 0
    asked: set[int | None] = {None}
    while True:
        suspects: dict[int, _Suspect] = {}
        for suspect in _suspects(splits, usable, identities, seen):
            suspects.setdefault(suspect.row, suspect)
        involved = {row for suspect in suspects.values() for row in (suspect.row, suspect.other_row)}
        new = sorted(row for row in involved - asked if row is not None)
        asked.update(new)
        usable[new] = have_faces(new)
        if usable[new].all():
            break
    findings = [_leak(samples, suspect) for suspect in suspects.values()]
    has_splits = len(set(splits) - {""}) > 1
    return Leakage(alarm=bool(findings), checked=has_splits or len(seen) > 0, findings=findings)


def _suspects(splits: Array, usable: Array, identities: Identities, seen: Identities) -> Iterator[_Suspect]:
    for earlier, later in itertools.combinations(("train", "valid", "test"), 2):
        rows = np.flatnonzero(usable & (splits == later))
        other_rows = np.flatnonzero(usable & (splits == earlier))
        for link in links(identities[rows], identities[other_rows]):
            for row, other_row in zip(rows[link.rows], other_rows[link.other_rows], strict=True):
                yield _Suspect(int(row), link.kind, int(other_row))
    is_tested = (splits == "test") | ((splits == "") & ~np.isin(identities.files, seen.files))
    rows = np.flatnonzero(usable & is_tested)
    for link in links(identities[rows], seen):
        yield from (_Suspect(int(row), link.kind, None) for row in rows[link.rows])


def _leak(samples: list[Sample], suspect: _Suspect) -> Leak:
    linked_to = "a photo that the bundle has seen"
    if suspect.other_row is not None:
        other = samples[suspect.other_row]
        linked_to = f"{other.path} ({other.split})"
    return Leak(str(samples[suspect.row].path), suspect.kind, linked_to)
