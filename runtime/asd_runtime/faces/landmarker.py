"""MediaPipe's Face Landmarker v2, from its three graphs alone."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from asd_runtime.arrays import Array, sigmoid
from asd_runtime.crop import Box
from asd_runtime.faces import mesh
from asd_runtime.faces.base import Face, FaceStage, merge_overlapping
from asd_runtime.faces.mesh_features import blendshape_features, geometry_features
from asd_runtime.faces.warp import warp
from asd_runtime.photo import Photo

DETECTOR_SIDE, MESH_SIDE = 128, 256
_REGION_GROWTH = 1.5
_ANCHORS = np.concatenate(
    [
        ((np.indices((cells, cells))[::-1].reshape(2, -1).T + 0.5) / cells).repeat(each, 0)
        for cells, each in ((16, 2), (8, 6))
    ]
)


class Landmarker(FaceStage):
    def find(self, photo: Photo) -> list[Face]:
        image, reduction = photo.overview()
        side = max(image.size)
        origin = (np.array(image.size) - side) / 2
        pixels = warp(image, np.eye(2) * side / DETECTOR_SIDE, origin, DETECTOR_SIDE, repeat_border=False)
        offsets, odds = (part[0] for part in self.networks["detector"](pixels * np.float32(2 / 255) - np.float32(1)))
        hits = odds[:, 0] >= 0
        points = offsets[hits, :8].reshape(-1, 4, 2) / DETECTOR_SIDE  # centre, size, and the two eyes
        centres, sizes, eyes = points[:, 0] + _ANCHORS[hits], points[:, 1], points[:, 2:] + _ANCHORS[hits, None]
        rows = (
            np.concatenate([np.stack([centres - sizes / 2, centres + sizes / 2], 1), eyes], 1) * side + origin
        ) * reduction
        detections = merge_overlapping(rows.reshape(-1, 8), sigmoid(odds[hits, 0]), 0.5)
        faces: list[Face] = []
        for row in detections:
            # A weaker detection inside a face is that face again.
            if not any(_contains(face.box, (row[:2] + row[2:4]) / 2) for face in faces):
                faces += filter(None, [self._mesh(photo, Box(*row[:4]), row[6:8] - row[4:6])])
        return [self._described(face) for face in self.rivals(faces)]

    def follow(self, photo: Photo, previous: Face) -> Face | None:
        face = self._near(photo, previous)
        return face and self._described(face)

    def at(self, photo: Photo, box: Box) -> Face | None:
        rough = self._near(photo, Face(box))  # this first pass finds the roll
        face = rough and self.follow(photo, rough)
        return face and replace(face, box=box)

    def blendshapes(self, landmarks: Array) -> Array:
        return self.networks["blendshapes"](landmarks[None, mesh.BLENDSHAPE_POINTS, :2].astype(np.float32))[0].ravel()

    def _described(self, face: Face) -> Face:
        assert face.landmarks is not None
        features = {
            "geometry": geometry_features(face.landmarks),
            "blendshapes": blendshape_features(self.blendshapes(face.landmarks)),
        }
        return replace(face, features=features)

    def _near(self, photo: Photo, face: Face) -> Face | None:
        box, points = face.box, face.landmarks
        eye_line = np.array([1.0, 0.0]) if points is None else np.diff(points[mesh.EYE_CORNERS, :2], axis=0)[0]
        x, y, half = (box.left + box.right) / 2, (box.top + box.bottom) / 2, max(box.width, box.height) / 2
        return self._mesh(photo, Box(x - half, y - half, x + half, y + half), eye_line)

    def _mesh(self, photo: Photo, box: Box, eye_line: Array) -> Face | None:
        width, height = box.width * _REGION_GROWTH, box.height * _REGION_GROWTH
        if not 1 <= min(width, height) <= max(width, height) <= 4 * max(photo.size):
            return None
        roll = math.atan2(eye_line[1], eye_line[0])
        cos, sin = math.cos(roll), math.sin(roll)
        axes = np.array([[cos * width, -sin * height], [sin * width, cos * height]]) / MESH_SIDE
        origin = np.array([box.left + box.right, box.top + box.bottom]) / 2 - axes.sum(1) * MESH_SIDE / 2
        image, reduction = photo.detail(min(width, height) / MESH_SIDE)
        pixels = warp(image, axes / reduction, origin / reduction, MESH_SIDE, repeat_border=True)
        pixels *= 1 / 255
        points, presence = self.networks["mesh"](pixels)[:2]
        if presence.item() < 0:
            return None
        points = points.reshape(-1, 3)
        depth = width / MESH_SIDE * math.hypot(cos, sin * photo.size[0] / photo.size[1])
        landmarks = np.column_stack([points[:, :2] @ axes.T + origin, points[:, 2] * depth])
        found = Box(*landmarks[:, :2].min(0), *landmarks[:, :2].max(0)).within(photo.size)
        return Face(found, landmarks) if min(found.width, found.height) >= 1 else None


def _contains(box: Box, point: Array) -> bool:
    return bool(box.left < point[0] < box.right and box.top < point[1] < box.bottom)
