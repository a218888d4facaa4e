"""What the face stages share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.crop import Box
from asd_runtime.engines import Network
from asd_runtime.photo import Photo


@dataclass(frozen=True)
class FaceSettings:
    stage: Literal["mtcnn", "landmarker", "none"] = "mtcnn"
    smallest: float = 0.04  # MTCNN's smallest face, as a share of the photo's shorter side
    rival: float = 0.7  # a second face of at least this share of the largest's size makes the photo ambiguous

    def __post_init__(self) -> None:
        if not (0.02 <= self.smallest <= 0.3 and 0.1 <= self.rival <= 1):
            raise ValueError("smallest must be 0.02 to 0.3, and rival 0.1 to 1")


@dataclass(frozen=True)
class Face:
    box: Box
    landmarks: Array | None = None  # [478, 3], in pixels of the upright photo
    features: dict[str, Array] = field(default_factory=dict)  # what the stage itself offers to a head


class FaceStage:
    def __init__(self, settings: FaceSettings, networks: Mapping[str, Network]) -> None:
        self.settings, self.networks = settings, networks

    def find(self, photo: Photo) -> list[Face]:
        """The largest face and its rivals."""
        raise NotImplementedError

    def follow(self, photo: Photo, previous: Face) -> Face | None:
        """The face near where it was in the last frame, if it is still there."""
        raise NotImplementedError

    def at(self, photo: Photo, box: Box) -> Face | None:
        """The face in a box that the caller found."""
        return Face(box)

    def rivals(self, faces: list[Face]) -> list[Face]:
        sizes = [np.sqrt(face.box.width * face.box.height) for face in faces]
        return [
            face for face, size in zip(faces, sizes, strict=True) if size >= max(self.settings.rival * max(sizes), 1)
        ]


class WholePhoto(FaceStage):
    """For photos that are already cropped."""

    def find(self, photo: Photo) -> list[Face]:
        return [Face(Box(0, 0, *photo.size))]

    def follow(self, photo: Photo, previous: Face) -> Face:
        return self.find(photo)[0]


def overlaps(boxes: Array, others: Array, *, of_smaller: bool = False) -> Array:
    """Each intersection, as a share of the union or of the smaller box. The two arrays of boxes broadcast."""
    (left, top, right, bottom), (x0, y0, x1, y1) = ([side[..., edge] for edge in range(4)] for side in (boxes, others))
    shared = np.maximum(np.minimum(right, x1) - np.maximum(left, x0), 0)
    shared *= np.maximum(np.minimum(bottom, y1) - np.maximum(top, y0), 0)
    areas, area = (right - left) * (bottom - top), (x1 - x0) * (y1 - y0)
    return shared / np.maximum(np.minimum(areas, area) if of_smaller else areas + area - shared, 1e-9)


def merge_overlapping(rows: Array, weights: Array, threshold: float) -> list[Array]:
    """The weighted mean of each cluster of rows, the strongest first. A row starts with its box."""
    order = np.argsort(-weights, kind="stable")
    rows, weights, merged = rows[order], weights[order], []
    close, free = (overlaps(rows, rows[:, None]) > threshold) | np.eye(len(rows), dtype=bool), np.ones(len(rows), bool)
    for index in range(len(rows)):
        if free[index]:
            members = np.flatnonzero(close[index] & free)
            merged.append(weights[members] @ rows[members] / weights[members].sum())
            free[members] = False
    return merged
