"""An ensemble's description, and an HKELM's arrays, as the runtime reads them."""

from __future__ import annotations

import numpy as np

from asd_convert.heads.base import HIGHEST_SCORE
from asd_runtime.arrays import Array
from asd_runtime.heads import HeadSpec


def ensemble_spec(inputs: list[str], members: str, combine: str) -> HeadSpec:
    options: dict[str, str | float | int] = {"members": members, "combine": combine}
    return HeadSpec("ensemble", inputs, options, "probabilities", HIGHEST_SCORE)


def hkelm_arrays(centres: Array, weights: Array, parameters: list[float], *, unit: bool) -> dict[str, Array]:
    """`parameters` are alpha, sigma, the polynomial's offset and its degree."""
    return {
        "hkelm.centres": centres,
        "hkelm.square_norms": (centres.astype(np.float64) ** 2).sum(1).astype(weights.dtype),
        "hkelm.weights": weights,
        "hkelm.kernel": np.array(parameters, np.float64),
        "hkelm.unit_length": np.array(unit),
    }
