"""A hybrid-kernel extreme learning machine, solved in closed form in float64."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from asd_convert.heads.base import blocks, class_weights
from asd_convert.heads.ensemble.arrays import hkelm_arrays
from asd_convert.heads.ensemble.member import Hyperparameters, Member, Task
from asd_convert.heads.ensemble.optimizers import Scale
from asd_runtime.arrays import Array
from asd_runtime.heads.base import unit_length
from asd_runtime.heads.ensemble import hybrid_kernel

_SPACE = {
    "c": Scale(0.1, 100, log=True),
    "alpha": Scale(0, 1),
    "sigma": Scale(0.5, 3, log=True),
    "offset": Scale(0, 2),
    "degree": Scale(0.5, 3.49, whole=True),
}


def fit(task: Task, chosen: Hyperparameters) -> dict[str, Array]:
    """The exact machine, whose centres are training rows."""
    rows = unit_length(task.rows)
    parameters = [chosen["alpha"], chosen["sigma"], chosen["offset"], max(chosen["degree"], 1)]
    targets = np.eye(task.classes)[task.labels]
    costs = chosen["c"] * class_weights(task.labels, task.classes)[task.labels].astype(np.float64)

    def gram(left: Array, right: Array) -> Array:
        return hybrid_kernel(left.astype(np.float64) @ right.astype(np.float64).T, 2.0, *parameters)

    if len(rows) <= task.settings.centres:
        system = gram(rows, rows)
        system[np.diag_indices(len(rows))] += 1 / costs
        weights = scipy.linalg.solve(system, targets, assume_a="pos", overwrite_a=True)
        return hkelm_arrays(rows, weights, parameters, unit=True)
    # The same objective with the solution held to a subset of centres (Nystroem), so memory stays fixed.
    subset = np.random.default_rng(task.seed).choice(len(rows), task.settings.centres, replace=False)
    centres = rows[np.sort(subset)]
    system = gram(centres, centres)
    pull = np.zeros((len(centres), task.classes))
    for block in blocks(len(rows)):
        roots = np.sqrt(costs[block, None])
        kernel = gram(rows[block], centres) * roots
        system += kernel.T @ kernel
        pull += kernel.T @ (targets[block] * roots)
    system[np.diag_indices(len(centres))] += 1e-10 * np.trace(system) / len(centres)
    weights = scipy.linalg.cho_solve(scipy.linalg.cho_factor(system, overwrite_a=True), pull)
    return hkelm_arrays(centres, weights, parameters, unit=True)


MEMBER = Member(_SPACE, fit, ("hkelm.weights",))
