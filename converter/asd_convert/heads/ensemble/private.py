"""The same HKELM without training rows for centres."""

from __future__ import annotations

import numpy as np

from asd_convert.heads.distillation import Expansion, distil
from asd_convert.heads.ensemble.arrays import hkelm_arrays
from asd_runtime.arrays import Array
from asd_runtime.heads.ensemble import hybrid_kernel


def private_hkelm(arrays: dict[str, Array], photos: int) -> dict[str, Array]:
    """`arrays`, whose HKELM was fitted on so many `photos`, with synthetic centres."""
    parameters = arrays["hkelm.kernel"].tolist()
    unit = bool(arrays["hkelm.unit_length"])

    def kernel(dots: Array, squares: Array) -> Array:
        return hybrid_kernel(dots, squares, *parameters)

    weights = arrays["hkelm.weights"]
    weights = weights - weights.mean(1, keepdims=True)  # a softmax ignores what all classes share
    teacher = Expansion(kernel, arrays["hkelm.centres"].astype(np.float32, copy=False), weights[:, None])
    student = distil([teacher], kernel, photos, classes=weights.shape[1], unit=unit, bias=False)[0]
    return arrays | hkelm_arrays(student.vectors, student.coefficients[:, 0].astype(np.float32), parameters, unit=unit)
