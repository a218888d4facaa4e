"""Join classifiers' opinions, fitted on their predictions for held-out rows."""

from __future__ import annotations

import numpy as np
from sklearn.linear_model import LogisticRegression

from asd_convert.heads.base import row_weights
from asd_runtime.arrays import Array


def vote_weights(opinions: Array, labels: Array) -> dict[str, Array]:
    """`opinions` is [rows, members, classes]. A member weighs as the log-odds of its accuracy over chance."""
    classes = opinions.shape[2]
    right = opinions.argmax(2) == labels[:, None]
    accuracy = np.average(right, 0, row_weights(labels)).clip(0.01, 0.99)
    weights = np.log(accuracy * (classes - 1) / (1 - accuracy)).clip(1e-3)
    return {"vote.weights": (weights / weights.sum()).astype(np.float32)}


def fit_meta(opinions: Array, labels: Array) -> dict[str, Array]:
    _, members, classes = opinions.shape
    # One unanimous row for each class keeps a class that validation lacks in the model.
    rows = np.vstack([opinions.reshape(len(labels), -1), np.tile(np.eye(classes), members)])
    labels = np.concatenate([labels, np.arange(classes)])
    return meta_arrays(LogisticRegression(class_weight="balanced", max_iter=1000).fit(rows, labels))


def meta_arrays(model: LogisticRegression) -> dict[str, Array]:
    weight = model.coef_
    bias = model.intercept_
    if len(weight) == 1:  # for two classes, scikit-learn keeps only the second's log-odds
        weight = np.vstack([0 * weight, weight])
        bias = np.append(0, bias)
    return {"meta.weight": weight.astype(np.float32), "meta.bias": bias.astype(np.float32)}
