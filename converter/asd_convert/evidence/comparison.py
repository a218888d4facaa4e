"""`compare`: is the new bundle no worse than the old one?"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from asd_convert.data.dataset import Sample, read_samples
from asd_convert.data.identity import groups_of, identify, related
from asd_convert.data.seen import read_seen, unseen_rows
from asd_convert.errors import DataError
from asd_convert.evidence.intervals import Estimate, resample
from asd_convert.evidence.predictions import Predictions, class_indices, run
from asd_convert.support.checks import Check
from asd_convert.support.files import PathLike
from asd_runtime import Result, load
from asd_runtime.arrays import Array
from asd_runtime.latency import ratio

_TIMED_ROUNDS = 30


@dataclass(frozen=True)
class Thresholds:
    """What the new bundle may lose.

    Args:
        max_drop: In accuracy, and in balanced accuracy.
        max_changed: The share of photos whose status or label changes. None sets no limit.
        max_size_ratio: The new file's size over the old one's.
        max_latency_ratio: The new time for a photo over the old, on one thread.
    """

    max_drop: float = 0.02
    max_changed: float | None = None
    max_size_ratio: float = 1.25
    max_latency_ratio: float = 1.25


@dataclass(frozen=True)
class ComparedPhotos:
    in_data: int
    seen: int | None  # by either bundle; None if it cannot be told
    evaluated: int


@dataclass(frozen=True)
class PairedMetric:
    old: Estimate
    new: Estimate
    difference: Estimate


@dataclass(frozen=True)
class ChangedLabel:
    file: str
    truth: str
    old: str  # the label, or else the status
    new: str


@dataclass(frozen=True)
class Comparison:
    checks: list[Check]
    photos: ComparedPhotos
    metrics: dict[str, PairedMetric]  # "accuracy" and "balanced accuracy"
    changed: list[ChangedLabel]
    size_ratio: float
    latency_ratio: float

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def compare(old: PathLike, new: PathLike, data: PathLike, thresholds: Thresholds | None = None) -> Comparison:
    """Run two bundles on the photos that neither has seen. A photo without a label counts as wrong.

    Args:
        old: The bundle in use.
        new: The one to replace it. It must have the same classes.
        data: A folder with a subfolder for each class, or a CSV file.
        thresholds: The limits that decide `passed`. Passing one raises no error.
    """
    limits = thresholds or Thresholds()
    samples = read_samples(data)
    with load(old) as before, load(new) as after:
        classes = list(before.classes)
        if set(classes) != set(after.classes):
            raise DataError(
                f"the bundles have different classes, {before.classes} and {after.classes}: compare two of one task"
            )
        truth = class_indices(samples, classes)
        identities = identify(samples)
        old_seen, old_complete = read_seen(old)
        new_seen, new_complete = read_seen(new)
        known = related(identities, old_seen + new_seen)
        complete = old_complete and new_complete
        rows = unseen_rows(samples, known, complete)
        paths = [samples[row].path for row in rows]
        old_results = run(before, paths, "scoring", len(paths))
        new_results = run(after, paths, "scoring", len(paths))
        has_lost_weights = after.manifest.random_weights and not before.manifest.random_weights
    timed = [path for path, result in zip(paths, old_results, strict=True) if result.label is not None]
    if not timed:
        raise DataError(
            "none of the photos is both new to the two bundles and scored by the old one: give a separate test set"
        )
    groups = groups_of(identities)[rows]
    old_found = Predictions.of(old_results, classes, truth[rows], groups)
    new_found = Predictions.of(new_results, classes, truth[rows], groups)
    metrics = {
        "accuracy": _paired(old_found.accuracy, new_found.accuracy, groups),
        "balanced accuracy": _paired(old_found.balanced_accuracy, new_found.balanced_accuracy, groups),
    }
    changed = _changed([samples[row] for row in rows], old_results, new_results)
    size_ratio = os.path.getsize(new) / os.path.getsize(old)
    latency_ratio = _latency_ratio(old, new, timed, limits.max_latency_ratio)
    checks = [
        *(_drop_check(name, metric, limits.max_drop) for name, metric in metrics.items()),
        _ratio_check("size", size_ratio, limits.max_size_ratio),
        _ratio_check("latency", latency_ratio, limits.max_latency_ratio),
    ]
    if limits.max_changed is not None:
        detail = f"{len(changed)} of {len(rows)}; at most {limits.max_changed:.1%}"
        checks.append(Check("changed labels", len(changed) <= limits.max_changed * len(rows), detail))
    if has_lost_weights:
        checks.append(Check("trained weights", False, "the new bundle has random weights"))
    photos = ComparedPhotos(len(samples), int(known.sum()) if complete else None, len(rows))
    return Comparison(checks, photos, metrics, changed, size_ratio, latency_ratio)


def _paired(old: Callable[[Array], float], new: Callable[[Array], float], groups: Array) -> PairedMetric:
    return PairedMetric(
        old=resample(old, groups)[0],
        new=resample(new, groups)[0],
        difference=resample(lambda weights: new(weights) - old(weights), groups, shares=False)[0],
    )


def _changed(samples: list[Sample], old_results: list[Result], new_results: list[Result]) -> list[ChangedLabel]:
    return [
        ChangedLabel(str(sample.path), sample.label, old.label or old.status, new.label or new.status)
        for sample, old, new in zip(samples, old_results, new_results, strict=True)
        if (old.status, old.label) != (new.status, new.label)
    ]


def _drop_check(name: str, metric: PairedMetric, limit: float) -> Check:
    change = f"{metric.old.value:.3f} to {metric.new.value:.3f}, a change of {metric.difference}"
    return Check(name, (metric.difference.value or 0) >= -limit - 1e-9, f"{change}; it may drop by {limit:g}")


def _ratio_check(name: str, found: float, limit: float) -> Check:
    return Check(name, found <= limit, f"{found:.2f} times the old; at most {limit:g}")


def _latency_ratio(old: PathLike, new: PathLike, photos: list[Path], limit: float) -> float:
    """Both take turns on the same photos, on one thread. A ratio over the limit must show again in a longer run."""
    with load(old, 1) as before, load(new, 1) as after:

        def timed(rounds: int) -> float:
            for_old = itertools.cycle(photos)
            for_new = itertools.cycle(photos)
            return ratio(lambda: after.predict(next(for_new)), lambda: before.predict(next(for_old)), rounds)

        found = timed(_TIMED_ROUNDS)
        return found if found <= limit else timed(3 * _TIMED_ROUNDS)
