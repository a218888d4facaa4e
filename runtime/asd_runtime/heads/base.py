"""The types and the steps that heads share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from asd_runtime.arrays import Array, softmax

Arrays = Mapping[str, Array]
Options = Mapping[str, str | float | int]
_Value = TypeVar("_Value")
_LEAST_LEAD = 1e-3  # of the label's logit: enough to survive rounding to float32


class Verdict(NamedTuple):
    scores: Array  # [photos, classes]
    labels: Array  # [photos], as class indices
    evidence: Array  # [photos, any]: the continuous values behind the scores


def below(named: Mapping[str, _Value], prefix: str) -> dict[str, _Value]:
    """The entries whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)}


def end_to_end(inputs: Arrays) -> Array:
    values = list(inputs.values())
    return values[0] if len(values) == 1 else np.concatenate(values, 1)


def dense(arrays: Arrays, name: str, values: Array) -> Array:
    return values @ arrays[f"{name}.weight"].T + arrays[f"{name}.bias"]


def standardised(arrays: Arrays, name: str, values: Array) -> Array:
    return (values - arrays[f"{name}.mean"]) / arrays[f"{name}.scale"]


def square_norms(values: Array) -> Array:
    return (values * values).sum(-1, keepdims=True)


def unit_length(values: Array) -> Array:
    return values / np.maximum(np.sqrt(square_norms(values)), 1e-30)


def whole_power(values: Array, degree: int) -> Array:
    """`values ** degree` by squaring, which is far faster than numpy's general power."""
    if degree <= 1:
        return values if degree else 0 * values + 1
    half = whole_power(values * values, degree // 2)
    return half * values if degree % 2 else half


def one_hot(indices: Array, count: int) -> Array:
    return (indices[..., None] == np.arange(count)).astype(np.float32)


def log_of(probabilities: Array) -> Array:
    return np.log(np.maximum(probabilities, 1e-30))


def in_favour_of(logits: Array, labels: Array) -> Array:
    """`logits`, with each label's own raised above the others where a vote or a threshold has overruled them."""
    own = labels[:, None] == np.arange(logits.shape[1])
    best_other = np.where(own, -1e30, logits).max(1, keepdims=True)
    return np.where(own, np.maximum(logits, best_other + _LEAST_LEAD), logits)


def calibrated(arrays: Arrays, logits: Array, labels: Array) -> Array:
    """Probabilities by temperature scaling. The label always has the highest."""
    return softmax(in_favour_of(logits / arrays["temperature"], labels))
