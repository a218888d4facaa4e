"""Accuracy on photos that were made worse."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance

from asd_convert.data.dataset import Sample
from asd_convert.evidence.intervals import Estimate
from asd_convert.evidence.predictions import UNSCORED, Predictions, run
from asd_convert.evidence.scoring import accuracy
from asd_convert.pictures.augment import as_jpeg, blurred, noisy, rotated
from asd_runtime import Model
from asd_runtime.decoding import Source
from asd_runtime.photo import Photo

_MOST_PHOTOS = 100
_CHANGES: dict[str, Callable[[Image.Image], Source]] = {
    "none": lambda image: image,
    "blur, 0.5% of the side": lambda image: blurred(image, 0.005),
    "noise, sigma 15": lambda image: noisy(image, 15, np.random.default_rng(0)),
    "light, x 0.5": lambda image: ImageEnhance.Brightness(image).enhance(0.5),
    "light, x 1.4": lambda image: ImageEnhance.Brightness(image).enhance(1.4),
    "JPEG quality 15": lambda image: as_jpeg(image, 15),
    "rotation, 20 degrees": lambda image: rotated(image, 20),
}


@dataclass(frozen=True)
class Robustness:
    accuracy: Estimate  # a lost face counts as wrong
    unscored: int
    photos: int


def robustness(model: Model, samples: list[Sample], clean: Predictions) -> dict[str, Robustness]:
    """For each change, on some of the samples that got a label in `clean`."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(clean.labels != UNSCORED))[:_MOST_PHOTOS]
    table = {}
    for name, change in _CHANGES.items():
        results = run(model, (change(Photo(samples[row].path).overview()[0]) for row in rows), name, len(rows))
        found = Predictions.of(results, list(model.classes), clean.truth[rows], clean.groups[rows])
        table[name] = Robustness(accuracy(found), len(found) - len(found.scored()), len(found))
    return table
