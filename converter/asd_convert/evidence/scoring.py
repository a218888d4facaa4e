"""The papers' metrics, with intervals that resample subjects rather than photos."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn import metrics

from asd_convert.evidence.predictions import Predictions
from asd_runtime.arrays import Array

_RESAMPLES, _BINS = 400, 10
RATES = ("precision", "recall", "specificity", "f1", "g_measure")
PER_CLASS = (*RATES, "roc_auc", "average_precision")


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. None where the photos leave it undefined."""

    value: float | None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        interval = "" if self.low is None else f" ({self.low:.3f} to {self.high:.3f})"
        return "undefined" if self.value is None else f"{self.value:.3f}{interval}"


def resample(statistic: Callable[[Array], Array], groups: Array, *, shares: bool = True) -> list[Estimate]:
    """`statistic` takes a weight for each photo. With `shares`, its values lie between 0 and 1."""
    owner, random = np.unique(groups, return_inverse=True)[1], np.random.default_rng(0)
    count = int(owner.max()) + 1
    with np.errstate(all="ignore"):
        values = statistic(np.ones(len(groups)))
        draws = np.array(
            [statistic(random.multinomial(count, np.full(count, 1 / count))[owner]) for _ in range(_RESAMPLES)]
        )
    estimates = []
    for value, column in zip(values.tolist(), draws.T, strict=True):
        if np.isnan(value) or np.isnan(column).all():
            estimates.append(Estimate(None if np.isnan(value) else value))
            continue
        low, high = np.nanpercentile(column, (2.5, 97.5))
        if shares and low == high:  # resampling cannot doubt a perfect score, but few subjects should
            low, high = binomtest(round(value * count), count).proportion_ci(method="wilson")
        estimates.append(Estimate(value, min(float(low), value), max(float(high), value)))
    return estimates


def confusion(found: Predictions, weights: Array | None = None) -> Array:
    """[true class, given label]"""
    classes = found.scores.shape[1]
    return np.bincount(found.truth * classes + found.labels, weights, classes**2).reshape(classes, classes)


def accuracy(found: Predictions) -> Estimate:
    """A photo without a label counts as wrong."""
    return resample(lambda weights: np.array([np.average(found.labels == found.truth, weights=weights)]), found.groups)[
        0
    ]


def balanced_accuracy(found: Predictions, weights: Array) -> float:
    """A photo without a label counts as wrong."""
    return float(
        np.nanmean(
            np.bincount(found.truth, weights * (found.labels == found.truth)) / np.bincount(found.truth, weights)
        )
    )


def summarise(found: Predictions, classes: list[str], prevalence: dict[str, float] | None = None) -> dict[str, Any]:
    """Every metric of the scored photos. Each class is taken against the rest; macro values are their means."""
    found, prevalence = found.scored(), prevalence or {}
    orders = np.argsort(-found.scores.T, axis=1, kind="stable")

    def statistic(weights: Array) -> Array:
        table = np.array(
            [
                *_rates(confusion(found, weights)),
                *np.transpose([_areas(found, i, order, weights) for i, order in enumerate(orders)]),
            ]
        )
        predictive = [_predictive(share, *table[1:3, classes.index(name)]) for name, share in prevalence.items()]
        present = np.bincount(found.truth, weights, len(classes)) > 0
        right = np.average(found.labels == found.truth, weights=weights)
        return np.concatenate([[right], table[:, present].mean(1), table.T.ravel(), *predictive])

    estimates = iter(resample(statistic, found.groups))
    return {
        "accuracy": next(estimates),
        "macro": {metric: next(estimates) for metric in PER_CLASS},
        "per_class": {name: {metric: next(estimates) for metric in PER_CLASS} for name in classes},
        "predictive_values": {
            name: {"prevalence": share, "positive": next(estimates), "negative": next(estimates)}
            for name, share in prevalence.items()
        },
        "confusion": confusion(found).tolist(),
        "roc": {name: _roc(found, index) for index, name in enumerate(classes)},
        "calibration": _calibration(found),
    }


def _rates(matrix: Array) -> list[Array]:
    hits, actual, given = matrix.diagonal(), matrix.sum(1), matrix.sum(0)
    precision, recall, others = np.where(given > 0, hits / given, 0), hits / actual, matrix.sum() - actual
    return [
        precision,
        recall,
        (others - given + hits) / others,
        2 * hits / (actual + given),
        np.sqrt(precision * recall),
    ]


def _areas(found: Predictions, index: int, order: Array, weights: Array) -> tuple[float, float]:
    """The ROC AUC and the average precision. scikit-learn's would sort again for each resample."""
    last_of_ties = np.append(np.diff(found.scores[order, index]) != 0, True)
    positive = found.truth[order] == index
    hits, misses = (np.append(0, np.cumsum(weights[order] * side)[last_of_ties]) for side in (positive, ~positive))
    precision = np.nan_to_num(hits / (hits + misses))
    return np.trapezoid(hits, misses) / (hits[-1] * misses[-1]), np.diff(hits) @ precision[1:] / hits[-1]


def _predictive(prevalence: float, recall: float, specificity: float) -> list[float]:
    found, false_alarms = recall * prevalence, (1 - specificity) * (1 - prevalence)
    cleared, missed = specificity * (1 - prevalence), (1 - recall) * prevalence
    return [found / (found + false_alarms), cleared / (cleared + missed)]


def _roc(found: Predictions, index: int) -> list[list[float]]:
    """False and true positive rates."""
    positive = found.truth == index
    if positive.all() or not positive.any():
        return [[], []]
    return [rates.round(4).tolist() for rates in metrics.roc_curve(positive, found.scores[:, index])[:2]]


def _calibration(found: Predictions) -> dict[str, Any]:
    """How often the label is right, against the score that it was given."""
    confidence, right = found.scores[np.arange(len(found.labels)), found.labels], found.labels == found.truth
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    rows = [
        {
            "score": float(confidence[bins == own].mean()),
            "right": float(right[bins == own].mean()),
            "photos": int((bins == own).sum()),
        }
        for own in np.unique(bins)
    ]
    error = sum(abs(row["score"] - row["right"]) * row["photos"] for row in rows) / len(right)
    squares = ((found.scores - np.eye(found.scores.shape[1])[found.truth]) ** 2).sum(1).mean()
    return {
        "expected_error": error,
        "brier": float(squares / 2 if found.scores.shape[1] == 2 else squares),
        "bins": rows,
    }
