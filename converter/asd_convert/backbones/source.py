"""Open a backbone by its name. Other packages import from here; a framework loads only when its model is asked for."""

from __future__ import annotations

import importlib
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from asd_convert.backbones.base import BackboneInfo, Request, SourceModel
from asd_convert.backbones.normalisation import Normalisation, Preprocessing
from asd_convert.backbones.registry import ADAPTERS, CUSTOM, find_architecture
from asd_convert.backbones.weights import framework_of, is_file, origin_of, weights_key
from asd_convert.errors import WeightsError
from asd_runtime.errors import AsdError, brief

__all__ = [
    "BackboneInfo",
    "Normalisation",
    "Preprocessing",
    "SourceModel",
    "is_file",
    "load_source",
    "restore_source",
    "weights_key",
]


def load_source(
    name: str,
    weights: Any = None,
    *,
    size: int = 0,
    width: int = 0,
    seed: int = 0,
    offline: bool = False,
    preprocessing: Preprocessing | None = None,
    classifier: bool = False,
) -> SourceModel:
    """A backbone in its own framework, without its classifier.

    Args:
        name: A row of `BACKBONES` or `FRAMEWORK:NAME`, optionally cut as `NAME@STAGE` or `NAME@STAGE/GRID`.
        weights: None for the pretrained ones, "random", a file, or a live torch or Keras model.
        size: The input's height, and its width unless `width` is given. 0 takes the model's own.
        width: The width of an input that is not square.
        seed: Of random weights.
        offline: Fail instead of downloading.
        preprocessing: Changes to the model's own normalisation.
        classifier: The weights are a whole classifier's. Its last layer is kept, as the result's `last_layer`.
    """
    architecture = find_architecture(name)
    weights_key(weights)
    if origin_of(weights) == "user":
        _check_framework(name, architecture.framework, weights)
    request = Request(
        name=name,
        architecture=architecture,
        weights=weights,
        size=size or architecture.size,
        width=width,
        seed=seed,
        offline=offline,
        classifier=classifier,
    )
    source = _open(request)
    if preprocessing:
        source.info = replace(source.info, normalisation=preprocessing.applied_to(source.info.normalisation))
    return source


def restore_source(info: BackboneInfo, suffix: str, content: bytes) -> SourceModel:
    """The model that was stored, exactly: nothing more is dropped from it.

    Args:
        info: The stored model's `info`.
        suffix: Its `suffix`.
        content: What its `serialize` gave, in this release or an earlier one.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"weights{suffix}")
        path.write_bytes(content)
        source = _open(Request(info.name, find_architecture(info.name), path, info.size, info.width, stored=info))
    source.info = info
    return source


def _open(request: Request) -> SourceModel:
    module, adapter = ADAPTERS[request.architecture.framework].split(":")
    try:
        return getattr(importlib.import_module(module), adapter)(request)
    except (AsdError, ImportError):  # a missing framework is reported with the extra that has it
        raise
    except Exception as error:  # each framework and file format has its own kinds
        what = request.weights if is_file(request.weights) else "the weights"
        raise WeightsError(
            f"cannot load {what} as {request.name} ({brief(error)}): give weights of that architecture"
        ) from error


def _check_framework(name: str, framework: str, weights: Any) -> None:
    found = framework_of(weights)
    if found == framework or (found == "torch" and framework in ("timm", "torchvision")):
        return
    if found == "torch" and is_file(weights) and Path(weights).suffix.lower() not in (".pt", ".pth", ".safetensors"):
        return  # an unknown suffix says nothing
    what = weights if is_file(weights) else "the model"
    remedy = "timm:NAME or torchvision:NAME" if found == "torch" else f"{found}:{CUSTOM}"
    raise WeightsError(f"{what} is for {found}, but {name} is for {framework}: name the backbone {remedy}")
