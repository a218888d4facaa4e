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


def overlaps(boxes: Array, box: Array, *, of_smaller: bool = False) -> Array:
    """Each box's intersection with `box`, as a share of their union or of the smaller one."""
    sides = np.maximum(np.minimum(boxes[:, 2:4], box[2:4]) - np.maximum(boxes[:, :2], box[:2]), 0)
    shared = sides[:, 0] * sides[:, 1]
    areas, area = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]), (box[2] - box[0]) * (box[3] - box[1])
    return shared / np.maximum(np.minimum(areas, area) if of_smaller else areas + area - shared, 1e-9)


def merge_overlapping(rows: Array, weights: Array, threshold: float, *, of_smaller: bool = False) -> list[Array]:
    """The weighted mean of each cluster of rows, the strongest first. A row starts with its box."""
    order = np.argsort(-weights, kind="stable")
    rows, weights, merged = rows[order], weights[order], []
    while len(rows):
        close = overlaps(rows, rows[0], of_smaller=of_smaller) > threshold
        close[0] = True
        merged.append(weights[close] @ rows[close] / weights[close].sum())
        rows, weights = rows[~close], weights[~close]
    return merged
