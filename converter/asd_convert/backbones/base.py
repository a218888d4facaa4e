"""A backbone in its own framework: the float model that every converted file is held to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from asd_convert.backbones.normalisation import Normalisation
from asd_convert.backbones.registry import Architecture
from asd_convert.backbones.weights import origin_of
from asd_convert.errors import WeightsError
from asd_convert.graph.ir import Graph
from asd_convert.pictures.synthetic import sample_pixels
from asd_runtime.arrays import Array

_USUAL_SIZE = 224


@dataclass(frozen=True)
class BackboneInfo:
    name: str
    size: int  # the input's height
    normalisation: Normalisation
    origin: str  # "pretrained", "fine-tuned", "user" or "random"
    licence: str
    width: int = 0  # the input's width, where it differs from `size`
    logits: int = 0  # above 0: the network keeps its own classifier, and its features are this many logits

    @property
    def shape(self) -> tuple[int, int]:
        """The input's height and width."""
        return self.size, self.width or self.size


@dataclass(frozen=True)
class Request:
    """What an adapter is asked to open. `load_source` describes the fields."""

    name: str
    architecture: Architecture
    weights: Any
    size: int = 0
    width: int = 0
    seed: int = 0
    offline: bool = False
    classifier: bool = False
    stored: BackboneInfo | None = None  # the file is a checkpoint's own, and is opened as it is

    def shape(self, own: tuple[int | None, int | None]) -> tuple[int, int]:
        """The height and width that were asked for, or else the model's `own`."""
        if self.size:
            return self.size, self.width or self.size
        return own[0] or _USUAL_SIZE, self.width or own[1] or _USUAL_SIZE

    def fixed_shape(self, own: tuple[int | None, int | None]) -> tuple[int, int]:
        """The same, for a model that takes no other size than its `own`."""
        shape = self.shape(own)
        if any(side not in (None, asked) for side, asked in zip(own, shape, strict=True)):
            height = own[0] or shape[0]
            width = own[1] or shape[1]
            remedy = f"--set size={height}" + (f" --set width={width}" if height != width or self.width else "")
            raise WeightsError(
                f"the model takes pictures {height} high and {width} wide, not {shape[0]} and {shape[1]}: pass {remedy}"
            )
        return shape

    def info(self, shape: tuple[int, int], normalisation: Normalisation, licence: str | None = None) -> BackboneInfo:
        height, width = shape
        return BackboneInfo(
            name=self.name,
            size=height,
            normalisation=normalisation,
            origin=origin_of(self.weights),
            licence=licence or "unstated",
            width=0 if width == height else width,
        )


@dataclass(frozen=True)
class LastLayer:
    """A classifier's last dense layer: its logits are `features @ weight.T + bias`."""

    weight: Array
    bias: Array

    def __call__(self, features: Array) -> Array:
        return features @ self.weight.T + self.bias

    @classmethod
    def identity(cls, logits: int) -> LastLayer:
        """For a network that cannot be parted from its last layer, and returns the logits itself."""
        return cls(np.eye(logits, dtype=np.float32), np.zeros(logits, np.float32))


def sample_inputs(shape: tuple[int, int], count: int = 8) -> Array:
    """Varied pictures of this height and width."""
    height, width = shape
    return np.ascontiguousarray(sample_pixels(max(shape), count)[:, :height, :width])


class SourceModel(ABC):
    suffix: str  # of the file that `serialize` gives
    info: BackboneInfo
    last_layer: LastLayer  # only of a model that was opened as a classifier

    @abstractmethod
    def features(self, pixels: Array) -> Array:
        """[photos, width], from NHWC pixels in units of 0 to 255."""

    def takes(self, shape: tuple[int, int]) -> bool:
        """Whether pictures of this height and width give features of the usual length."""
        return shape == self.info.shape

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
