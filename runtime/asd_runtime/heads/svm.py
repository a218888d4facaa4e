"""Optional attentional fusion, then one-against-one SVMs that vote, as libsvm and scikit-learn do."""

from __future__ import annotations

import functools

import numpy as np

from asd_runtime.arrays import Array, relu, sigmoid
from asd_runtime.heads import Arrays, Options, Verdict, dense, standardised, whole_power


def score(arrays: Arrays, inputs: Arrays, options: Options) -> Verdict:
    decisions = decision_values(arrays, standardised(arrays, "svm", joined(arrays, inputs)), options)
    first, second = _pairs(decisions.shape[-1])
    present = arrays["svm.pair_present"]
    wins = ((decisions > 0) * present) @ first + ((decisions <= 0) * present) @ second
    votes = np.eye(first.shape[1])[wins.argmax(-1)].mean(1)
    return Verdict(votes, votes.argmax(1), decisions.reshape(len(votes), -1))


def joined(arrays: Arrays, inputs: Arrays) -> Array:
    """The inputs as one vector: fused if the arrays hold a fusion, or else end to end."""
    if "fusion.first.weight" not in arrays:
        return np.concatenate(list(inputs.values()), 1)
    first, second = (
        dense(arrays, f"fusion.{side}", x) for side, x in zip(("first", "second"), inputs.values(), strict=True)
    )
    local, whole = (
        dense(arrays, f"fusion.{branch}_out", relu(dense(arrays, f"fusion.{branch}_in", first + second)))
        for branch in ("local", "whole")
    )
    return first + sigmoid(local + whole) * (second - first)


def decision_values(arrays: Arrays, features: Array, options: Options) -> Array:
    """[photos, members, pairs of classes]. A positive value speaks for the pair's first class."""
    # Members that see the same features with the same gamma share one row of kernel values.
    weighted = features * arrays["svm.feature_counts"][:, None].astype(np.float64)
    dots, gamma = weighted @ arrays["svm.support_vectors"].T, arrays["svm.gamma"][:, None, None]
    match options["kernel"]:
        case "linear":
            kernel = dots
        case "poly":
            kernel = whole_power(gamma * dots + options["coef0"], int(options["degree"]))
        case "sigmoid":
            kernel = np.tanh(gamma * dots + options["coef0"])
        case "rbf":
            squares = (weighted * features).sum(-1, keepdims=True) + arrays["svm.square_norms"][:, None]
            kernel = np.exp(gamma * (2 * dots - squares))
        case unknown:
            raise ValueError(f"unknown kernel {unknown}")
    return (kernel @ arrays["svm.coefficients"].transpose(0, 2, 1)).transpose(1, 0, 2) + arrays["svm.intercepts"]


@functools.lru_cache(maxsize=8)
def _pairs(count: int) -> tuple[Array, Array]:
    """Each pair's first and second class, one-hot."""
    classes = round((1 + (1 + 8 * count) ** 0.5) / 2)
    first, second = np.triu_indices(classes, 1)
    return np.eye(classes)[first], np.eye(classes)[second]
