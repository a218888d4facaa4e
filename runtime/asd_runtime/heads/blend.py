"""The weighted mean of several classifiers' probabilities: an imported soft vote or calibrated classifier.

Part number `i` has arrays and options that start with `part<i>.`. It is a linear model or a bag of SVMs, followed by a
link, which turns its outputs into probabilities.
"""

from __future__ import annotations

import numpy as np

from asd_runtime.arrays import Array, relu, sigmoid, softmax
from asd_runtime.heads import svm
from asd_runtime.heads.base import Arrays, Options, Verdict, below, dense
from asd_runtime.heads.features import joined, transformed


def score(arrays: Arrays, inputs: Arrays, options: Options) -> Verdict:
    features = joined(arrays, inputs)
    weights = arrays["blend.weights"]
    prefixes = [f"part{number}." for number in range(len(weights))]
    opinions = [_opinion(below(arrays, prefix), features, below(options, prefix)) for prefix in prefixes]
    scores = (weights[:, None] * np.stack(opinions, 1)).sum(1)
    return Verdict(scores, scores.argmax(1), scores)


def _opinion(arrays: Arrays, features: Array, options: Options) -> Array:
    if "kernel" not in options:
        return _linked(arrays, dense(arrays, "linear", transformed(arrays, features)), options)
    decisions = svm.decision_values(arrays, features, options)
    if options["link"] == "pairwise":
        return _coupled(sigmoid(arrays["link.slope"] * decisions + arrays["link.offset"])).mean(1)
    return _linked(arrays, _one_against_rest(decisions).mean(1), options)


def _linked(arrays: Arrays, outputs: Array, options: Options) -> Array:
    match options["link"]:
        case "softmax":
            return softmax(arrays["link.slope"] * outputs)
        case "sigmoid":
            # Not `sigmoid`, which rounds small values to 0, while their ratios matter here.
            exponents = -(arrays["link.slope"] * outputs + arrays["link.offset"])
            shares = 1 / (1 + np.exp(np.minimum(exponents, 60)))
        case "isotonic":
            ramps = np.minimum(relu((outputs[..., None] - arrays["link.starts"]) / arrays["link.widths"]), 1)
            shares = arrays["link.floor"] + (ramps * arrays["link.rises"]).sum(-1) + 1e-30
        case unknown:
            raise ValueError(f"unknown link {unknown}")
    return shares / shares.sum(1, keepdims=True)


def _one_against_rest(decisions: Array) -> Array:
    """An output for each class, as scikit-learn's `decision_function` gives it."""
    first, second = svm.pairs_of(decisions.shape[-1])
    sums = decisions @ (first - second)
    if len(first) == 1:
        return sums
    first_wins = (decisions >= 0).astype(np.float32)
    return first_wins @ first + (1 - first_wins) @ second + sums / (3 * (np.abs(sums) + 1))


def _coupled(pairwise: Array) -> Array:
    """The class probabilities that fit the pairs' best (Wu, Lin and Weng, 2004, second method), as in libsvm."""
    first, second = svm.pairs_of(pairwise.shape[-1])
    classes = first.shape[1]
    chances = pairwise.reshape(-1, len(first), 1)
    misfits = (1 - chances) * first - chances * second
    normal = misfits.transpose(0, 2, 1) @ misfits + 1
    system = np.concatenate([normal, np.ones((len(normal), classes, 1), np.float32)], 2)
    for pivot in range(classes):  # Gauss-Jordan elimination, since mobile engines have no solver
        row = system[:, pivot : pivot + 1] / system[:, pivot : pivot + 1, pivot : pivot + 1]
        cleared = system - system[:, :, pivot : pivot + 1] * row
        system = np.where(np.arange(classes)[:, None] == pivot, row, cleared)
    shares = relu(system[:, :, classes])
    return (shares / shares.sum(1, keepdims=True)).reshape(*pairwise.shape[:2], classes)
