"""Fitting the heads.

A head is a module here, named like its twin in `asd_runtime.heads`, with a `Settings` dataclass and a function
`fit(settings, table, seed) -> Fitted`. It imports its training framework inside `fit`.
"""

from __future__ import annotations

import importlib
import pkgutil
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Literal

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.heads import HeadSpec

KINDS = tuple(module.name for module in pkgutil.iter_modules(__path__))
Streams = Literal["pixels", "landmarks", "both"]


@dataclass(frozen=True)
class HeadSettings:
    streams: Streams = "pixels"

    def check_inputs(self, inputs: list[str]) -> None:
        """Raise ValueError if the head cannot read these."""

    def check_classes(self, classes: list[str]) -> None:
        """Raise RecipeError if a setting names a class that the data lacks."""


@dataclass(frozen=True)
class Table:
    """What a head is fitted on: a row for each photo or varied copy."""

    inputs: dict[str, Array]
    labels: Array  # class indices
    classes: list[str]
    valid: Array  # whether a row is for validation; no subject is on both sides
    photos: Array  # the photo that a row came from

    def __getitem__(self, rows: Array) -> Table:
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return Table(inputs, self.labels[rows], self.classes, self.valid[rows], self.photos[rows])

    def class_weights(self) -> Array:
        return class_weights(self.labels, len(self.classes))


@dataclass(frozen=True)
class Fitted:
    spec: HeadSpec
    arrays: dict[str, Array]
    notes: dict[str, Any] = field(default_factory=dict)  # what fitting found, for the model card


def head_module(kind: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{kind}")


def class_weights(labels: Array, classes: int) -> Array:
    """Inverse to each class's frequency, and 1 on average."""
    return (len(labels) / (classes * np.bincount(labels, minlength=classes).clip(1))).astype(np.float32)


def standardiser(name: str, values: Array, floor: float = 0.3) -> dict[str, Array]:
    """A feature that varies less than `floor` times the median stays small: it would mostly carry rounding noise."""
    spread = values.std(0, dtype=np.float64)
    scale = np.hypot(spread, floor * np.median(spread)) + 1e-3 * spread.mean() + 1e-30
    return {
        f"{name}.mean": values.mean(0, dtype=np.float64).astype(np.float32),
        f"{name}.scale": scale.astype(np.float32),
    }


def require_positive(settings: object, *names: str) -> None:
    for name in names:
        if getattr(settings, name) <= 0:
            raise ValueError(f"{name} must be above 0")
