"""A hybrid-kernel extreme learning machine, solved in closed form in float64."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from asd_convert.heads import class_weights
from asd_convert.learn.optimizers import Scale
from asd_runtime.arrays import Array
from asd_runtime.heads import Arrays, standardised
from asd_runtime.heads.ensemble import hybrid_kernel, unit_length

SPACE = {
    "c": Scale(0.1, 100, log=True),
    "alpha": Scale(0, 1),
    "sigma": Scale(0.5, 3, log=True),
    "offset": Scale(0, 2),
    "degree": Scale(0.5, 3.49, whole=True),
}
OUTPUT_ARRAYS = ("hkelm.weights",)
_BLOCK = 1024


def fit(
    scales: Arrays, features: Array, labels: Array, settings: Any, seed: int, *, c: float, **kernel: float
) -> Arrays:
    rows = unit_length(standardised(scales, "features", features))
    parameters = [kernel["alpha"], kernel["sigma"], kernel["offset"], max(kernel["degree"], 1)]
    classes = int(labels.max()) + 1
    targets, costs = np.eye(classes)[labels], c * class_weights(labels, classes)[labels].astype(np.float64)

    def gram(left: Array, right: Array) -> Array:
        return hybrid_kernel(left.astype(np.float64) @ right.astype(np.float64).T, 2.0, *parameters)

    if len(rows) <= settings.centres:
        centres, system = rows, gram(rows, rows)
        system[np.diag_indices(len(rows))] += 1 / costs
        weights = scipy.linalg.solve(system, targets, assume_a="pos", overwrite_a=True)
    else:
        # The same objective with the solution held to a subset of centres (Nystroem), so memory stays fixed.
        centres = rows[np.sort(np.random.default_rng(seed).choice(len(rows), settings.centres, replace=False))]
        system, pull = gram(centres, centres), np.zeros((len(centres), classes))
        for start in range(0, len(rows), _BLOCK):
            part = slice(start, start + _BLOCK)
            block = gram(rows[part], centres) * np.sqrt(costs[part, None])
            system += block.T @ block
            pull += block.T @ (targets[part] * np.sqrt(costs[part, None]))
        system[np.diag_indices(len(centres))] += 1e-10 * np.trace(system) / len(centres)
        weights = scipy.linalg.cho_solve(scipy.linalg.cho_factor(system, overwrite_a=True), pull)
    return hkelm_arrays(centres, weights, parameters, unit=True)


def hkelm_arrays(centres: Array, weights: Array, parameters: list[float], *, unit: bool) -> dict[str, Array]:
    """`parameters` are alpha, sigma, the polynomial's offset and its degree."""
    return {
        "hkelm.centres": centres,
        "hkelm.square_norms": (centres.astype(np.float64) ** 2).sum(1),
        "hkelm.weights": weights,
        "hkelm.kernel": np.array(parameters, np.float64),
        "hkelm.unit_length": np.array(unit),
    }
