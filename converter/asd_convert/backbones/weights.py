"""What a user may give as weights: nothing, "random", a file, or a live model."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from asd_convert.errors import WeightsError
from asd_convert.support.files import file_sha256
from asd_runtime.errors import brief

RANDOM = "random"
_PICKLES = (".pkl", ".pickle", ".joblib")


def is_file(weights: Any) -> bool:
    return isinstance(weights, os.PathLike) or (isinstance(weights, str) and weights != RANDOM)


def weights_key(weights: Any) -> Any:
    """A file's hash, after checking that it can be read; anything else as it is."""
    if not is_file(weights):
        return weights
    if Path(weights).suffix.lower() in _PICKLES:
        raise WeightsError(
            f"{weights} is a pickle, which can run code: have its author save a classifier with skops.io.dump, "
            "a backbone as safetensors or .keras, and arrays with numpy.savez"
        )
    try:
        return file_sha256(weights)
    except OSError as error:
        raise WeightsError(f"cannot read {weights} ({brief(error)}): check the path") from error


def origin_of(weights: Any) -> str:
    return "pretrained" if weights is None else RANDOM if isinstance(weights, str) and weights == RANDOM else "user"
