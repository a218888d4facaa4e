"""MediaPipe's Face Landmarker v2, from its three graphs alone.

Its detector sees the whole photo at 128 pixels, which loses a face under a sixth of the longer side. Where such a
face could matter, the detector also looks at overlapping tiles.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from asd_runtime.arrays import Array, sigmoid
from asd_runtime.faces import mesh
from asd_runtime.faces.base import MOST_ROLL, Face, FaceStage, Pass, is_turned
from asd_runtime.faces.blazeface import SMALLEST_PIXELS, anchors
from asd_runtime.faces.mesh_features import blendshape_features, geometry_features
from asd_runtime.faces.overlap import merge_overlapping
from asd_runtime.faces.warp import warp
from asd_runtime.geometry import Box, Square
from asd_runtime.photo import Photo

DETECTOR_SIDE = 128
MESH_SIDE = 256
REGION_GROWTH = 1.5
SAME_FACE_OVERLAP = 0.5
RELIABLE = 22 / DETECTOR_SIDE  # the detector misses no face of this share of its view
_SMALLEST_TILE = 0.5  # of the shorter side; only the rivals of a face are worth a finer search
_MOST_TILES = 24
CLOSE_UP = 0.8  # the detector's log-odds that a tile or a close look must reach
SURELY_UPRIGHT = 2.0  # below these, it also looks at the face turned
TURN_MARGIN = 0.4
TURN_SPAN = 2.0  # in face sides


class _Detection(NamedTuple):
    box: Box
    eye_line: Array
    log_odds: float


class Landmarker(FaceStage):
    GRAPHS = ("detector", "mesh", "blendshapes")
    THREADED = ("mesh",)

    def search(self, photo: Photo) -> Iterator[Pass]:
        faces: list[Face] = []
        turned: list[Face] = []
        side = float(max(photo.size))
        while tiles := covering_tiles(photo.size, side):
            detections = [found for tile in tiles for found in self._detect(photo, tile)]
            for found in sorted(detections, key=lambda found: -found.log_odds):
                # A weaker detection inside a face is that face again.
                if any(face.box.contains(*found.box.centre) for face in faces + turned):
                    continue
                if len(tiles) > 1 and found.log_odds < CLOSE_UP:
                    continue
                if face := self._mesh(photo, found.box, found.eye_line):
                    (faces if self._is_upright(photo, face, found.log_odds) else turned).append(face)
            yield Pass(faces, RELIABLE * side)
            side /= 2
            if side < max(0 if faces else _SMALLEST_TILE * min(photo.size), SMALLEST_PIXELS / RELIABLE):
                return

    def follow(self, photo: Photo, previous: Face) -> Face | None:
        if previous.landmarks is None:  # a caller's box: a first pass finds the roll
            rough = self._mesh(photo, previous.box.squared(), np.array([1.0, 0.0]))
            return self.follow(photo, rough) if rough and self._is_upright(photo, rough, 0) else None
        first, second = previous.landmarks[mesh.EYE_CORNERS, :2]
        face = self._mesh(photo, previous.box.squared(), second - first)
        return self.described(face) if face and self._is_upright(photo, face, math.inf) else None

    def described(self, face: Face) -> Face:
        assert face.landmarks is not None
        features = {
            "geometry": geometry_features(face.landmarks),
            "blendshapes": blendshape_features(self.blendshapes(face.landmarks)),
        }
        return replace(face, features=features)

    def blendshapes(self, landmarks: Array) -> Array:
        return self.networks["blendshapes"](landmarks[None, mesh.BLENDSHAPE_POINTS, :2].astype(np.float32))[0].ravel()

    def _run_detector(self, pixels: Array) -> tuple[Array, Array]:
        """Each anchor's offsets and log-odds."""
        offsets, log_odds = self.networks["detector"](pixels * np.float32(2 / 255) - np.float32(1))
        return offsets[0], log_odds[0, :, 0]

    def _detect(self, photo: Photo, tile: Box) -> list[_Detection]:
        image, reduction = photo.overview()
        scale = tile.width / DETECTOR_SIDE
        origin = np.array([tile.left, tile.top])
        pixels = warp(image, np.eye(2) * scale / reduction, origin / reduction, DETECTOR_SIDE, repeat_border=False)
        offsets, log_odds = self._run_detector(pixels)
        hits = log_odds >= 0
        places = anchors(DETECTOR_SIDE, DETECTOR_SIDE)[hits, 2:4].astype(np.float64)
        centres, sizes, first_eyes, second_eyes = offsets[hits, :8].reshape(-1, 4, 2).transpose(1, 0, 2)
        points = np.stack([centres - sizes / 2, centres + sizes / 2, first_eyes, second_eyes], 1) + places[:, None]
        rows = (points * scale + origin).reshape(-1, 8)
        best = float(log_odds.max())
        merged = merge_overlapping(np.column_stack([rows, log_odds[hits]]), sigmoid(log_odds[hits]), SAME_FACE_OVERLAP)
        return [
            _Detection(Box(*row[:4]), row[6:8] - row[4:6], row[8] if index else best)
            for index, row in enumerate(merged)
        ]

    def _is_upright(self, photo: Photo, face: Face, detected_log_odds: float) -> bool:
        """The mesh also fits an upright face onto a turned one, so the detector is asked about doubtful ones."""
        assert face.pose is not None
        if abs(face.pose.roll) > MOST_ROLL:
            return False
        if detected_log_odds >= SURELY_UPRIGHT:
            return True
        view = face.pose.scaled(TURN_SPAN)

        @functools.cache
        def log_odds(quarters: int) -> float:
            return float(self._run_detector(photo.sample(view.turned(quarters), DETECTOR_SIDE)[None])[1].max())

        # Halfway to its side, a face looks as good one way as the other.
        margin = TURN_MARGIN if abs(face.pose.roll) < MOST_ROLL / 2 else -TURN_MARGIN
        return log_odds(0) >= CLOSE_UP and not is_turned(log_odds, margin)

    def _mesh(self, photo: Photo, box: Box, eye_line: Array) -> Face | None:
        width = box.width * REGION_GROWTH
        height = box.height * REGION_GROWTH
        if not 1 <= min(width, height) <= max(width, height) <= 4 * max(photo.size):
            return None
        roll = math.atan2(eye_line[1], eye_line[0])
        cos = math.cos(roll)
        sin = math.sin(roll)
        axes = np.array([[cos * width, -sin * height], [sin * width, cos * height]]) / MESH_SIDE
        origin = np.array(box.centre) - axes.sum(1) * MESH_SIDE / 2
        image, reduction = photo.detail(min(width, height) / MESH_SIDE)
        pixels = warp(image, axes / reduction, origin / reduction, MESH_SIDE, repeat_border=True)
        pixels *= 1 / 255
        points, presence = self.networks["mesh"](pixels)[:2]
        if presence.item() < 0:
            return None
        points = points.reshape(-1, 3)
        depth = width / MESH_SIDE * math.hypot(cos, sin * photo.size[0] / photo.size[1])
        return _as_face(np.column_stack([points[:, :2] @ axes.T + origin, points[:, 2] * depth]), photo)


def _as_face(landmarks: Array, photo: Photo) -> Face | None:
    hull = Box(*landmarks[:, :2].min(0), *landmarks[:, :2].max(0))
    first, second = landmarks[mesh.EYE_CORNERS, :2].tolist()
    pose = Square.from_eyes(first, second, hull.side)
    box = hull.within(photo.size)
    return Face(box, landmarks, pose=pose) if min(box.width, box.height) >= 1 else None


def covering_tiles(size: tuple[int, int], side: float) -> list[Box]:
    """Squares that cover a photo, overlapping by the faces that the pass before may have missed. None if too many."""
    step = side * (1 - 2 * RELIABLE)
    centres = []
    for length in size:
        count = math.ceil((length - side) / step) + 1
        centres.append(np.linspace(side / 2, length - side / 2, count).tolist() if length > side else [length / 2])
    tiles = [Box.around(x, y, side) for x, y in itertools.product(*centres)]
    return tiles if len(tiles) <= _MOST_TILES else []
