"""What happens to the inputs before a classifier: attentional fusion, and an imported pipeline's steps."""

from __future__ import annotations

import itertools

import numpy as np

from asd_runtime.arrays import Array, relu, sigmoid
from asd_runtime.heads.base import Arrays, dense, end_to_end, standardised, unit_length


def joined(arrays: Arrays, inputs: Arrays) -> Array:
    """The inputs as one vector: fused if the arrays hold a fusion, or else end to end."""
    if "fusion.first.weight" not in arrays:
        return end_to_end(inputs)
    first, second = inputs.values()
    first = dense(arrays, "fusion.first", first)
    second = dense(arrays, "fusion.second", second)
    both = first + second
    local = dense(arrays, "fusion.local_out", relu(dense(arrays, "fusion.local_in", both)))
    whole = dense(arrays, "fusion.whole_out", relu(dense(arrays, "fusion.whole_in", both)))
    return first + sigmoid(local + whole) * (second - first)


def transformed(arrays: Arrays, values: Array) -> Array:
    """`values` after `step0`, `step1` and so on: each is a scaler, a projection or a normalizer."""
    for number in itertools.count():
        step = f"step{number}"
        if f"{step}.mean" in arrays:
            values = standardised(arrays, step, values)
        elif f"{step}.weight" in arrays:
            values = dense(arrays, step, values)
        elif f"{step}.norm" in arrays:
            values = _normalised(values, int(arrays[f"{step}.norm"].item()))
        else:
            break
    return values


def _normalised(values: Array, norm: int) -> Array:
    """By the L1 or the L2 norm, or with 0, by the largest magnitude."""
    if norm == 2:
        return unit_length(values)
    sizes = np.abs(values)
    return values / np.maximum(sizes.sum(1, keepdims=True) if norm else sizes.max(1, keepdims=True), 1e-30)
