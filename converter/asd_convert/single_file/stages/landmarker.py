"""The landmarker's stage, with the runtime's tiles, thresholds and features."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from asd_convert.single_file.stages.frame import Frame
from asd_convert.single_file.stages.geometry import Pose, box_around, centre_of, rotation, side_of, size_of, within
from asd_convert.single_file.stages.search import GONE, TURNS, Face, Search
from asd_convert.single_file.tracing.program import Value, network, repeat
from asd_convert.single_file.tracing.tensor import as_tensor
from asd_runtime.arrays import sigmoid
from asd_runtime.faces import landmarker as runtime
from asd_runtime.faces import mesh
from asd_runtime.faces.base import MOST_ROLL
from asd_runtime.faces.blazeface import SMALLEST_PIXELS, anchors
from asd_runtime.faces.mesh_features import blendshape_features, geometry_features
from asd_runtime.faces.overlap import overlaps
from asd_runtime.photo import OVERVIEW_SIDE

_ANCHORS = anchors(runtime.DETECTOR_SIDE, runtime.DETECTOR_SIDE)[:, 2:4].T
_OFFSETS = 16  # of each anchor
_POINTS = 478


class _Looks(NamedTuple):
    taken: Value
    log_odds: Value  # of the upright one, unless a turned one was better


class LandmarkerSearch(Search):
    """An anchor holds its log-odds, its box, the line between its eyes, and the log-odds that its tile asks for."""

    least_log_odds = 0.0
    anchors_shape = (8, _ANCHORS.shape[1])
    extra_width = 3 * _POINTS

    def __init__(self, frame: Frame, smallest: float, graphs: Mapping[str, bytes]) -> None:
        super().__init__(frame)
        self._graphs = graphs
        self._most_reduction = min(frame.size) / OVERVIEW_SIDE
        self._tiles: list[tuple[float, float, float, float]] = []
        self.reached = []
        side = reached = float(max(frame.size))
        while reached > smallest * min(frame.size) and (tiles := runtime.covering_tiles(frame.size, side)):
            needed = runtime.CLOSE_UP if len(tiles) > 1 else self.least_log_odds
            self._tiles += [(tile.left, tile.top, side, needed) for tile in tiles]
            self.reached += [reached] * (len(tiles) - 1) + [runtime.RELIABLE * side]
            reached = self.reached[-1]
            side /= 2
            if runtime.RELIABLE * side < SMALLEST_PIXELS:
                break

    def scan(self, view: Value) -> Value:
        tile = as_tensor(self._tiles)[view]
        origin = tile[:2]
        scale = tile[2] / runtime.DETECTOR_SIDE
        pixels = self.frame.warp(scale * np.eye(2), origin, runtime.DETECTOR_SIDE, self._most_reduction, "fading")
        offsets, log_odds = self._run_detector(pixels)
        centres = (offsets[:2] + _ANCHORS) * scale + origin[:, None]
        eye_lines = offsets[6:8] - offsets[4:6]
        needed = 0 * log_odds + tile[3]
        return np.concatenate([log_odds[None], box_around(centres, offsets[2:4] * scale), eye_lines, needed[None]])

    def strongest(self, anchors: Value) -> tuple[Value, Value]:
        """A candidate is its centre, its size, its eye line, and its log-odds; those are GONE if they are too low."""
        log_odds = anchors[0].max()
        index = anchors[0].argmax()
        boxes = anchors[1:5].T
        same = (overlaps(boxes, boxes[index]) > runtime.SAME_FACE_OVERLAP) | (index == np.arange(len(boxes)))
        weights = sigmoid(anchors[0]) * (same & (anchors[0] >= self.least_log_odds))
        mean = (anchors * weights).sum(1) / np.maximum(weights.sum(), 1e-12)
        box = mean[1:5]
        strength = np.where(log_odds >= anchors[7, 0], log_odds, GONE)
        return np.concatenate([centre_of(box), size_of(box), mean[5:7], strength[None]]), same

    def confirmed(self, candidate: Value) -> Face:
        log_odds = candidate[6]
        size = (candidate[2:4] * runtime.REGION_GROWTH).clip(1, 4 * max(self.frame.size))
        landmarks, presence = self._mesh(candidate[:2], size, np.arctan2(candidate[5], candidate[4]))
        hull = np.concatenate([landmarks[:, :2].min(0), landmarks[:, :2].max(0)])
        first, second = landmarks[mesh.EYE_CORNERS, :2]
        pose = Pose.from_eyes(first, second, side_of(hull))
        box = within(hull, self.frame.size)
        is_face = (log_odds > GONE) & (presence >= 0) & (size_of(box).min() >= 1)
        is_upright = self._is_upright(pose, np.where(is_face, log_odds, runtime.SURELY_UPRIGHT))
        return Face(box * is_face, pose, is_upright, [landmarks.ravel()])

    def features(self, face: Face) -> dict[str, Value]:
        landmarks = face.extra[0].reshape(-1, 3)
        points = landmarks[None, mesh.BLENDSHAPE_POINTS, :2]
        (scores,) = network(self._graphs["blendshapes"], points, [(len(mesh.BLENDSHAPE_NAMES),)])
        return {"geometry": geometry_features(landmarks), "blendshapes": blendshape_features(scores)}

    def _run_detector(self, pixels: Value) -> tuple[Value, Value]:
        count = _ANCHORS.shape[1]
        shapes = [(1, count, _OFFSETS), (1, count, 1)]
        offsets, log_odds = network(self._graphs["detector"], pixels[None] * (2 / 255) - 1, shapes)
        return offsets[0].T, log_odds.ravel()

    def _mesh(self, centre: Value, size: Value, roll: Value) -> tuple[Value, Value]:
        """Landmarks in the frame's pixels, and the log-odds that they are a face's."""
        axes = rotation(roll) * size / runtime.MESH_SIDE
        origin = centre - axes.sum(1) * (runtime.MESH_SIDE / 2)
        most_reduction = np.minimum(size.min() / runtime.MESH_SIDE, self._most_reduction)
        pixels = self.frame.warp(axes, origin, runtime.MESH_SIDE, most_reduction, "repeated")
        shapes = [(1, 1, 1, 3 * _POINTS), (1, 1, 1, 1)]
        points, presence = network(self._graphs["mesh"], pixels[None] * (1 / 255), shapes)
        points = points.reshape(-1, 3)
        width, height = self.frame.size
        depth = size[0] / runtime.MESH_SIDE * np.hypot(np.cos(roll), np.sin(roll) * (width / height))
        return np.column_stack([points[:, :2] @ axes.T + origin, points[:, 2] * depth]), presence.reshape(())

    def _is_upright(self, pose: Pose, detected_log_odds: Value) -> Value:
        is_level = abs(pose.roll) <= MOST_ROLL
        is_doubtful = is_level & (detected_log_odds < runtime.SURELY_UPRIGHT)
        margin = np.where(abs(pose.roll) < MOST_ROLL / 2, runtime.TURN_MARGIN, -runtime.TURN_MARGIN)

        def look(looks: _Looks) -> _Looks:
            view = pose.scaled(runtime.TURN_SPAN).turned(as_tensor(TURNS)[looks.taken])
            log_odds = self._run_detector(self.frame.sample(view, runtime.DETECTOR_SIDE))[1].max()
            unless_turned = np.where(log_odds > looks.log_odds + margin, GONE, looks.log_odds)
            return _Looks(looks.taken + 1, np.where(looks.taken == 0, log_odds, unless_turned))

        def is_still_upright(looks: _Looks) -> Value:
            return looks.log_odds >= runtime.CLOSE_UP

        start = _Looks(0, runtime.SURELY_UPRIGHT)
        looks = repeat(look, start, lambda looks: is_doubtful & is_still_upright(looks), len(TURNS))
        return is_level & is_still_upright(looks)
