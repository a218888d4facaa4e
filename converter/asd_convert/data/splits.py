"""Splits that keep each group of related photos on one side."""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import numpy as np

from asd_convert.errors import DataError
from asd_runtime.arrays import Array


def folds(labels: Array, groups: Array, count: int, seed: int) -> Iterator[Array]:
    """Masks that share the photos out evenly by class."""
    from sklearn.model_selection import StratifiedGroupKFold

    largest_class = int(np.unique(labels, return_counts=True)[1].max(initial=0))
    count = min(count, len(np.unique(groups)), largest_class)
    if count < 2:
        return
    with warnings.catch_warnings(action="ignore"):  # about classes with fewer photos than folds
        parts = list(StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(labels, labels, groups))
    yield from (np.isin(np.arange(len(labels)), rows) for _, rows in parts if len(rows))


def set_aside(labels: Array, groups: Array, among: Array, share: float, seed: int) -> Array:
    """About `share` of the photos `among`. It leaves every class behind, and takes as many classes as it can."""
    chosen = np.zeros(len(labels), bool)
    pool = labels[among]
    count = round(1 / share) if share else 0
    options = [fold for fold in folds(pool, groups[among], count, seed) if set(pool[~fold]) == set(pool)]
    if options:
        chosen[among] = max(options, key=lambda fold: len(set(pool[fold])))
    return chosen


def validation_rows(labels: Array, groups: Array, among: Array, share: float, seed: int) -> Array:
    valid = set_aside(labels, groups, among, share, seed)
    if not valid.any():
        raise DataError(
            "there are too few distinct subjects to keep some for validation: give each class at least three"
        )
    return valid
