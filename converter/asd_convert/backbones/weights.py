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
_FRAMEWORKS = {".keras": "keras", ".h5": "keras", ".hdf5": "keras", ".onnx": "onnx", ".tflite": "tflite"}


def is_file(weights: Any) -> bool:
    """Whether `weights` is a path, of a file or of a SavedModel folder."""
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
        if Path(weights).is_dir():
            return [file_sha256(path) for path in _saved_model_files(Path(weights))]
        return file_sha256(weights)
    except OSError as error:
        raise WeightsError(f"cannot read {weights} ({brief(error)}): check the path") from error


def origin_of(weights: Any) -> str:
    """What `BackboneInfo.origin` calls these weights."""
    if weights is None:
        return "pretrained"
    return RANDOM if isinstance(weights, str) and weights == RANDOM else "user"


def framework_of(weights: Any) -> str:
    """The framework that a file or a live model belongs to: "keras", "onnx", "tflite" or "torch".

    A SavedModel counts as "tflite", which it is converted to. No framework is loaded to find out.
    """
    if not is_file(weights):
        packages = {kind.__module__.partition(".")[0] for kind in type(weights).__mro__}
        return "keras" if "keras" in packages else "torch"
    path = Path(weights)
    return "tflite" if path.is_dir() else _FRAMEWORKS.get(path.suffix.lower(), "torch")


def _saved_model_files(folder: Path) -> list[Path]:
    if not (folder / "saved_model.pb").is_file():
        raise WeightsError(f"{folder} is a folder without saved_model.pb: give a model's file, or a SavedModel folder")
    return [folder / "saved_model.pb", *sorted(folder.glob("variables/variables.*"))]
