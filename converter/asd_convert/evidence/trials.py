"""Photos through two pipelines: the float reference, and a candidate that should answer as it does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np

from asd_convert.backbones.source import SourceModel
from asd_convert.data.extract import Crops, Shot
from asd_convert.heads import Fitted
from asd_convert.recipes.recipe import Recipe
from asd_convert.support.progress import log, progress
from asd_runtime.arrays import Array
from asd_runtime.bundle import Bundle
from asd_runtime.errors import PhotoError
from asd_runtime.heads import Arrays
from asd_runtime.pipeline import Stopwatch
from asd_runtime.probes import open_checked
from asd_runtime.threads import Pool, map_in_order, usable_cores

PhotoFile: TypeAlias = Path | bytes
_WORKERS = min(usable_cores(), 4)


@dataclass(frozen=True)
class Answer:
    status: str
    label: str | None = None
    scores: Sequence[float] = ()  # in the order of the classes
    features: Arrays = field(default_factory=dict)  # one row for each input of the head, where they can be seen

    def agrees_with(self, other: Answer) -> bool:
        return self.status == other.status and self.label == other.label


Candidate: TypeAlias = Callable[[Sequence[PhotoFile]], list[Answer]]


@dataclass(frozen=True)
class Reference:
    """The float pipeline: each backbone in its own framework, and the head as it was fitted or imported."""

    recipe: Recipe
    sources: Mapping[str, SourceModel]
    classes: list[str]
    head: Fitted
    labels: Callable[[Arrays], Array]  # from the user's own objects, if there are any

    def answers(self, photos: Sequence[PhotoFile], *, reduced_decoding: bool = False) -> list[Answer]:
        with Crops(self.recipe, reduced_decoding=reduced_decoding) as crops:
            outcomes = crops.add([Shot(photo) for photo in photos], "reference faces")
            scored = iter(self._scored(crops) if len(crops) else ())
        return [next(scored) if outcome == "ok" else _refusal(outcome) for outcome in outcomes]

    def _scored(self, crops: Crops) -> list[Answer]:
        features = crops.features({role: source.features for role, source in self.sources.items()})
        scores = self.head.spec.score(self.head.arrays, features).scores
        answers = []
        for row, label in enumerate(self.labels(features)):
            own_features = {name: table[row, None] for name, table in features.items()}
            answers.append(Answer("ok", self.classes[label], scores[row].tolist(), own_features))
        return answers


class RunningBundle:
    """The candidate that runs a bundle as a device does."""

    def __init__(self, bundle: Bundle) -> None:
        self._pipelines = Pool(lambda: open_checked(bundle, 1), _WORKERS)

    def __call__(self, photos: Sequence[PhotoFile]) -> list[Answer]:
        return list(progress(map_in_order(self._answer, photos, _WORKERS), "running the bundle", len(photos)))

    def _answer(self, source: PhotoFile) -> Answer:
        with self._pipelines.borrow() as pipeline:
            try:
                photo = pipeline.decode(source)
                result, features = pipeline.classify(photo, pipeline.faces.find(photo), Stopwatch())
            except PhotoError as error:
                log.warning("  %s: %s", source if isinstance(source, Path) else "a varied copy", error)
                return Answer("error")
        return Answer(result.status, result.label, list((result.scores or {}).values()), features)


@dataclass(frozen=True)
class Trial:
    """One photo or copy, through both pipelines."""

    original: int  # the number of the photo that it is, or that it was made from
    expected: Answer
    found: Answer

    @property
    def agrees(self) -> bool:
        return self.found.agrees_with(self.expected)

    @property
    def counts(self) -> bool:
        """A photo that both sides refuse alike would only pad the count."""
        return self.expected.status == "ok" or not self.agrees


def run_trials(
    reference: Reference, candidate: Candidate, photos: Sequence[PhotoFile], originals: Sequence[int]
) -> list[Trial]:
    rows = zip(originals, reference.answers(photos), candidate(photos), strict=True)
    return [Trial(original, expected, found) for original, expected, found in rows]


def stacked_features(answers: Sequence[Answer]) -> dict[str, Array]:
    """A [photos, width] array for each input, from the answers that have features."""
    rows = [answer.features for answer in answers if answer.features]
    return {name: np.concatenate([row[name] for row in rows]) for name in (rows[0] if rows else ())}


def _refusal(outcome: str) -> Answer:
    return Answer(outcome if outcome in ("no_face", "multiple_faces") else "error")
