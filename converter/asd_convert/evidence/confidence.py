"""What a label's score is worth: how often the label is right, and what `min_confidence` would gain and cost."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from asd_convert.evidence.intervals import Estimate, resample
from asd_convert.evidence.predictions import Predictions

_BINS = 10
_LEVELS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99, 0.999)


@dataclass(frozen=True)
class CalibrationBin:
    score: float  # the mean of its photos
    right: float  # the share of right labels
    photos: int


@dataclass(frozen=True)
class Calibration:
    expected_error: float
    brier: float
    bins: list[CalibrationBin]


@dataclass(frozen=True)
class ConfidenceLevel:
    min_confidence: float
    photos: int  # that keep their label
    answered: float  # their share of all photos, including those without a face
    accuracy: Estimate  # among them


def calibration(found: Predictions) -> Calibration:
    """Of the photos that got a label."""
    scored = found.scored()
    confidence = scored.confidence
    bin_of = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    masks = [bin_of == number for number in np.unique(bin_of)]
    bins = [
        CalibrationBin(float(confidence[mask].mean()), float(scored.right[mask].mean()), int(mask.sum()))
        for mask in masks
    ]
    error = sum(abs(own.score - own.right) * own.photos for own in bins) / len(scored)
    classes = scored.scores.shape[1]
    squares = ((scored.scores - np.eye(classes)[scored.truth]) ** 2).sum(1).mean()
    return Calibration(error, float(squares / 2 if classes == 2 else squares), bins)


def confidence_levels(found: Predictions) -> list[ConfidenceLevel]:
    """Accuracy against the share answered. A level is listed if it holds back more photos than the one before."""
    scored = found.scored()
    levels: list[ConfidenceLevel] = []
    for level in (0.0, *_LEVELS):
        kept = scored[scored.confidence >= level]
        if len(kept) and (not levels or len(kept) < levels[-1].photos):
            accuracy = resample(kept.accuracy, kept.groups)[0]
            levels.append(ConfidenceLevel(level, len(kept), len(kept) / len(found), accuracy))
    return levels
