"""The rows that a head is fitted on: each usable photo, and varied copies of it."""

from __future__ import annotations

from collections import Counter

import numpy as np

from asd_convert.data.dataset import Sample
from asd_convert.data.extract import Crops, Shot
from asd_convert.errors import DataError
from asd_convert.support.progress import log
from asd_runtime.arrays import Array

_MOST_COPIES = 12
_REASONS = {"no_face": "no face was found", "multiple_faces": "it has several faces of similar size"}


def add_photos(crops: Crops, samples: list[Sample]) -> tuple[Array, dict[int, str]]:
    """The indices of the samples with a usable face, which become the first crops, and why the others have none."""
    outcomes = crops.add([Shot(sample.path) for sample in samples], "finding faces")
    skipped = {index: _REASONS.get(outcome, outcome) for index, outcome in enumerate(outcomes) if outcome != "ok"}
    usable = Counter(sample.label for index, sample in enumerate(samples) if index not in skipped)
    for index, reason in skipped.items():
        if not usable[samples[index].label]:
            raise DataError(
                f"the class {samples[index].label!r} has no usable photo ({samples[index].path}: {reason}): "
                "add photos with one clear face, or pass --set face=none if they are already cropped"
            )
    if skipped:
        log.info("  %d have no usable face; they are listed at the end", len(skipped))
    return np.flatnonzero(np.array(outcomes) == "ok"), skipped


def add_copies(crops: Crops, samples: list[Sample], photos: Array, seed: int) -> Array:
    """Vary the given samples as the recipe says. Returns the sample that each new crop came from."""
    training = crops.recipe.training
    copies = max(min(-(-training.augment_to // len(photos)) - 1, _MOST_COPIES), training.least_copies)
    sources = np.tile(photos, copies)
    shots = [Shot(samples[photo].path, (seed, number)) for number, photo in enumerate(sources)]
    return sources[np.array([outcome == "ok" for outcome in crops.add(shots, "augmenting")], bool)]


def list_skipped(samples: list[Sample], skipped: dict[int, str]) -> dict[str, str]:
    named = {str(samples[index].path): reason for index, reason in skipped.items()}
    if named:
        log.warning("%d of %d photos are left out:", len(named), len(samples))
    for path, reason in named.items():
        log.warning("  %s: %s", path, reason)
    return named
