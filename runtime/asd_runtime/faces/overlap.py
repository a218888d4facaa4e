"""Comparing and merging boxes, as rows of left, top, right, bottom."""

from __future__ import annotations

import numpy as np

from asd_runtime.arrays import Array


def overlaps(boxes: Array, others: Array, *, of_smaller: bool = False) -> Array:
    """Each intersection, as a share of the union or of the smaller box. The two arrays of boxes broadcast."""
    left, top, right, bottom = (boxes[..., edge] for edge in range(4))
    other_left, other_top, other_right, other_bottom = (others[..., edge] for edge in range(4))
    shared = np.maximum(np.minimum(right, other_right) - np.maximum(left, other_left), 0)
    shared *= np.maximum(np.minimum(bottom, other_bottom) - np.maximum(top, other_top), 0)
    areas = (right - left) * (bottom - top)
    other_areas = (other_right - other_left) * (other_bottom - other_top)
    whole = np.minimum(areas, other_areas) if of_smaller else areas + other_areas - shared
    return shared / np.maximum(whole, 1e-9)


def merge_overlapping(rows: Array, weights: Array, threshold: float) -> list[Array]:
    """The weighted mean of each cluster of rows, the strongest first. A row starts with its box."""
    order = np.argsort(-weights, kind="stable")
    rows = rows[order]
    weights = weights[order]
    close = (overlaps(rows, rows[:, None]) > threshold) | np.eye(len(rows), dtype=bool)
    free = np.ones(len(rows), bool)
    merged = []
    for index in range(len(rows)):
        if free[index]:
            members = np.flatnonzero(close[index] & free)
            merged.append(weights[members] @ rows[members] / weights[members].sum())
            free[members] = False
    return merged
