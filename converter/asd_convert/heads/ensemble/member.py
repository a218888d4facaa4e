"""What the ensemble needs to know about each of its classifiers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from asd_convert.heads.ensemble.optimizers import Scale
from asd_convert.heads.ensemble.settings import EnsembleSettings
from asd_runtime.arrays import Array

Hyperparameters = dict[str, float]


@dataclass(frozen=True)
class Task:
    rows: Array  # standardised features
    labels: Array
    classes: int
    settings: EnsembleSettings
    seed: int


@dataclass(frozen=True)
class Member:
    space: dict[str, Scale]  # each hyperparameter's range
    fit: Callable[[Task, Hyperparameters], dict[str, Array]]
    output_arrays: tuple[str, ...]  # dividing these divides the logits

    def at(self, point: Array) -> Hyperparameters:
        """The hyperparameters at a point in the unit cube."""
        return {name: scale.at(share) for (name, scale), share in zip(self.space.items(), point, strict=True)}
