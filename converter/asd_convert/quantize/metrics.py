"""How far converted features are from the float ones."""

from __future__ import annotations

import numpy as np

from asd_runtime.arrays import Array

HOPELESS = 1e6  # stands for an error that is not a number


def feature_error(converted: Array, exact: Array) -> float:
    """The error against how much the features vary between photos, which is all that a head can use."""
    exact = exact.astype(np.float64)
    error = np.linalg.norm(converted - exact) / max(float(np.linalg.norm(exact - exact.mean(0))), 1e-60)
    return float(error) if error < HOPELESS else HOPELESS
