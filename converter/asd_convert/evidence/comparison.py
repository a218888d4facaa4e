"""`compare`: is the new bundle no worse than the old one?"""

from __future__ import annotations

import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from asd_convert.data.dataset import read_samples
from asd_convert.data.identity import groups_of, identify, related
from asd_convert.data.seen import read_seen
from asd_convert.errors import DataError
from asd_convert.evidence.evaluation import unseen_rows
from asd_convert.evidence.predictions import UNSCORED, Predictions, class_indices, run
from asd_convert.evidence.scoring import Estimate, balanced_accuracy, resample
from asd_convert.support.checks import Check
from asd_convert.support.files import PathLike
from asd_runtime import load
from asd_runtime.arrays import Array
from asd_runtime.latency import ratio

_METRICS = ("accuracy", "balanced accuracy")
_TIMED_ROUNDS = 30


@dataclass(frozen=True)
class Thresholds:
    max_drop: float = 0.02  # in accuracy, and in balanced accuracy
    max_changed: float | None = None  # the share of photos whose status or label changes
    max_size_ratio: float = 1.25
    max_latency_ratio: float = 1.25


@dataclass(frozen=True)
class Comparison:
    checks: list[Check]
    photos: dict[str, int | None]  # "seen" is None if it cannot be told
    metrics: dict[str, dict[str, Estimate]]  # old, new, and their paired difference
    changed: list[dict[str, Any]]
    size_ratio: float
    latency_ratio: float

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def compare(old: PathLike, new: PathLike, data: PathLike, thresholds: Thresholds | None = None) -> Comparison:
    """On the photos that neither bundle has seen. A photo without a label counts as wrong."""
    limits, samples = thresholds or Thresholds(), read_samples(data)
    with load(old) as before, load(new) as after:
        classes = list(before.classes)
        if set(classes) != set(after.classes):
            raise DataError(
                f"the bundles have different classes, {before.classes} and {after.classes}: compare two of one task"
            )
        truth, identities = class_indices(samples, classes), identify(samples)
        (first_seen, first_complete), (second_seen, second_complete) = read_seen(old), read_seen(new)
        known, complete = related(identities, first_seen + second_seen), first_complete and second_complete
        rows = unseen_rows(samples, known, complete)
        paths = [samples[row].path for row in rows]
        results = [run(model, paths, "scoring", len(paths)) for model in (before, after)]
        random_now = after.manifest.random_weights and not before.manifest.random_weights
    pair = [Predictions.of(own, classes, truth[rows], groups_of(identities)[rows]) for own in results]
    timed = [path for path, label in zip(paths, pair[0].labels, strict=True) if label != UNSCORED]
    if not timed:
        raise DataError(
            "none of the photos is both new to the two bundles and scored by the old one: give a separate test set"
        )
    changed = [
        {
            "file": one.file,
            "truth": samples[row].label,
            "old": one.label or one.status,
            "new": other.label or other.status,
        }
        for row, one, other in zip(rows, *results, strict=True)
        if (one.status, one.label) != (other.status, other.label)
    ]
    metrics = _metrics(*pair)
    size, latency = (
        os.path.getsize(new) / os.path.getsize(old),
        _latency_ratio(old, new, timed, limits.max_latency_ratio),
    )
    checks = [
        Check(
            name,
            (own["difference"].value or 0) >= -limits.max_drop - 1e-9,
            f"{own['old'].value:.3f} to {own['new'].value:.3f}, "
            f"a change of {own['difference']}; it may drop by {limits.max_drop:g}",
        )
        for name, own in metrics.items()
    ]
    checks += [
        Check("size", size <= limits.max_size_ratio, f"{size:.2f} times the old; at most {limits.max_size_ratio:g}"),
        Check(
            "latency",
            latency <= limits.max_latency_ratio,
            f"{latency:.2f} times the old; at most {limits.max_latency_ratio:g}",
        ),
    ]
    if limits.max_changed is not None:
        detail = f"{len(changed)} of {len(rows)}; at most {limits.max_changed:.1%}"
        checks.append(Check("changed labels", len(changed) <= limits.max_changed * len(rows), detail))
    if random_now:
        checks.append(Check("trained weights", False, "the new bundle has random weights"))
    photos = {"in_data": len(samples), "seen": int(known.sum()) if complete else None, "evaluated": len(rows)}
    return Comparison(checks, photos, metrics, changed, size, latency)


def _metrics(old: Predictions, new: Predictions) -> dict[str, dict[str, Estimate]]:
    def values(found: Predictions, weights: Array) -> Array:
        return np.array([np.average(found.labels == found.truth, weights=weights), balanced_accuracy(found, weights)])

    columns = {
        "old": resample(lambda weights: values(old, weights), old.groups),
        "new": resample(lambda weights: values(new, weights), old.groups),
        "difference": resample(lambda weights: values(new, weights) - values(old, weights), old.groups, shares=False),
    }
    return {name: {key: column[index] for key, column in columns.items()} for index, name in enumerate(_METRICS)}


def _latency_ratio(old: PathLike, new: PathLike, photos: list[Path], limit: float) -> float:
    """Both take turns on the same photos, on one thread. A ratio over the limit must show again in a longer run."""
    with load(old, 1) as before, load(new, 1) as after:
        for rounds in (_TIMED_ROUNDS, 3 * _TIMED_ROUNDS):
            first, second = itertools.cycle(photos), itertools.cycle(photos)
            found = ratio(lambda: after.predict(next(second)), lambda: before.predict(next(first)), rounds)  # noqa: B023
            if found <= limit:
                break
    return found
