"""The gate: the finished bundle, run as a device runs it, beside the float source models."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asd_convert.backbones.source import SourceModel
from asd_convert.data.dataset import Sample
from asd_convert.data.extract import Crops, Shot
from asd_convert.errors import DataError
from asd_convert.pictures.augment import as_jpeg, vary
from asd_convert.quantize.metrics import feature_error
from asd_convert.recipes.recipe import Recipe
from asd_convert.support.progress import log, progress
from asd_runtime.about import Check
from asd_runtime.about import GateReport as GateReport
from asd_runtime.arrays import Array
from asd_runtime.bundle import Bundle
from asd_runtime.errors import PhotoError
from asd_runtime.heads import Arrays
from asd_runtime.photo import Photo
from asd_runtime.pipeline import Pipeline, Stopwatch
from asd_runtime.probes import open_checked
from asd_runtime.result import Result
from asd_runtime.threads import Pool, map_in_order, usable_cores

LEAST_PHOTOS, _MOST_PHOTOS = 300, 1000
_LONGEST_SHORT_SIDE = 1024  # of a varied copy: large enough to be decoded at reduced size


@dataclass(frozen=True)
class Reference:
    """The float pipeline."""

    recipe: Recipe
    sources: Mapping[str, SourceModel]
    labels: Callable[[Arrays], Array]


@dataclass(frozen=True)
class _Trial:
    """One photo, through both pipelines."""

    expected: tuple[str, str | None]  # the reference's status and label
    exact: Arrays
    result: Result
    features: Arrays


def run_gate(
    bundle: Bundle, reference: Reference, samples: list[Sample], min_agreement: float, max_error: float
) -> GateReport:
    samples = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))[:_MOST_PHOTOS]]
    log.info("running the gate on %d photos, varied to at least %d", len(samples), LEAST_PHOTOS)
    pipelines = Pool(lambda: open_checked(bundle, 1), usable_cores())
    run = functools.partial(_run_both, pipelines, reference, bundle.manifest.classes)
    trials = run([sample.path for sample in samples])
    usable = [sample for sample, trial in zip(samples, trials, strict=True) if trial.exact]
    _top_up(trials, usable, LEAST_PHOTOS, run)
    allowed = (1 - min_agreement) * len(agreed := _agreement(trials))
    if allowed and abs(agreed.count(False) - allowed) <= math.sqrt(allowed):  # a narrow pass or a narrow miss alike
        log.info("  that is too close to call; varying to %d photos", _MOST_PHOTOS)
        _top_up(trials, usable, _MOST_PHOTOS, run)
        agreed = _agreement(trials)
    agreement = sum(agreed) / len(agreed)
    detail = f"{sum(agreed)} of {len(agreed)} photos, {agreement:.1%}; at least {min_agreement:.1%} needed"
    checks = [Check("status and label agree", agreement >= min_agreement - 1e-9, detail)]
    both, errors = [trial for trial in trials if trial.exact and trial.features], {}
    for name in both[0].exact if both else ():
        pair = (np.concatenate([getattr(trial, side)[name] for trial in both]) for side in ("features", "exact"))
        errors[name] = round(feature_error(*pair), 4)
        checks.append(
            Check(
                f"feature error of {name}",
                errors[name] <= max_error,
                f"{errors[name]:.3f}; at most {max_error:g} allowed",
            )
        )
    given = Counter(trial.result.label for trial in trials if trial.result.label)
    checks.append(
        Check(
            "more than one label is given",
            len(given) > 1,
            ", ".join(f"{name}: {given[name]}" for name in sorted(given)),
        )
    )
    subjects = len({sample.subject for sample in usable} - {""}) or None
    return GateReport(checks, len(agreed), len(usable), subjects, round(agreement, 4), min_agreement, errors)


def _agreement(trials: list[_Trial]) -> list[bool]:
    """A photo that both sides refuse alike would only pad the count."""
    verdicts = [(trial.expected == (trial.result.status, trial.result.label), trial.exact) for trial in trials]
    return [same for same, scored in verdicts if scored or not same]


def _top_up(
    trials: list[_Trial], usable: list[Sample], wanted: int, run: Callable[[list[Path | bytes]], list[_Trial]]
) -> None:
    while (missing := wanted - sum(bool(trial.exact) for trial in trials)) > 0:
        if not usable or len(trials) > _MOST_PHOTOS + 5 * wanted:
            raise DataError(
                "too few of the gate's photos have one clear face: give photos like those that the model will see"
            )
        numbers = range(len(trials), len(trials) + missing)
        copies = map_in_order(
            lambda number: _varied_file(usable[number % len(usable)].path, number), numbers, usable_cores()
        )
        trials += run(list(progress(copies, "varying photos", missing)))


def _varied_file(path: Path, number: int) -> bytes:
    photo, random = Photo(path), np.random.default_rng([7, number])
    image = photo.detail(max(min(photo.size) / _LONGEST_SHORT_SIDE, 1))[0]
    if min(image.size) > _LONGEST_SHORT_SIDE:
        image = image.resize([round(side * _LONGEST_SHORT_SIDE / min(image.size)) for side in image.size])
    return as_jpeg(vary(image, random), int(random.integers(75, 96)))


def _run_both(
    pipelines: Pool[Pipeline], reference: Reference, classes: list[str], photos: list[Path | bytes]
) -> list[_Trial]:
    def run(source: Path | bytes) -> tuple[Result, Arrays]:
        with pipelines.borrow() as pipeline:
            try:
                photo = pipeline.decode(source)
            except PhotoError as error:
                log.warning("  %s: %s", source, error)
                return Result("error"), {}
            return pipeline.classify(photo, pipeline.faces.find(photo), Stopwatch())

    with Crops(reference.recipe, reduced_decoding=False) as crops:
        outcomes = crops.add([Shot(photo) for photo in photos], "reference faces")
        exact = (
            crops.features({role: source.features for role, source in reference.sources.items()}) if len(crops) else {}
        )
    scored = enumerate(reference.labels(exact) if exact else ())
    answers = progress(map_in_order(run, photos, min(usable_cores(), 4)), "running the bundle", len(photos))
    trials = []
    for outcome, (result, features) in zip(outcomes, answers, strict=True):
        if outcome == "ok":
            row, label = next(scored)
            trials.append(
                _Trial(
                    ("ok", classes[label]), {name: table[row, None] for name, table in exact.items()}, result, features
                )
            )
        else:
            trials.append(
                _Trial((outcome if outcome in ("no_face", "multiple_faces") else "error", None), {}, result, features)
            )
    return trials
