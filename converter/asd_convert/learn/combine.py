"""Join classifiers' opinions, fitted on their predictions for held-out rows."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from asd_convert.heads import class_weights
from asd_runtime.arrays import Array


def log_loss(logits: Array, labels: Array) -> float:
    """Against slightly softened labels, so that a perfect score on few rows does not ask for certainty."""
    logs = log_softmax(logits, axis=1)
    losses = -0.98 * logs[np.arange(len(labels)), labels] - 0.02 * logs.mean(1)
    return float(np.average(losses, weights=class_weights(labels, logits.shape[1])[labels]))


def fit_temperature(logits: Array, labels: Array) -> float:
    """The divisor that turns a classifier's outputs into honest probabilities."""
    return float(np.exp(minimize_scalar(lambda log: log_loss(logits / np.exp(log), labels), bounds=(-5, 4)).x))


def vote_weights(opinions: Array, labels: Array) -> dict[str, Array]:
    """`opinions` is [rows, members, classes]. A member weighs as the log-odds of its accuracy over chance."""
    classes = opinions.shape[2]
    right = np.average(opinions.argmax(2) == labels[:, None], 0, class_weights(labels, classes)[labels]).clip(
        0.01, 0.99
    )
    weights = np.log(right * (classes - 1) / (1 - right)).clip(1e-3)
    return {"vote.weights": weights / weights.sum()}


def fit_meta(opinions: Array, labels: Array) -> dict[str, Array]:
    from sklearn.linear_model import LogisticRegression

    _, members, classes = opinions.shape
    # One unanimous row for each class keeps a class that validation lacks in the model.
    rows = np.vstack([opinions.reshape(len(labels), -1), np.tile(np.eye(classes), members)])
    labels = np.concatenate([labels, np.arange(classes)])
    return meta_arrays(LogisticRegression(class_weight="balanced", max_iter=1000).fit(rows, labels))


def meta_arrays(model: object) -> dict[str, Array]:
    weight, bias = (np.asarray(getattr(model, name)) for name in ("coef_", "intercept_"))
    if len(weight) == 1:  # for two classes, scikit-learn keeps only the second's log-odds
        weight, bias = np.vstack([0 * weight, weight]), np.concatenate([[0], bias])
    return {"meta.weight": weight, "meta.bias": bias}
