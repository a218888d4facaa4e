"""A bundle's answers on labelled photos."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from asd_convert.data.dataset import Sample, classes_of
from asd_convert.errors import DataError, suggestion
from asd_convert.support.progress import progress
from asd_runtime import Model, Result
from asd_runtime.arrays import Array
from asd_runtime.decoding import Source

UNSCORED = -1


@dataclass(frozen=True)
class Predictions:
    truth: Array  # class indices
    labels: Array  # class indices, or UNSCORED
    scores: Array
    groups: Array  # photos of one subject share a number

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: Array) -> Predictions:
        return Predictions(self.truth[rows], self.labels[rows], self.scores[rows], self.groups[rows])

    @property
    def right(self) -> Array:
        return self.labels == self.truth

    @property
    def confidence(self) -> Array:
        """The score of each photo's label."""
        return self.scores[np.arange(len(self)), self.labels]

    def accuracy(self, weights: Array) -> float:
        return float(np.average(self.right, weights=weights))

    def balanced_accuracy(self, weights: Array) -> float:
        recalls = np.bincount(self.truth, weights * self.right) / np.bincount(self.truth, weights)
        return float(np.nanmean(recalls))

    def scored(self) -> Predictions:
        return self[self.labels != UNSCORED]

    @classmethod
    def of(cls, results: list[Result], classes: list[str], truth: Array, groups: Array) -> Predictions:
        labels = [classes.index(result.label) if result.label is not None else UNSCORED for result in results]
        scores = [[result.scores[name] if result.scores else 0.0 for name in classes] for result in results]
        return cls(truth, np.array(labels, int), np.array(scores).reshape(-1, len(classes)), groups)


def class_indices(samples: list[Sample], classes: list[str]) -> Array:
    for name in classes_of(samples):
        if name not in classes:
            rename = f"label the photos {', '.join(classes)}, or name an imported model's classes with --classes"
            misspelt = difflib.get_close_matches(name.lower(), [own.lower() for own in classes])
            raise DataError(f"the bundle has no class {name!r}: {suggestion(name, classes) if misspelt else rename}")
    return np.array([classes.index(sample.label) for sample in samples])


def run(model: Model, photos: Iterable[Source], label: str, total: int | None = None) -> list[Result]:
    return list(progress(model.predict_many(photos), label, total))
