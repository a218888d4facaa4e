"""Open a backbone by its name. Other packages import from here; a framework loads only when its model is asked for."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from asd_convert.backbones.base import BackboneInfo, Normalisation, SourceModel
from asd_convert.backbones.registry import find_architecture
from asd_convert.backbones.weights import is_file, weights_key
from asd_convert.errors import WeightsError
from asd_convert.support.lazy import LazyModule
from asd_runtime.errors import AsdError, brief

if TYPE_CHECKING:
    from asd_convert.backbones import keras_model, timm_model
else:
    keras_model = LazyModule("asd_convert.backbones.keras_model")
    timm_model = LazyModule("asd_convert.backbones.timm_model")

__all__ = ["BackboneInfo", "Normalisation", "SourceModel", "is_file", "load_source", "weights_key"]


def load_source(name: str, weights: Any = None, *, size: int = 0, seed: int = 0, offline: bool = False) -> SourceModel:
    """`weights`: None for the pretrained ones, "random", a file, or a live torch or Keras model."""
    architecture = find_architecture(name)
    weights_key(weights)
    if architecture.framework == "timm" and is_file(weights) and Path(weights).suffix.lower() in (".keras", ".h5"):
        raise WeightsError(
            f"{weights} is a Keras file, but {name} is timm's: name the backbone keras:NAME or keras:custom"
        )
    try:
        if architecture.framework == "keras":
            return keras_model.KerasModel(name, architecture, weights, size or architecture.size, seed, offline)
        return timm_model.TimmModel(name, architecture, weights, size or architecture.size, seed, offline)
    except (AsdError, ImportError):
        raise
    except Exception as error:  # each framework and file format has its own kinds
        what = weights if is_file(weights) else "the weights"
        raise WeightsError(
            f"cannot load {what} as {name} ({brief(error)}): give weights of that architecture"
        ) from error
