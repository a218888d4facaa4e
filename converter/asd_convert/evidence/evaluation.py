"""`evaluate`: what a bundle achieves on labelled photos that it has not seen, and how far to believe it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from asd_convert.data.dataset import Sample, read_samples
from asd_convert.data.identity import groups_of, identify, related
from asd_convert.data.seen import read_seen, unseen_rows
from asd_convert.errors import DataError, UsageError, suggestion
from asd_convert.evidence.cross_validation import cross_validate, recipe_to_refit
from asd_convert.evidence.intervals import Estimate
from asd_convert.evidence.leakage import Leakage, leakage
from asd_convert.evidence.predictions import Predictions, class_indices, run
from asd_convert.evidence.robustness import Robustness, robustness
from asd_convert.evidence.scoring import CrossValidation, Metrics, accuracy, measure
from asd_convert.evidence.shortcut import Shortcut, shortcut
from asd_convert.support.checks import Check
from asd_convert.support.files import PathLike
from asd_runtime import Model, Result
from asd_runtime.bundle import read_bundle


@dataclass(frozen=True)
class PhotoCounts:
    in_data: int
    seen: int | None  # None if it cannot be told
    evaluated: int
    scored: int  # that got a label
    subjects: int | None  # among the evaluated; None if the data names none


@dataclass(frozen=True)
class GroupAccuracy:
    photos: int
    accuracy: Estimate  # a photo without a label counts as wrong


@dataclass(frozen=True)
class Prediction:
    file: str
    truth: str
    status: str
    label: str | None
    scores: dict[str, float] | None
    error: str | None


@dataclass(frozen=True)
class Evaluation:
    classes: list[str]
    model_version: str | None
    bundle_sha256: str
    random_weights: bool
    photos: PhotoCounts
    leakage: Leakage
    metrics: Metrics | None  # None if the bundle has seen every photo
    groups: dict[str, dict[str, GroupAccuracy]]  # by column, then by value
    robustness: dict[str, Robustness]  # by change
    shortcut: Shortcut | None
    cross_validation: CrossValidation | None
    latency_ms: dict[str, float]  # the median of each stage
    predictions: list[Prediction]

    @property
    def alarms(self) -> list[str]:
        raised = {"leakage": self.leakage.alarm, "shortcut": self.shortcut and self.shortcut.alarm}
        return [name for name, alarm in raised.items() if alarm]

    @property
    def checks(self) -> list[Check]:
        """What `--strict` demands. A check that could not be made has not passed."""
        return [self._leakage_check(), self._shortcut_check()]

    def _leakage_check(self) -> Check:
        if self.leakage.alarm:
            return Check("leakage", False, f"{len(self.leakage.findings)} photos are linked across a split")
        if self.photos.seen is None:
            detail = "cannot tell which photos were fitted on: that needs the .seen file of a bundle from fit or build"
            return Check("leakage", False, detail)
        return Check("leakage", True, "none found")

    def _shortcut_check(self) -> Check:
        if self.shortcut is None:
            return Check("shortcut", False, "not checked: it was skipped, or there are too few photos")
        detail = f"the balanced accuracy with the face masked out is {self.shortcut.balanced_accuracy}"
        return Check("shortcut", not self.shortcut.alarm, detail)


def evaluate(
    bundle: PathLike,
    data: PathLike,
    *,
    folds: int = 0,
    prevalence: Mapping[str, float] | None = None,
    by: Sequence[str] = (),
    quick: bool = False,
) -> Evaluation:
    """Measure a bundle on the photos that did not make it.

    Args:
        bundle: The bundle's file. Its .seen file tells which photos to leave out.
        data: A folder with a subfolder for each class, or a CSV file.
        folds: Also cross-validate by subject on all photos, with the head fitted anew this many times.
        prevalence: For some classes, their share in real use, such as {"smiling": 0.01}. It gives predictive values.
        by: Columns of the CSV. Each of their values gets its own accuracy.
        quick: Skip the robustness and shortcut checks.

    Example:
        >>> print(evaluate("model.asd", "photos").metrics.accuracy_of_all)
    """
    opened = read_bundle(bundle)
    classes = opened.manifest.classes
    samples = read_samples(data)
    truth = class_indices(samples, classes)
    columns = [column.lower() for column in by]
    _check_options(samples, classes, prevalence or {}, columns)
    if folds:
        recipe_to_refit(opened)  # refuses now what it would refuse later
    identities = identify(samples)
    groups = groups_of(identities)
    seen, complete = read_seen(bundle)
    known = related(identities, seen)
    rows = unseen_rows(samples, known, complete)
    fresh = [samples[row] for row in rows]
    with Model(opened) as model:

        def have_faces(suspects: list[int]) -> list[bool]:
            paths = [samples[row].path for row in suspects]
            return [result.status == "ok" for result in run(model, paths, "checking links", len(paths))]

        results = run(model, [sample.path for sample in fresh], "scoring", len(fresh))
        found = Predictions.of(results, classes, truth[rows], groups[rows])
        scored = len(found.scored())
        if not scored and not folds:
            raise DataError(
                f"none of the photos is both new to the bundle and scored by it ({known.sum()} of {len(samples)} "
                "made it, or are copies or subjects of those): give other photos, or pass --folds 5"
            )
        leaks = leakage(samples, identities, seen, have_faces)
        changes = robustness(model, fresh, found) if scored and not quick else {}
    refitted = cross_validate(opened, samples, truth, groups, folds) if folds else None
    return Evaluation(
        classes=classes,
        model_version=opened.manifest.model_version,
        bundle_sha256=opened.sha256,
        random_weights=opened.manifest.random_weights,
        photos=PhotoCounts(
            in_data=len(samples),
            seen=int(known.sum()) if complete else None,
            evaluated=len(fresh),
            scored=scored,
            subjects=len({sample.subject for sample in fresh} - {""}) or None,
        ),
        leakage=leaks,
        metrics=measure(found, classes, prevalence) if scored else None,
        groups={column: _by_column(fresh, found, column) for column in columns if scored},
        robustness=changes,
        shortcut=None if quick else shortcut(opened, samples, truth, groups),
        cross_validation=refitted,
        latency_ms=_median_timings(results) if scored else {},
        predictions=[
            Prediction(str(sample.path), sample.label, result.status, result.label, result.scores, result.error)
            for sample, result in zip(fresh, results, strict=True)
        ],
    )


def _check_options(
    samples: list[Sample], classes: list[str], prevalence: Mapping[str, float], columns: list[str]
) -> None:
    for name, share in prevalence.items():
        if name not in classes or not 0 < share < 1:
            raise UsageError(f"a prevalence needs a class and a share between 0 and 1, such as {classes[0]}=0.01")
    known = samples[0].columns
    for column in columns:
        if column not in known:
            remedy = suggestion(column, known) if known else "give the data as a CSV file"
            raise UsageError(f"the data has no column {column!r}: {remedy}")


def _by_column(samples: list[Sample], found: Predictions, column: str) -> dict[str, GroupAccuracy]:
    values = np.array([sample.columns[column] for sample in samples])
    parts = {str(value): found[values == value] for value in np.unique(values)}
    return {value: GroupAccuracy(len(part), accuracy(part)) for value, part in parts.items()}


def _median_timings(results: list[Result]) -> dict[str, float]:
    timings = [result.timings_ms for result in results if result.status == "ok"]
    return {stage: float(np.median([own[stage] for own in timings])) for stage in timings[0]}
