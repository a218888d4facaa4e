"""Optional attentional fusion, then one-against-one SVMs that vote, as libsvm and scikit-learn do."""

from __future__ import annotations

import functools

import numpy as np

from asd_runtime.arrays import Array, softmax
from asd_runtime.heads.base import (
    Arrays,
    Options,
    Verdict,
    calibrated,
    one_hot,
    standardised,
    whole_power,
)
from asd_runtime.heads.features import joined, transformed


def score(arrays: Arrays, inputs: Arrays, options: Options) -> Verdict:
    decisions = decision_values(arrays, joined(arrays, inputs), options)
    if "temperature" in arrays:
        margins, labels = margins_and_labels(arrays, decisions)
        scores = calibrated(arrays, margins, labels)
    else:
        scores = vote_shares(arrays, decisions)
        labels = scores.argmax(1)
    return Verdict(scores, labels, decisions.reshape(len(scores), -1))


def prepared(arrays: Arrays, features: Array) -> Array:
    """The joined features, as the kernel compares them with the support vectors."""
    return standardised(arrays, "svm", transformed(arrays, features))


def decision_values(arrays: Arrays, features: Array, options: Options) -> Array:
    """[photos, members, pairs of classes]. A positive value speaks for the pair's first class."""
    points = prepared(arrays, features)
    # Members that see the same features with the same gamma share one row of kernel values.
    weighted = points * arrays["svm.feature_counts"][:, None]
    dots = weighted @ arrays["svm.support_vectors"].T
    squares: Array | float = 0.0
    if options["kernel"] == "rbf":
        squares = (weighted * points).sum(-1, keepdims=True) + arrays["svm.square_norms"][:, None]
    values = kernel(options, arrays["svm.gamma"][:, None, None], dots, squares)
    return (values @ arrays["svm.coefficients"].transpose(0, 2, 1)).transpose(1, 0, 2) + arrays["svm.intercepts"]


def kernel(options: Options, gamma: Array | float, dots: Array, squares: Array | float) -> Array:
    """From two vectors' dot product and the sum of their squared lengths."""
    match options["kernel"]:
        case "linear":
            return dots
        case "poly":
            return whole_power(gamma * dots + float(options["coef0"]), int(options["degree"]))
        case "sigmoid":
            return np.tanh(gamma * dots + float(options["coef0"]))
        case "rbf":
            return np.exp(gamma * (2 * dots - squares))
        case unknown:
            raise ValueError(f"unknown kernel {unknown}")


def vote_shares(arrays: Arrays, decisions: Array) -> Array:
    """[photos, classes]. Each member votes for the class that wins most of its pairs."""
    first, second = pairs_of(decisions.shape[-1])
    present = arrays["svm.pair_present"].astype(np.float32)
    first_wins = (decisions > 0).astype(np.float32) * present
    wins = first_wins @ first + (present - first_wins) @ second
    return one_hot(wins.argmax(-1), first.shape[1]).astype(decisions.dtype).mean(1)


def margins_and_labels(arrays: Arrays, decisions: Array) -> tuple[Array, Array]:
    """Each class's mean decision value against the others, and the winner of the vote. The margins break ties."""
    first, second = pairs_of(decisions.shape[-1])
    margins = decisions.mean(1) @ (first - second) / first.shape[1]
    tie_break = softmax(margins) / (2 * decisions.shape[1])  # less than one vote
    return margins, (vote_shares(arrays, decisions) + tie_break).argmax(1)


@functools.lru_cache(maxsize=8)
def pairs_of(count: int) -> tuple[Array, Array]:
    """The first and the second class of each of `count` pairs, one-hot."""
    classes = round((1 + (1 + 8 * count) ** 0.5) / 2)
    first, second = np.triu_indices(classes, 1)
    return one_hot(first, classes), one_hot(second, classes)
