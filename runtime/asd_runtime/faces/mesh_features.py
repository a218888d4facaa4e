"""The dual-stream paper's handcrafted features (its sections 4.2.1 and 4.2.2)."""

from __future__ import annotations

from typing import Any

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.faces.mesh import BLENDSHAPE_NAMES, CONTOUR, EYE_CORNERS, PARTS, SPANS

_RIGHT, _LEFT, _MIDLINE = (np.array([point for part in PARTS.values() for point in part[side]]) for side in range(3))
SYMMETRIC_POINTS = np.concatenate([_RIGHT, _LEFT, _MIDLINE])
_SUMMARISED: list[Any] = [
    *PARTS["eye"][:2],
    *PARTS["brow"][:2],
    np.concatenate(PARTS["nose"]),
    np.concatenate(PARTS["lips"]),
    CONTOUR,
]
_SUMMARY_POINTS = np.concatenate(_SUMMARISED)
_SUMMARY_SIZES = np.array([len(part) for part in _SUMMARISED])
_SUMMARY_STARTS = np.cumsum(_SUMMARY_SIZES) - _SUMMARY_SIZES

_IN_PLANE = np.diag([1.0, 1, 0])
_QUARTER_TURN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 0]])
_DEPTH = np.diag([0.0, 0, 1])

_PAIRS = np.array(
    [
        (index, BLENDSHAPE_NAMES.index(name[:-4] + "Right"))
        for index, name in enumerate(BLENDSHAPE_NAMES)
        if name.endswith("Left")
    ]
)
_GROUPS = np.array(
    [[name.startswith(group) for name in BLENDSHAPE_NAMES] for group in ("eye", "brow", "mouth", "jaw", "nose")]
)
_GROUP_MEANS = _GROUPS / _GROUPS.sum(1, keepdims=True)


def geometry_features(landmarks: Array) -> Array:
    """From [478, 3] landmarks in pixels. Only the first two features depend on position, size or roll."""
    first, second = landmarks[EYE_CORNERS]
    across, down = second[:2] - first[:2]
    distance = np.maximum(np.hypot(across, down), 1e-6)
    cos = across / distance
    sin = down / distance
    turn = cos * _IN_PLANE + sin * _QUARTER_TURN + _DEPTH
    points = (landmarks - (first + second) / 2) @ (turn / distance)
    spans = (points[SPANS[:, 0]] - points[SPANS[:, 1]]) ** 2
    differences = (points[_LEFT] - points[_RIGHT]).ravel()
    parts = _summaries(points[_SUMMARY_POINTS, :2])
    features = [
        [sin, cos],
        np.sqrt(spans[:, :2].sum(1)),
        np.sqrt(spans.sum(1)),
        differences,
        np.abs(differences),
        parts[1] - parts[0],
        parts[3] - parts[2],
        parts[4:].ravel(),
        _mirror_error(points[SYMMETRIC_POINTS, :2]),
    ]
    return np.concatenate(features, dtype=np.float32)


def blendshape_features(scores: Array) -> Array:
    left, right = scores[_PAIRS.T]
    means = _GROUP_MEANS @ scores
    pairs = [left - right, np.abs(left - right), left + right, np.maximum(left, right)]
    groups = [means, (_GROUPS * scores).max(1), _GROUP_MEANS @ scores**2 - means**2]
    return np.concatenate([*pairs, scores, scores**2, scores > 0.5, *groups], dtype=np.float32)


def _summaries(points: Array) -> Array:
    """For each part: centre, variance, range and principal direction, each in x and y."""
    x, y = points.T
    moments = np.add.reduceat(np.column_stack([x, y, x * x, y * y, x * y]), _SUMMARY_STARTS) / _SUMMARY_SIZES[:, None]
    centre = moments[:, :2]
    variance = moments[:, 2:4] - centre**2
    covariance = moments[:, 4] - centre[:, 0] * centre[:, 1]
    extent = np.maximum.reduceat(points, _SUMMARY_STARTS) - np.minimum.reduceat(points, _SUMMARY_STARTS)
    angle = np.arctan2(2 * covariance, variance[:, 0] - variance[:, 1]) / 2
    # An eigenvector has two signs. Switching between them on a diagonal keeps wide and tall parts steady.
    angle = np.where(angle < -np.pi / 4, angle + np.pi, angle)
    return np.column_stack([centre, variance, extent, np.cos(angle), np.sin(angle)])


def _mirror_error(points: Array) -> list[Array]:
    norms = (points**2).sum(1)
    squares = (norms - 2 * (points * (-1, 1)) @ points.T).min(1) + norms
    distances = np.sort(np.sqrt(np.maximum(squares, 0)))
    rank, share = divmod(0.9 * (len(distances) - 1), 1)  # the 90th percentile
    below, above = distances[int(rank) : int(rank) + 2]
    return [distances.mean(), distances.std(), below + share * (above - below)]
