"""Open a whole saved Keras model of version 2 or 3, without running code that is stored in it."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras

from asd_convert.backbones import keras2
from asd_convert.errors import WeightsError

_WRAPPERS = ("TFSMLayer", "TorchModuleWrapper")  # of another file's graph, or of a pickle


def load_whole_model(path: Path) -> Any:
    """The model in a `.keras` or `.h5` file, or None if the file holds only weights."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
            _refuse_code(config, path)
            if _is_keras_2(json.loads(archive.read("metadata.json"))["keras_version"]):
                with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as weights:
                    return keras2.from_archive(config, weights)
    else:
        with h5py.File(path) as file:
            if "model_config" not in file.attrs:
                return None
            config = json.loads(file.attrs["model_config"])
            _refuse_code(config, path)
            if _is_keras_2(keras2.text(file.attrs["keras_version"])):
                return keras2.from_hdf5(config, file["model_weights"])
    return keras.saving.load_model(path, compile=False, safe_mode=True)


def _is_keras_2(version: str) -> bool:
    return version.startswith("2.")


def _refuse_code(config: dict[str, Any], path: Path) -> None:
    for layer in _layers(config):
        kind = layer["class_name"]
        name = layer["config"].get("name")
        if kind == "Lambda" and not keras2.is_scaled_sum(layer):
            cause = f"the Lambda layer {name}, whose Python code is never run from a file"
        elif not _is_known(layer):
            cause = f"{name} of the class {kind}, whose Python code is not in the file"
        else:
            continue
        raise WeightsError(
            f"{path} holds {cause}: where the model loads, save it with model.export(FOLDER) and give that folder"
        )


def _is_known(layer: dict[str, Any]) -> bool:
    kind = layer["class_name"]
    if kind in _WRAPPERS:
        return False
    if kind in keras2.OWN_KINDS or hasattr(keras.layers, kind) or (layer.get("module") or "").startswith("keras."):
        return True
    return keras.saving.get_registered_object(layer.get("registered_name") or kind) is not None


def _layers(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The model, and every layer in it at any depth."""
    yield config
    for layer in config["config"].get("layers", []):
        yield from _layers(layer)
