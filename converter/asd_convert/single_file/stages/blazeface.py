"""The quick face stage, with the runtime's first scan, close look and thresholds.

BlazeFace also does the finer scans, for which the runtime has P-Net. The close look fixes a face's pose either way.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from asd_convert.faces.blazeface import blazeface_graph
from asd_convert.faces.writing import written
from asd_convert.single_file.stages.frame import Frame
from asd_convert.single_file.stages.geometry import Pose, box_around, size_of, within
from asd_convert.single_file.stages.search import GONE, TURNS, Face, Search
from asd_convert.single_file.tracing.program import Value, network, repeat, when
from asd_convert.single_file.tracing.tensor import as_tensor
from asd_runtime.faces import blazeface as runtime
from asd_runtime.faces.base import MOST_ROLL
from asd_runtime.geometry import EYES_ABOVE_CENTRE

_LARGEST_NEW = 1.25  # in a finer scan, of the smallest side that the one before was sure to find


class _Looks(NamedTuple):
    taken: Value
    log_odds: Value
    pose: Value  # packed

    def packed(self) -> Value:
        return np.concatenate([self.log_odds[None], self.pose])


class BlazeFaceSearch(Search):
    least_log_odds = runtime.CANDIDATE

    def __init__(self, frame: Frame, smallest: float, file_format: str, offline: bool) -> None:
        super().__init__(frame)
        self._graph = blazeface_graph(offline)
        self._file_format = file_format
        coarsest = runtime.SMALLEST_PIXELS * max(min(frame.size) / runtime.SCAN_SIDE, 1)
        finest = min(max(smallest * min(frame.size), runtime.SMALLEST_PIXELS), coarsest)
        octaves = math.ceil(math.log2(coarsest / finest))
        self.reached = np.geomspace(coarsest, finest, octaves + 1).tolist()
        width, height = _padded(self._scan_size(finest))
        self.anchors_shape = (runtime.ROW_WIDTH, len(runtime.anchors(height, width)))

    def first_anchors(self) -> Value:
        return self._scan(0)

    def scan(self, view: Value, first: int = 1) -> Value:
        last = len(self.reached) - 1
        if first >= last:
            return self._scan(last)
        return when(view == first, lambda: self.filled(self._scan(first)), lambda: self.scan(view, first + 1))

    def strongest(self, anchors: Value) -> tuple[Value, Value]:
        _, pose, used = _blended(anchors, anchors[0])
        return pose.packed(), used

    def confirmed(self, candidate: Value) -> Face:
        first_log_odds, first_pose = self._look(Pose.unpacked(candidate))
        first = _Looks(0, first_log_odds, first_pose.packed())
        is_doubtful = (first.log_odds > runtime.CANDIDATE) & (first.log_odds < runtime.SURELY_UPRIGHT)
        found = when(is_doubtful, lambda: self._second_thoughts(first).packed(), first.packed)
        log_odds = found[0]
        pose = Pose.unpacked(found[1:])
        box = within(box_around(pose.centre, pose.side), self.frame.size)
        is_face = (log_odds >= runtime.CONFIRMED) & (abs(pose.roll) <= MOST_ROLL) & (size_of(box).min() >= 1)
        return Face(box * is_face, pose, is_face)

    def _second_thoughts(self, first: _Looks) -> _Looks:
        """A doubtful face may have been badly framed, or be upside down."""

        def needs_a_look(looks: _Looks) -> Value:
            return (looks.taken == 0) | (looks.log_odds >= runtime.CONFIRMED)

        return repeat(self._look_again, first, needs_a_look, len(TURNS))

    def _look_again(self, looks: _Looks) -> _Looks:
        """The upright look moves the pose. The others only ask whether the face is turned."""
        quarters = as_tensor(TURNS)[looks.taken]
        log_odds, pose = self._look(Pose.unpacked(looks.pose).turned(quarters))
        is_upright = quarters == 0
        unless_turned = np.where(log_odds > looks.log_odds + runtime.TURN_MARGIN, GONE, looks.log_odds)
        return _Looks(
            taken=looks.taken + 1,
            log_odds=np.where(is_upright, log_odds, unless_turned),
            pose=np.where(is_upright, pose.packed(), looks.pose),
        )

    def _look(self, near: Pose) -> tuple[Value, Pose]:
        """The likeliest face whose centre lies in `near`."""
        view = near.scaled(runtime.LOOK_SPAN)
        anchors = self._detect(self.frame.sample(view, runtime.LOOK_PIXELS).astype(np.uint8))
        centres = (anchors[2:4] + anchors[4:]) / 2 + anchors[1] * np.array([[0], [EYES_ABOVE_CENTRE]])
        is_near = abs(centres / runtime.LOOK_PIXELS - 0.5).max(0) < 0.5 / runtime.LOOK_SPAN
        log_odds, pose, _ = _blended(anchors, np.where(is_near, anchors[0], GONE))
        centre = view.point(pose.centre / runtime.LOOK_PIXELS - 0.5)
        return log_odds, Pose(centre, pose.side / runtime.LOOK_PIXELS * view.side, view.roll + pose.roll)

    def _scan_size(self, smallest: float) -> tuple[int, int]:
        width, height = (round(side * runtime.SMALLEST_PIXELS / smallest) for side in self.frame.size)
        return width, height

    def _scan(self, view: int) -> Value:
        """Anchors in the frame's pixels."""
        smallest = self.reached[view]
        width, height = self._scan_size(smallest)
        padded_width, padded_height = _padded((width, height))
        margins = ((0, padded_height - height), (0, padded_width - width), (0, 0))
        anchors = self._detect(np.pad(self.frame.shrunk(width, height), margins))
        log_odds = anchors[:1]
        places = anchors[1:] * (smallest / runtime.SMALLEST_PIXELS)
        if view:  # larger faces have had their look, and each further one could mistake a turned face
            log_odds = np.where(places[:1] < _LARGEST_NEW * self.reached[view - 1], log_odds, GONE)
        return np.concatenate([log_odds, places])

    def _detect(self, pixels: Value) -> Value:
        height, width, _ = pixels.shape
        graph = self._graph.at_size(height, width)
        shapes = [graph.shapes()[name] for name in graph.outputs]
        maps = network(written(graph, self._file_format, half_weights=True), pixels[None], shapes)
        rows = np.concatenate([output.reshape(-1, runtime.ROW_WIDTH) for output in maps])
        return (rows + runtime.anchors(height, width)).T


def _padded(size: tuple[int, int]) -> tuple[int, int]:
    width, height = (side + -side % runtime.STRIDE for side in size)
    return width, height


def _blended(anchors: Value, eligible_log_odds: Value) -> tuple[Value, Pose, Value]:
    """The likeliest eligible anchor's log-odds, the pose that it and its like describe, and which those are."""
    log_odds = eligible_log_odds.max()
    best = anchors[:, eligible_log_odds.argmax()]
    same = abs(anchors[2:] - best[2:, None]).max(0) <= runtime.SAME_FACE * abs(best[1])
    weights = np.maximum(anchors[0] - np.maximum(log_odds - runtime.BLEND, runtime.CANDIDATE), 0) * same
    mean = (anchors * weights).sum(1) / np.maximum(weights.sum(), 1e-12)
    return log_odds, Pose.from_eyes(mean[2:4], mean[4:], np.maximum(mean[1], 1)), same
