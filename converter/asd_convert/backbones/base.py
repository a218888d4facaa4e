"""A backbone in its own framework: the float model that every converted file is held to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from asd_convert.graph.ir import Graph
from asd_runtime.arrays import Array

Batches = Iterable[tuple[Array, Array]]  # pixels and labels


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
    origin: str  # "pretrained", "fine-tuned", "user" or "random"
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
        """A file that `restore_source` opens as this model."""

    @abstractmethod
    def read_into(self, graph: Graph, source: str) -> str:
        """Append the model to a graph, or raise UnsupportedGraph."""

    @abstractmethod
    def stock_export(self, file_format: str, input_dtype: str) -> bytes:
        """A float file from the framework's own exporter, normalisation included."""

    @abstractmethod
    def fine_tune(self, blocks: int, batches: Batches, class_weights: Array, rate: float, seed: int) -> None:
        """Train the last blocks through a temporary linear classifier."""
