"""An HKELM that was solved elsewhere, as an ensemble of one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from asd_convert.errors import WeightsError
from asd_convert.heads.base import Fitted, ImportedHead
from asd_convert.heads.ensemble.arrays import ensemble_spec, hkelm_arrays
from asd_convert.support.lazy import LazyModule
from asd_runtime.arrays import Array

if TYPE_CHECKING:
    from asd_convert.heads.imported import steps
else:
    steps = LazyModule("asd_convert.heads.imported.steps")

_KERNEL = ["alpha", "sigma", "offset", "degree"]
NEEDED = ["centres", "weights", *_KERNEL]


def hkelm_head(given: dict[str, Array], scaler: object, inputs: list[str]) -> ImportedHead:
    """The head that scores as the user's HKELM does.

    Args:
        given: the arrays in `NEEDED`, and optionally `classes` and `unit_length`.
        scaler: the fitted scikit-learn scaler that comes before it, or None.
        inputs: the names of the features that it reads, end to end.
    """
    centres = given["centres"].astype(np.float64)
    weights = given["weights"].astype(np.float64)
    if centres.ndim != 2 or weights.ndim != 2 or len(centres) != len(weights):
        raise WeightsError("the HKELM needs centres [n, features] and weights [n, classes]")
    if any(given[name].size != 1 for name in _KERNEL):
        raise WeightsError(f"the HKELM needs one number for each of {', '.join(_KERNEL)}")
    if given["degree"] % 1 or given["degree"] < 1 or given["sigma"] <= 0:
        raise WeightsError(
            "an HKELM is not supported unless its degree is a whole number from 1 and its sigma is above 0"
        )
    parameters = [given[name].item() for name in _KERNEL]
    arrays = hkelm_arrays(centres, weights, parameters, unit=bool(given.get("unit_length", False)))
    arrays |= steps.scaling_of(scaler, centres.shape[1]).arrays("features")
    arrays["vote.weights"] = np.ones(1, np.float32)
    classes = [str(name) for name in given.get("classes", [])]
    return ImportedHead(Fitted(ensemble_spec(inputs, "hkelm", "vote"), arrays), classes)
