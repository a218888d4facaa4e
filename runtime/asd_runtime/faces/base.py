"""What the face stages share.

A stage searches from large faces to small, so that the usual photo, with one large face, is done after one pass.
A face that lies on its side or is upside down counts as no face: the heads have never seen one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.engines import Network
from asd_runtime.faces.overlap import overlaps
from asd_runtime.geometry import Box, Square
from asd_runtime.photo import OVERVIEW_SIDE, Photo

MOST_ROLL = math.radians(50)
_LEAST_HINT_OVERLAP = 0.5  # of the smaller box


@dataclass(frozen=True)
class FaceSettings:
    stage: str = "mtcnn"
    smallest: float = 0.04  # the smallest face that is searched for, as a share of the photo's shorter side
    rival: float = 0.7  # a second face of at least this share of the largest's size makes the photo ambiguous

    def __post_init__(self) -> None:
        if not (0.02 <= self.smallest <= 0.3 and 0.1 <= self.rival <= 1):
            raise ValueError("smallest must be 0.02 to 0.3, and rival 0.1 to 1")


@dataclass(frozen=True)
class Face:
    box: Box
    landmarks: Array | None = None  # [478, 3], in pixels of the upright photo
    features: dict[str, Array] = field(default_factory=dict)  # what the stage itself offers to a head
    pose: Square | None = None  # level with the eyes, where the stage finds those
    thumbnail: Array | None = None  # of `pose`, for a stage that follows a face by how it last looked


class Pass(NamedTuple):
    """How far a search has come."""

    faces: list[Face]  # all that it has found so far
    smallest: float  # it has missed no face with a side of this many pixels or more


class FaceStage:
    GRAPHS: ClassVar[tuple[str, ...]] = ()
    THREADED: ClassVar[tuple[str, ...]] = ()  # the others finish sooner than a second thread wakes
    OVERVIEW_SIDE: ClassVar[int] = OVERVIEW_SIDE  # JPEGs are first decoded with a shorter side of this or more

    def __init__(self, settings: FaceSettings, networks: Mapping[str, Network]) -> None:
        self.settings = settings
        self.networks = networks

    def search(self, photo: Photo) -> Iterator[Pass]:
        """Yield after each pass, from large faces to small."""
        raise NotImplementedError

    def follow(self, photo: Photo, previous: Face) -> Face | None:
        """The face near where it was in the last frame, if it is still there."""
        raise NotImplementedError

    def described(self, face: Face) -> Face:
        """A face of `search` with its features, which only the faces that are returned need."""
        return face

    def find(self, photo: Photo) -> list[Face]:
        """The largest face and its rivals."""
        rivals: list[Face] = []
        for faces, smallest in self.search(photo):
            least_side = self.settings.rival * max((face.box.side for face in faces), default=0)
            rivals = [face for face in faces if face.box.side >= least_side]
            if smallest <= least_side:
                break
        return [self.described(face) for face in rivals]

    def find_all(self, photo: Photo) -> list[Face]:
        """Every face, the largest first."""
        passes = list(self.search(photo))
        faces = passes[-1].faces if passes else []
        return [self.described(face) for face in sorted(faces, key=lambda face: -face.box.side)]

    def at(self, photo: Photo, hint: Box) -> Face | None:
        """The face at a caller's box. It comes from the usual search, so the box's own shape changes no label."""
        for faces, _ in self.search(photo):
            if face := _best_match(faces, hint):
                return self.described(face)
        too_small_to_search_for = self.follow(photo, Face(hint))
        return _best_match([too_small_to_search_for], hint) if too_small_to_search_for else None


def is_turned(log_odds: Callable[[int], float], margin: float) -> bool:
    """Whether a detector clearly prefers a face after one, two or three quarter turns to the face as it is."""
    upright = log_odds(0)
    return any(log_odds(quarters) > upright + margin for quarters in (2, 1, 3))


def _best_match(faces: list[Face], hint: Box) -> Face | None:
    boxes = np.array([face.box for face in faces]).reshape(-1, 4)
    touching = overlaps(boxes, np.array(hint), of_smaller=True) >= _LEAST_HINT_OVERLAP
    if not touching.any():
        return None
    return faces[int((overlaps(boxes, np.array(hint)) * touching).argmax())]
