"""How well a classifier, ours or the peer, labels the test photos. A photo without a label counts as wrong."""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.stats import binomtest

from asd_convert.pictures.augment import as_jpeg
from asd_runtime.arrays import Array
from benchmarks.photos import Labelled

_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Answer:
    label: str | None = None
    probability: float | None = None  # of that label, if the scores are probabilities


@dataclass(frozen=True)
class Accuracy:
    photos: int
    value: float
    low: float  # of the 95% interval
    high: float

    @classmethod
    def of(cls, right: int, photos: int) -> Accuracy:
        interval = binomtest(right, photos).proportion_ci(method="wilson")
        return cls(photos, right / photos, float(interval.low), float(interval.high))


@dataclass(frozen=True)
class Answers:
    accuracy: Accuracy
    labelled: float  # the share of photos in which it found exactly one main face
    changed_by_shift: float
    changed_by_jpeg: float
    calibration_error: float | None


@dataclass(frozen=True)
class Trained:
    """The fine-tuned peer."""

    bytes: int
    answers: Answers


def judge(classify: Callable[[bytes], Answer], photos: list[Labelled]) -> Answers:
    answers = [classify(photo.path.read_bytes()) for photo in photos]
    labels = np.array([answer.label for answer in answers], object)
    right = labels == [photo.label for photo in photos]

    def changed_by(change: Callable[[Image.Image], bytes]) -> float:
        return float(np.mean(labels != [classify(change(photo.image())).label for photo in photos]))

    probabilities = np.array([answer.probability for answer in answers], float)
    known = ~np.isnan(probabilities)
    return Answers(
        accuracy=Accuracy.of(int(right.sum()), len(photos)),
        labelled=float(np.mean([label is not None for label in labels])),
        changed_by_shift=changed_by(_shifted),
        changed_by_jpeg=changed_by(lambda image: as_jpeg(image, 90)),
        calibration_error=calibration_error(probabilities[known], right[known]) if known.any() else None,
    )


def calibration_error(probabilities: Array, right: Array) -> float:
    """The expected calibration error: how far confidence lies from accuracy, over bins of equal width."""
    gaps = np.histogram(probabilities, _CALIBRATION_BINS, (0, 1), weights=probabilities - right)[0]
    return float(np.abs(gaps).sum() / len(right))


def _shifted(image: Image.Image) -> bytes:
    """One pixel to the right, as a PNG, so that nothing else changes."""
    moved = image.copy()
    moved.paste(image, (1, 0))
    moved.save(stream := io.BytesIO(), "PNG", compress_level=1)
    return stream.getvalue()
