"""The papers' metrics. Each class is taken against the rest, and macro values are the means over classes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np

from asd_convert.evidence.confidence import Calibration, ConfidenceLevel, calibration, confidence_levels
from asd_convert.evidence.intervals import Estimate, resample
from asd_convert.evidence.predictions import Predictions
from asd_runtime.about import HeldOut
from asd_runtime.arrays import Array


@dataclass(frozen=True)
class ClassMetrics:
    precision: Estimate
    recall: Estimate
    specificity: Estimate
    f1: Estimate
    g_measure: Estimate
    roc_auc: Estimate
    average_precision: Estimate


@dataclass(frozen=True)
class PredictiveValues:
    prevalence: float
    positive: Estimate
    negative: Estimate


@dataclass(frozen=True)
class Metrics:
    """Over the photos that got a label, unless a field says otherwise."""

    accuracy: Estimate
    accuracy_of_all: Estimate  # a photo without a label counts as wrong
    balanced_accuracy_of_all: Estimate  # likewise
    macro: ClassMetrics
    per_class: dict[str, ClassMetrics]
    predictive_values: dict[str, PredictiveValues]
    confusion: list[list[int]]  # [true class][given label]
    roc: dict[str, list[list[float]]]  # for each class: the false, then the true positive rates
    calibration: Calibration
    confidence_levels: list[ConfidenceLevel]


@dataclass(frozen=True)
class CrossValidation(Metrics):
    """Pooled over the folds."""

    photos: int
    fold_accuracies: list[float]


def accuracy(found: Predictions) -> Estimate:
    """A photo without a label counts as wrong."""
    return resample(found.accuracy, found.groups)[0]


def balanced_accuracy(found: Predictions) -> Estimate:
    """The mean recall of the classes that have photos. A photo without a label counts as wrong."""
    return resample(found.balanced_accuracy, found.groups)[0]


def held_out(truth: Array, labels: Array, groups: Array, classes: list[str]) -> HeldOut:
    """The accuracy with its interval, and each class's recall, of one photo or more.

    Args:
        truth: Each photo's class, as an index into `classes`.
        labels: The class that it was given. UNSCORED counts as wrong.
        groups: From `groups_of`. The interval resamples these.
        classes: The names.
    """
    found = Predictions(truth, labels, np.zeros((len(truth), 0)), groups)
    estimate = accuracy(found)
    assert estimate.value is not None and estimate.low is not None and estimate.high is not None
    recall = {
        name: float(found.right[truth == index].mean()) if index in truth else None
        for index, name in enumerate(classes)
    }
    return HeldOut(len(truth), estimate.value, [estimate.low, estimate.high], recall)


def measure(found: Predictions, classes: list[str], prevalence: Mapping[str, float] | None = None) -> Metrics:
    """Every metric, with intervals.

    Args:
        found: At least one photo must have a label.
        classes: The names of the scores' columns.
        prevalence: For some classes, their share in real use, which predictive values need.
    """
    scored = found.scored()
    macro, *per_class = _class_metrics(scored)
    shares = prevalence or {}
    return Metrics(
        accuracy=accuracy(scored),
        accuracy_of_all=accuracy(found),
        balanced_accuracy_of_all=balanced_accuracy(found),
        macro=macro,
        per_class=dict(zip(classes, per_class, strict=True)),
        predictive_values={name: _predictive(scored, classes.index(name), share) for name, share in shares.items()},
        confusion=_confusion(scored).tolist(),
        roc={name: _roc(scored, index) for index, name in enumerate(classes)},
        calibration=calibration(found),
        confidence_levels=confidence_levels(found),
    )


def _class_metrics(scored: Predictions) -> list[ClassMetrics]:
    """The macro values, then each class's."""
    orders = np.argsort(-scored.scores.T, axis=1, kind="stable")
    names = [field.name for field in fields(ClassMetrics)]

    def statistic(weights: Array) -> Array:
        matrix = _confusion(scored, weights)
        areas = np.array([_areas(scored, index, order, weights) for index, order in enumerate(orders)])
        columns = _rates(matrix) | {"roc_auc": areas[:, 0], "average_precision": areas[:, 1]}
        table = np.column_stack([columns[name] for name in names])
        has_photos = matrix.sum(1) > 0
        return np.vstack([table[has_photos].mean(0), table])

    estimates = resample(statistic, scored.groups)
    return [ClassMetrics(*estimates[start : start + len(names)]) for start in range(0, len(estimates), len(names))]


def _confusion(scored: Predictions, weights: Array | None = None) -> Array:
    classes = scored.scores.shape[1]
    return np.bincount(scored.truth * classes + scored.labels, weights, classes**2).reshape(classes, classes)


def _rates(matrix: Array) -> dict[str, Array]:
    hits = matrix.diagonal()
    actual = matrix.sum(1)
    given = matrix.sum(0)
    others = matrix.sum() - actual
    precision = np.where(given > 0, hits / given, 0)
    recall = hits / actual
    return {
        "precision": precision,
        "recall": recall,
        "specificity": (others - given + hits) / others,
        "f1": 2 * hits / (actual + given),
        "g_measure": np.sqrt(precision * recall),
    }


def _areas(scored: Predictions, index: int, order: Array, weights: Array) -> tuple[float, float]:
    """The ROC AUC and the average precision. scikit-learn's would sort again for each resample."""
    last_of_ties = np.append(np.diff(scored.scores[order, index]) != 0, True)
    positive = scored.truth[order] == index
    hits = np.append(0, np.cumsum(weights[order] * positive)[last_of_ties])
    false_alarms = np.append(0, np.cumsum(weights[order] * ~positive)[last_of_ties])
    precision = np.nan_to_num(hits / (hits + false_alarms))
    roc_auc = np.trapezoid(hits, false_alarms) / (hits[-1] * false_alarms[-1])
    return roc_auc, np.diff(hits) @ precision[1:] / hits[-1]


def _predictive(scored: Predictions, index: int, prevalence: float) -> PredictiveValues:
    def statistic(weights: Array) -> Array:
        rates = _rates(_confusion(scored, weights))
        hits = rates["recall"][index] * prevalence
        cleared = rates["specificity"][index] * (1 - prevalence)
        missed = prevalence - hits
        false_alarms = 1 - prevalence - cleared
        return np.array([hits / (hits + false_alarms), cleared / (cleared + missed)])

    return PredictiveValues(prevalence, *resample(statistic, scored.groups))


def _roc(scored: Predictions, index: int) -> list[list[float]]:
    from sklearn.metrics import roc_curve  # slow to import, and a cached build needs none of it

    positive = scored.truth == index
    if positive.all() or not positive.any():
        return [[], []]
    return [rates.round(4).tolist() for rates in roc_curve(positive, scored.scores[:, index])[:2]]
