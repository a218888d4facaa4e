"""The gate: the finished bundle, run as a device runs it, beside the float source models."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asd_convert.backbones.source import SourceModel
from asd_convert.checks import Check
from asd_convert.data.augment import as_jpeg, vary
from asd_convert.data.dataset import Sample
from asd_convert.data.extract import Crops, Shot
from asd_convert.errors import DataError
from asd_convert.metrics import feature_error
from asd_convert.progress import log, progress
from asd_convert.recipe import Recipe
from asd_runtime.arrays import Array
from asd_runtime.bundle import Bundle
from asd_runtime.heads import Arrays
from asd_runtime.photo import Photo
from asd_runtime.pipeline import Stopwatch
from asd_runtime.probes import open_checked
from asd_runtime.result import Result
from asd_runtime.threads import Pool, map_in_order, usable_cores

LEAST_PHOTOS, _MOST_ORIGINALS = 300, 1000
_LONGEST_SHORT_SIDE = 1024  # of a varied copy: large enough to be decoded at reduced size


@dataclass(frozen=True)
class Reference:
    """The float pipeline."""

    recipe: Recipe
    sources: Mapping[str, SourceModel]
    labels: Callable[[Arrays], Array]


@dataclass(frozen=True)
class GateReport:
    checks: list[Check]
    photos: int  # with the varied copies
    originals: int
    subjects: int | None  # None if the data does not name them
    agreement: float
    min_agreement: float
    feature_errors: dict[str, float]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def run_gate(bundle: Bundle, reference: Reference, samples: list[Sample], min_agreement: float, max_error: float) -> GateReport:
    samples = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))[:_MOST_ORIGINALS]]
    log.info("running the gate on %d photos, varied to at least %d", len(samples), LEAST_PHOTOS)
    with Crops(reference.recipe, reduced_decoding=False) as crops:
        photos, statuses, samples = _gather(crops, samples)
        exact = crops.features({role: source.features for role, source in reference.sources.items()})
    labels = iter(reference.labels(exact))
    expected = [bundle.manifest.classes[next(labels)] if status == "ok" else None for status in statuses]
    results, features = zip(*_run_bundle(bundle, photos), strict=True)
    # A photo that neither side scores would only pad the count.
    agreed = [
        (result.status, result.label) == (status, label)
        for result, status, label in zip(results, statuses, expected, strict=True)
        if "ok" in (result.status, status) or result.status != status
    ]
    agreement = round(float(np.mean(agreed)), 4)
    detail = f"{sum(agreed)} of {len(agreed)} photos, {agreement:.1%}; at least {min_agreement:.1%} needed"
    checks = [Check("status and label agree", sum(agreed) >= min_agreement * len(agreed) - 1e-9, detail)]
    scored = [own for own, status in zip(features, statuses, strict=True) if status == "ok"]
    both, errors = [row for row, own in enumerate(scored) if own], {}
    for name in exact if both else ():
        errors[name] = round(feature_error(np.concatenate([scored[row][name] for row in both]), exact[name][both]), 4)
        checks.append(Check(f"feature error of {name}", errors[name] <= max_error, f"{errors[name]:.3f}; at most {max_error:g} allowed"))
    given = Counter(result.label for result in results if result.label)
    checks.append(Check("more than one label is given", len(given) > 1, ", ".join(f"{given[name]} {name}" for name in sorted(given))))
    subjects = len({sample.subject for sample in samples} - {""}) or None
    return GateReport(checks, len(agreed), len(samples), subjects, agreement, min_agreement, errors)


def _gather(crops: Crops, samples: list[Sample]) -> tuple[list[Path | bytes], list[str], list[Sample]]:
    """The gate's files, the reference's status for each, and the samples that it could score."""
    outcomes = crops.add([Shot(sample.path) for sample in samples], "reference faces")
    usable = [sample for sample, outcome in zip(samples, outcomes, strict=True) if outcome == "ok"]
    readable = [pair for pair in zip(samples, outcomes, strict=True) if pair[1] in ("ok", "no_face", "multiple_faces")]
    photos: list[Path | bytes] = [sample.path for sample, _ in readable]
    statuses = [outcome for _, outcome in readable]
    while len(crops) < LEAST_PHOTOS:
        if not usable or len(photos) > len(samples) + 5 * LEAST_PHOTOS:
            raise DataError("too few of the gate's photos have one clear face: give photos like those that the model will see")
        numbers = range(len(photos), len(photos) + LEAST_PHOTOS - len(crops))
        copies = map_in_order(lambda number: _varied_file(usable[number % len(usable)].path, number), numbers, usable_cores())
        photos += progress(copies, "varying photos", len(numbers))
        statuses += crops.add([Shot(photo) for photo in photos[len(statuses) :]], "reference faces")
    return photos, statuses, usable


def _varied_file(path: Path, number: int) -> bytes:
    photo, random = Photo(path), np.random.default_rng([7, number])
    image = photo.detail(max(min(photo.size) / _LONGEST_SHORT_SIDE, 1))[0]
    if min(image.size) > _LONGEST_SHORT_SIDE:
        image = image.resize([round(side * _LONGEST_SHORT_SIDE / min(image.size)) for side in image.size])
    return as_jpeg(vary(image, random), int(random.integers(75, 96)))


def _run_bundle(bundle: Bundle, photos: list[Path | bytes]) -> list[tuple[Result, Arrays]]:
    pipelines = Pool(lambda: open_checked(bundle, 1), usable_cores())

    def run(source: Path | bytes) -> tuple[Result, Arrays]:
        with pipelines.borrow() as pipeline:
            photo = Photo(source)
            return pipeline.classify(photo, pipeline.faces.find(photo), Stopwatch())

    return list(progress(map_in_order(run, photos, min(usable_cores(), 4)), "running the bundle", len(photos)))
