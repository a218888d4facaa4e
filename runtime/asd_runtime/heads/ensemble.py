"""An LSTM, a deep belief network and an HKELM, joined by weighted voting or by a meta-classifier."""

from __future__ import annotations

import numpy as np

from asd_runtime.arrays import Array, sigmoid, softmax
from asd_runtime.heads import Arrays, Options, Verdict, dense, standardised, whole_power


def score(arrays: Arrays, inputs: Arrays, options: Options) -> Verdict:
    features = np.concatenate(list(inputs.values()), 1)
    logits = [MEMBERS[name](arrays, features) for name in str(options["members"]).split(",")]
    opinions = softmax(np.stack(logits, 1))
    if options["combine"] == "meta":
        scores = softmax(dense(arrays, "meta", opinions.reshape(len(features), -1)))
    elif options["combine"] == "vote":
        scores = arrays["vote.weights"] @ opinions
    else:
        raise ValueError(f"unknown way to combine: {options['combine']}")
    return Verdict(scores, scores.argmax(1), np.hstack([*logits, scores]))


def as_steps(features: Array, width: int) -> Array:
    """[photos, steps, width], with zeros after the last feature."""
    steps = np.zeros((len(features), -(-features.shape[1] // width), width), features.dtype)
    steps.reshape(len(features), -1)[:, : features.shape[1]] = features
    return steps


def lstm(arrays: Arrays, features: Array) -> Array:
    """Gates are in torch's order: input, forget, candidate, output."""
    steps = as_steps(standardised(arrays, "features", features), arrays["lstm.input.weight"].shape[1])
    recurrent = arrays["lstm.recurrent"].T
    size = len(recurrent)
    hidden = cell = np.zeros((len(features), size), np.float32)
    for drive in dense(arrays, "lstm.input", steps).transpose(1, 0, 2):
        total = drive + hidden @ recurrent
        gates = sigmoid(total)
        cell = gates[:, size : 2 * size] * cell + gates[:, :size] * np.tanh(total[:, 2 * size : 3 * size])
        hidden = gates[:, 3 * size :] * np.tanh(cell)
    return dense(arrays, "lstm.output", hidden)


def dbn(arrays: Arrays, features: Array) -> Array:
    values, depth = standardised(arrays, "features", features), 0
    while f"dbn.{depth}.weight" in arrays:
        values, depth = sigmoid(dense(arrays, f"dbn.{depth}", values)), depth + 1
    return dense(arrays, "dbn.output", values)


def unit_length(values: Array) -> Array:
    return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-30)


def hybrid_kernel(
    dots: Array, squares: Array | float, alpha: float, sigma: float, offset: float, degree: float
) -> Array:
    """`alpha * RBF + (1 - alpha) * polynomial`, from two vectors' dot product and the sum of their squared lengths."""
    return alpha * np.exp((dots - squares / 2) / sigma**2) + (1 - alpha) * whole_power(dots + offset, int(degree))


def hkelm(arrays: Arrays, features: Array) -> Array:
    values = standardised(arrays, "features", features)
    values = unit_length(values) if arrays["hkelm.unit_length"] else values
    dots = (values @ arrays["hkelm.centres"].T).astype(np.float64)
    squares = (values.astype(np.float64) ** 2).sum(1, keepdims=True) + arrays["hkelm.square_norms"]
    return hybrid_kernel(dots, squares, *arrays["hkelm.kernel"]) @ arrays["hkelm.weights"]


MEMBERS = {"lstm": lstm, "dbn": dbn, "hkelm": hkelm}
