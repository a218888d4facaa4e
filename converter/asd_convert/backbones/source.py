"""A backbone in its own framework: the float model that every converted file is held to."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from asd_convert.backbones.registry import find_architecture
from asd_convert.errors import WeightsError
from asd_convert.graph.ir import Graph
from asd_convert.support.files import file_sha256
from asd_runtime.arrays import Array
from asd_runtime.errors import AsdError, brief

RANDOM = "random"
Batches = Iterable[tuple[Array, Array]]  # pixels and labels
_PICKLES = (".pkl", ".pickle", ".joblib")


@dataclass(frozen=True)
class Normalisation:
    """`(pixel - mean) / std` for red, green and blue, in units of 0 to 255; then the order that the model wants."""

    mean: list[float]
    std: list[float]
    bgr: bool = False

    def __call__(self, pixels: Array) -> Array:
        values = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return np.ascontiguousarray(values[..., ::-1]) if self.bgr else values


@dataclass(frozen=True)
class BackboneInfo:
    name: str
    size: int
    normalisation: Normalisation
    origin: str  # "pretrained", "user" or "random"
    licence: str


class SourceModel(ABC):
    suffix: str  # of the file that `serialize` gives
    info: BackboneInfo

    @abstractmethod
    def features(self, pixels: Array) -> Array:
        """[photos, width], from NHWC pixels in units of 0 to 255."""

    @abstractmethod
    def arrays(self) -> list[Array]:
        """Every weight, in a fixed order."""

    @abstractmethod
    def structure(self) -> str:
        """What, beside the name and the weights, decides the model's answers."""

    @abstractmethod
    def serialize(self) -> bytes:
        """A file that `load_source` opens as this model."""

    @abstractmethod
    def read_into(self, graph: Graph, source: str) -> str:
        """Append the model to a graph, or raise UnsupportedGraph."""

    @abstractmethod
    def stock_export(self, file_format: str, input_dtype: str) -> bytes:
        """A float file from the framework's own exporter, normalisation included."""

    @abstractmethod
    def fine_tune(self, blocks: int, batches: Batches, class_weights: Array, rate: float, seed: int) -> None:
        """Train the last blocks through a temporary linear classifier."""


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
            from asd_convert.backbones.keras_model import KerasModel

            return KerasModel(name, architecture, weights, size or architecture.size, seed, offline)
        from asd_convert.backbones.timm_model import TimmModel

        return TimmModel(name, architecture, weights, size or architecture.size, seed, offline)
    except (AsdError, ImportError):
        raise
    except Exception as error:  # each framework and file format has its own kinds
        what = weights if is_file(weights) else "the weights"
        raise WeightsError(
            f"cannot load {what} as {name} ({brief(error)}): give weights of that architecture"
        ) from error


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
