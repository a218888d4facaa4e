"""`evaluate`: what a bundle achieves on labelled photos that it has not seen, and how far to believe it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from asd_convert.data.dataset import Sample, read_samples
from asd_convert.data.identity import groups_of, identify, related
from asd_convert.data.seen import read_seen
from asd_convert.errors import DataError, UsageError, suggestion
from asd_convert.evidence.cross_validation import cross_validate, recipe_to_refit
from asd_convert.evidence.data_checks import leakage, shortcut
from asd_convert.evidence.predictions import Predictions, class_indices, run
from asd_convert.evidence.robustness import robustness
from asd_convert.evidence.scoring import accuracy, summarise
from asd_convert.support.files import PathLike
from asd_convert.support.progress import log
from asd_runtime import Model, Result
from asd_runtime.arrays import Array
from asd_runtime.bundle import read_bundle


@dataclass(frozen=True)
class Evaluation:
    classes: list[str]
    random_weights: bool
    photos: dict[str, int | None]  # "seen" is None if it cannot be told
    leakage: dict[str, Any]
    metrics: dict[str, Any] | None = None  # None if the bundle has seen every photo
    groups: dict[str, Any] = field(default_factory=dict)
    robustness: dict[str, Any] = field(default_factory=dict)
    shortcut: dict[str, Any] | None = None
    cross_validation: dict[str, Any] | None = None
    latency_ms: dict[str, float] = field(default_factory=dict)  # the median of each stage
    predictions: list[dict[str, Any]] = field(default_factory=list)

    @property
    def alarms(self) -> list[str]:
        return [
            name for name, check in (("leakage", self.leakage), ("shortcut", self.shortcut)) if check and check["alarm"]
        ]


def evaluate(
    bundle: PathLike,
    data: PathLike,
    *,
    folds: int = 0,
    prevalence: Mapping[str, float] | None = None,
    by: Sequence[str] = (),
    quick: bool = False,
) -> Evaluation:
    """`prevalence` gives classes their share in real use, and `by` names CSV columns.

    `quick` skips the robustness and shortcut checks.
    """
    opened, samples, prevalence = read_bundle(bundle), read_samples(data), dict(prevalence or {})
    classes, by = opened.manifest.classes, [column.lower() for column in by]
    truth = class_indices(samples, classes)
    _check_options(samples, classes, prevalence, by)
    if folds:
        recipe_to_refit(opened)
    identities, (seen, complete) = identify(samples), read_seen(bundle)
    groups, known = groups_of(identities), related(identities, seen)
    rows = unseen_rows(samples, known, complete)
    fresh, parts = [samples[row] for row in rows], dict[str, Any]()
    with Model(opened) as model:
        results = run(model, [sample.path for sample in fresh], "scoring", len(fresh))
        found = Predictions.of(results, classes, truth[rows], groups[rows])
        if len(found.scored().truth):
            parts["metrics"] = summarise(found, classes, prevalence)
            parts["groups"] = {column: _by_column(fresh, found, column) for column in by}
            parts["latency_ms"] = _median_timings(results)
            parts["robustness"] = {} if quick else robustness(model, fresh, found)
        elif not folds:
            raise DataError(
                "none of the photos is both new to the bundle and scored by it: give other photos, or pass --folds 5"
            )
    photos = {
        "in_data": len(samples),
        "seen": int(known.sum()) if complete else None,
        "evaluated": len(fresh),
        "scored": len(found.scored().truth),
        "subjects": len({sample.subject for sample in fresh} - {""}) or None,
    }
    return Evaluation(
        classes,
        opened.manifest.random_weights,
        photos,
        leakage(samples, identities, seen),
        shortcut=None if quick else shortcut(opened, samples, truth, groups),
        cross_validation=cross_validate(opened, samples, truth, groups, folds) if folds else None,
        predictions=[
            {
                "file": own.file,
                "truth": sample.label,
                "status": own.status,
                "label": own.label,
                "scores": own.scores,
                "error": own.error,
            }
            for sample, own in zip(fresh, results, strict=True)
        ],
        **parts,
    )


def unseen_rows(samples: list[Sample], known: Array, complete: bool) -> Array:
    """Where the record cannot tell what was fitted on, the data's own train and valid splits are left out too."""
    left_out = known | (np.isin([sample.split for sample in samples], ("train", "valid")) & (not complete))
    if count := left_out.sum():
        log.info("%d of %d photos made the model, or are related to those, and are left out", count, len(samples))
    return np.flatnonzero(~left_out)


def _check_options(samples: list[Sample], classes: list[str], prevalence: dict[str, float], by: list[str]) -> None:
    for name, share in prevalence.items():
        if name not in classes or not 0 < share < 1:
            raise UsageError(f"a prevalence needs a class and a share between 0 and 1, such as {classes[0]}=0.01")
    for column in by:
        if column not in samples[0].columns:
            remedy = suggestion(column, samples[0].columns) if samples[0].columns else "give the data as a CSV file"
            raise UsageError(f"the data has no column {column!r}: {remedy}")


def _by_column(samples: list[Sample], found: Predictions, column: str) -> dict[str, Any]:
    values = np.array([sample.columns[column] for sample in samples])
    return {
        str(value): {"photos": int((values == value).sum()), "accuracy": accuracy(found[values == value])}
        for value in np.unique(values)
    }


def _median_timings(results: list[Result]) -> dict[str, float]:
    timings = [result.timings_ms for result in results if result.status == "ok"]
    return {stage: float(np.median([own[stage] for own in timings])) for stage in timings[0]}
