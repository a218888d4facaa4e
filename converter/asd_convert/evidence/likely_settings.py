"""Find the settings under which the float pipeline comes nearest to a user's own outputs.

The search makes the one change that helps most, again and again until none helps clearly. It tries them on a few dozen
photos, and reports the winner's result on all.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args, get_type_hints

import numpy as np
from scipy.optimize import linear_sum_assignment

from asd_convert.backbones.normalisation import NORMALISATIONS, Preprocessing
from asd_convert.evidence.trials import Answer, Reference
from asd_runtime.arrays import Array
from asd_runtime.crop import Crop

# Labels can agree while every score is off. INT8 and another library's resizing move scores by a hundredth or two.
MAX_SCORE_GAP = 0.05
_TRIED_PHOTOS = 40
_MOST_CHANGES = 5
_EXACT = 0.002
_CLEAR_GAIN = 0.9  # a setting must leave at most this share of the distance, or it may only fit the noise
_CENTRES = (1.0, 0.95, 0.875)
_MARGINS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
_SIZES = (48, 64, 96, 112, 128, 160, 192, 224, 256, 299)
_FACE_STAGES = ("none", "mtcnn")  # which need no download


@dataclass(frozen=True)
class Match:
    agreeing: int
    photos: int
    score_gap: float | None  # the mean of each photo's largest difference in probability

    @property
    def distance(self) -> float:
        """Scores tell a near miss from a wide one, which labels cannot."""
        return 1 - self.agreeing / self.photos if self.score_gap is None else self.score_gap

    def suffices(self, min_agreement: float) -> bool:
        return self.agreeing >= min_agreement * self.photos - 1e-9 and (self.score_gap or 0) <= MAX_SCORE_GAP

    def __str__(self) -> str:
        labels = f"{self.agreeing} of {self.photos} labels, {self.agreeing / self.photos:.1%}"
        return labels if self.score_gap is None else f"{labels}, and scores {self.score_gap:.3f} apart on average"


@dataclass(frozen=True)
class Outputs:
    """What the user's own script gave."""

    photos: list[Path]
    labels: list[str]
    scores: Array | None  # [photos, classes]

    def among(self, rows: Sequence[int]) -> Outputs:
        scores = None if self.scores is None else self.scores[list(rows)]
        return Outputs([self.photos[row] for row in rows], [self.labels[row] for row in rows], scores)

    def match(self, answers: Sequence[Answer]) -> Match:
        """A photo without a label counts as wholly different."""
        agreeing = sum(answer.label == label for answer, label in zip(answers, self.labels, strict=True))
        if self.scores is None:
            return Match(agreeing, len(answers), None)
        pairs = zip(answers, self.scores, strict=True)
        gaps = [np.abs(own - answer.scores).max() if answer.label else 1 for answer, own in pairs]
        return Match(agreeing, len(answers), float(np.mean(gaps)))


@dataclass(frozen=True)
class _Guess:
    reference: Reference
    colouring: dict[str, str]  # `normalise` and `colours`, where they were changed

    def with_crop(self, **changes: Any) -> Iterator[_Guess]:
        """Nothing, if no crop has these settings."""
        recipe = self.reference.recipe
        with contextlib.suppress(ValueError):
            recipe = replace(recipe, crop=replace(recipe.crop, **changes))
        if recipe != self.reference.recipe:
            yield replace(self, reference=replace(self.reference, recipe=recipe))

    def settings(self) -> dict[str, Any]:
        recipe = self.reference.recipe
        return {"face": recipe.face.stage, **vars(recipe.crop), **self.colouring}


def suggest_settings(
    outputs: Outputs, reference: Reference, answers: list[Answer], min_agreement: float
) -> tuple[str, Match]:
    """The options of `import` that match `outputs` best, and how well. `answers` are the `reference`'s."""
    reordered = _reordered(outputs, reference, answers)
    if reordered.classes != reference.classes:
        match = outputs.match([_renamed(answer, reference.classes, reordered.classes) for answer in answers])
        if match.suffices(min_agreement):
            return f"--classes {shlex.join(reordered.classes)}", match
    in_rgb = all(source.info.normalisation.colours == "rgb" for source in reference.sources.values())
    start = _Guess(reference, {"colours": "rgb"} if in_rgb else {})
    best = _search(start, outputs.among(_telling_rows(outputs, answers)))
    before = start.settings()
    changed = [f"--set {key}={value}" for key, value in best.settings().items() if before.get(key) != value]
    return " ".join(changed), outputs.match(best.reference.answers(outputs.photos) if changed else answers)


def _reordered(outputs: Outputs, reference: Reference, answers: list[Answer]) -> Reference:
    """With the classes named in the order that agrees most."""
    classes = reference.classes
    counts = np.zeros((len(classes), len(classes)))
    for answer, label in zip(answers, outputs.labels, strict=True):
        if answer.label:
            counts[classes.index(answer.label), classes.index(label)] += 1
    _, order = linear_sum_assignment(counts, maximize=True)
    return replace(reference, classes=[classes[index] for index in order])


def _renamed(answer: Answer, old: list[str], new: list[str]) -> Answer:
    if not answer.label:
        return answer
    scores = [answer.scores[new.index(name)] for name in old]
    return replace(answer, label=new[old.index(answer.label)], scores=scores)


def _telling_rows(outputs: Outputs, answers: list[Answer]) -> list[int]:
    """Photos whose labels differ and photos whose labels agree, in equal parts if there are enough of both."""
    shuffled = np.random.default_rng(0).permutation(len(answers)).tolist()
    differing = [row for row in shuffled if answers[row].label != outputs.labels[row]]
    agreeing = [row for row in shuffled if answers[row].label == outputs.labels[row]]
    alternating = [row for pair in itertools.zip_longest(differing, agreeing) for row in pair if row is not None]
    return alternating[:_TRIED_PHOTOS]


def _search(start: _Guess, outputs: Outputs) -> _Guess:
    distances: dict[str, float] = {}

    def distance(guess: _Guess) -> float:
        key = repr(guess.settings())
        if key not in distances:
            distances[key] = outputs.match(guess.reference.answers(outputs.photos)).distance
        return distances[key]

    best = start
    for _ in range(_MOST_CHANGES):
        nearest = best
        for guess in _neighbours(best):
            if distance(guess) < _EXACT:
                return guess
            nearest = min(nearest, guess, key=distance)
        if distance(nearest) >= _CLEAR_GAIN * distance(best):
            break
        best = nearest
    return best


def _neighbours(guess: _Guess) -> Iterator[_Guess]:
    for variations in (_colourings, _framings, _interpolations, _margins, _face_stages, _sizes):
        yield from variations(guess)


def _colourings(guess: _Guess) -> Iterator[_Guess]:
    reference = guess.reference
    is_grey = any(source.info.normalisation.channels == 1 for source in reference.sources.values())
    for normalise, colours in itertools.product(["backbone", *NORMALISATIONS], ["rgb", "bgr", "grey"]):
        if (is_grey and colours != "grey") or (normalise == "caffe" and colours != "bgr"):
            continue
        sources = {role: copy.copy(source) for role, source in reference.sources.items()}
        for source in sources.values():
            normalisation = Preprocessing(normalise, colours).applied_to(source.info.normalisation)
            source.info = replace(source.info, normalisation=normalisation)
        numbers = {} if normalise == "backbone" else {"normalise": normalise}
        if numbers and reference.recipe.mean:
            numbers |= {"mean": "none", "std": "none"}
        yield _Guess(replace(reference, sources=sources), guess.colouring | numbers | {"colours": colours})


def _face_stages(guess: _Guess) -> Iterator[_Guess]:
    recipe = guess.reference.recipe
    for stage in _FACE_STAGES if recipe.head.streams == "pixels" else ():
        changed = replace(recipe, face=replace(recipe.face, stage=stage))
        yield replace(guess, reference=replace(guess.reference, recipe=changed))


def _framings(guess: _Guess) -> Iterator[_Guess]:
    for shape in _choices("shape"):
        yield from guess.with_crop(shape=shape, centre=0.0)
    for centre in _CENTRES:
        yield from guess.with_crop(shape="stretch", centre=centre)


def _margins(guess: _Guess) -> Iterator[_Guess]:
    """Together with the shape, since a wrong shape is partly made up for by a wrong margin."""
    recipe = guess.reference.recipe
    if recipe.face.stage != "none":
        for shape, margin in itertools.product(dict.fromkeys([recipe.crop.shape, "square"]), _MARGINS):
            yield from guess.with_crop(shape=shape, margin=margin)


def _interpolations(guess: _Guess) -> Iterator[_Guess]:
    for interpolation in _choices("interpolation"):
        yield from guess.with_crop(interpolation=interpolation)


def _sizes(guess: _Guess) -> Iterator[_Guess]:
    for size in _SIZES:
        if all(source.takes((size, size)) for source in guess.reference.sources.values()):
            yield from guess.with_crop(size=size, width=0)


def _choices(setting: str) -> tuple[str, ...]:
    return get_args(get_type_hints(Crop)[setting])
