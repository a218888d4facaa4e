"""An LSTM, a deep belief network and an HKELM, joined by weighted voting or by a meta-classifier."""

from __future__ import annotations

import numpy as np

from asd_runtime.arrays import Array, sigmoid, softmax
from asd_runtime.heads.base import (
    Arrays,
    Options,
    Verdict,
    calibrated,
    dense,
    end_to_end,
    log_of,
    square_norms,
    standardised,
    unit_length,
    whole_power,
)


def score(arrays: Arrays, inputs: Arrays, options: Options) -> Verdict:
    features = standardised(arrays, "features", end_to_end(inputs))
    logits = [MEMBERS[name](arrays, features) for name in str(options["members"]).split(",")]
    joint = combined(arrays, softmax(np.stack(logits, 1)), str(options["combine"]))
    labels = joint.argmax(1)
    scores = calibrated(arrays, log_of(joint), labels) if "temperature" in arrays else joint
    return Verdict(scores, labels, np.concatenate([*logits, joint], 1))


def combined(arrays: Arrays, opinions: Array, combine: str) -> Array:
    """[photos, classes], from the members' probabilities as [photos, members, classes]."""
    if combine == "meta":
        return softmax(dense(arrays, "meta", opinions.reshape(len(opinions), -1)))
    if combine == "vote":
        return (arrays["vote.weights"][:, None] * opinions).sum(1)
    raise ValueError(f"unknown way to combine: {combine}")


def as_steps(features: Array, width: int) -> Array:
    """[photos, steps, width], with zeros after the last feature."""
    if missing := -features.shape[1] % width:
        features = np.concatenate([features, np.zeros((len(features), missing), features.dtype)], 1)
    return features.reshape(len(features), -1, width)


def lstm(arrays: Arrays, features: Array) -> Array:
    """Gates are in torch's order: input, forget, candidate, output."""
    drives = dense(arrays, "lstm.input", as_steps(features, arrays["lstm.input.weight"].shape[1]))
    recurrent = arrays["lstm.recurrent"].T
    size = len(recurrent)
    hidden = cell = np.zeros((len(features), size), np.float32)
    for step in range(drives.shape[1]):
        total = drives[:, step] + hidden @ recurrent
        gates = sigmoid(total)
        candidate = np.tanh(total[:, 2 * size : 3 * size])
        cell = gates[:, size : 2 * size] * cell + gates[:, :size] * candidate
        hidden = gates[:, 3 * size :] * np.tanh(cell)
    return dense(arrays, "lstm.output", hidden)


def dbn(arrays: Arrays, features: Array) -> Array:
    depth = 0
    while f"dbn.{depth}.weight" in arrays:
        features = sigmoid(dense(arrays, f"dbn.{depth}", features))
        depth += 1
    return dense(arrays, "dbn.output", features)


def hybrid_kernel(
    dots: Array, squares: Array | float, alpha: float, sigma: float, offset: float, degree: float
) -> Array:
    """`alpha * RBF + (1 - alpha) * polynomial`, from two vectors' dot product and the sum of their squared lengths."""
    return alpha * np.exp((dots - squares / 2) / sigma**2) + (1 - alpha) * whole_power(dots + offset, int(degree))


def hkelm_points(arrays: Arrays, features: Array) -> Array:
    """The features, as the kernel compares them with the centres."""
    return unit_length(features) if arrays["hkelm.unit_length"] else features


def hkelm(arrays: Arrays, features: Array) -> Array:
    """It computes as precisely as its weights are stored."""
    weights = arrays["hkelm.weights"]
    values = hkelm_points(arrays, features)
    dots = (values @ arrays["hkelm.centres"].T).astype(weights.dtype)
    squares = square_norms(values.astype(weights.dtype)) + arrays["hkelm.square_norms"]
    return hybrid_kernel(dots, squares, *arrays["hkelm.kernel"].tolist()) @ weights


# Each gives logits from standardised features.
MEMBERS = {"lstm": lstm, "dbn": dbn, "hkelm": hkelm}
