"""What every head is fitted on, and what fitting gives."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.heads import HeadSpec
from asd_runtime.heads.base import end_to_end

Streams = Literal["pixels", "landmarks", "both"]
Notes = dict[str, float | dict[str, float]]  # figures by name, or by classifier and name
HIGHEST_SCORE = "the class with the highest score"
_Value = TypeVar("_Value")
_BLOCK = 1024  # rows at a time, where all at once would need a second copy of the table


@dataclass(frozen=True)
class HeadSettings:
    streams: Streams = "pixels"

    def check_inputs(self, inputs: list[str]) -> None:
        """Raise ValueError if the head cannot read these."""

    def check_classes(self, classes: list[str]) -> None:
        """Raise RecipeError if a setting names a class that the data lacks."""


@dataclass(frozen=True)
class Table:
    """What a head is fitted on: a row for each photo, then one for each varied copy."""

    inputs: dict[str, Array]
    labels: Array  # class indices
    classes: list[str]
    valid: Array  # whether a row is for validation; no subject is on both sides
    photos: Array  # the photo that a row came from
    trained_on_rows: bool = False  # the backbone has learnt the training rows, so only the others look like new photos
    groups: Array | None = None  # the same number for rows of one subject; with it, a head can cross-validate

    def __getitem__(self, rows: Array) -> Table:
        return replace(
            self,
            inputs={name: values[rows] for name, values in self.inputs.items()},
            labels=self.labels[rows],
            valid=self.valid[rows],
            photos=self.photos[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    @property
    def originals(self) -> Array:
        """Whether a row is the photo itself, which comes before its copies."""
        first_rows = np.unique(self.photos, return_index=True)[1]
        return np.isin(np.arange(len(self.photos)), first_rows)

    @property
    def photo_count(self) -> int:
        return len(np.unique(self.photos))

    def end_to_end(self) -> Array:
        """All inputs as one [rows, width] array. A single input is not copied."""
        return end_to_end(self.inputs)

    def class_weights(self) -> Array:
        return class_weights(self.labels, len(self.classes))


@dataclass(frozen=True)
class Fitted:
    spec: HeadSpec
    arrays: dict[str, Array]
    notes: Notes = field(default_factory=dict)  # what fitting found, for the model card


@dataclass(frozen=True)
class ImportedHead:
    head: Fitted
    classes: list[str]  # as the classifier names them; empty if it does not
    original: bytes | None = None  # the user's own scikit-learn objects, as skops


def prefixed(named: Mapping[str, _Value], prefix: str) -> dict[str, _Value]:
    return {prefix + name: value for name, value in named.items()}


def in_float32(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}


def class_weights(labels: Array, classes: int) -> Array:
    """Inverse to each class's frequency, and 1 on average."""
    counts = np.bincount(labels, minlength=classes).clip(1)
    return (len(labels) / (classes * counts)).astype(np.float32)


def row_weights(labels: Array) -> Array:
    """Each row's class weight."""
    return class_weights(labels, int(labels.max()) + 1)[labels]


def blocks(rows: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, rows, _BLOCK)]


def standardiser(name: str, values: Array, floor: float = 0.3) -> dict[str, Array]:
    """A feature that varies less than `floor` times the median stays small: it would mostly carry rounding noise."""
    mean = values.mean(0, dtype=np.float64)
    squares = sum(((values[block] - mean) ** 2).sum(0) for block in blocks(len(values)))
    spread = np.sqrt(squares / len(values))
    scale = np.hypot(spread, floor * np.median(spread)) + 1e-3 * spread.mean() + 1e-30
    return {f"{name}.mean": mean.astype(np.float32), f"{name}.scale": scale.astype(np.float32)}


def require_positive(settings: HeadSettings, *names: str) -> None:
    for name in names:
        if getattr(settings, name) <= 0:
            raise ValueError(f"{name} must be above 0")
