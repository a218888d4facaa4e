"""`FaceStage.find` as one loop: scan a view, confirm its candidates one by one, and stop when no rival can be left.

So a frame with one large face costs one scan and one close look, as in the runtime.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asd_convert.single_file.stages.frame import Frame
from asd_convert.single_file.stages.geometry import Pose, side_of
from asd_convert.single_file.tracing.program import Value, repeat, when
from asd_convert.single_file.tracing.tensor import as_tensor

GONE = -1e4  # the log-odds of an anchor that has been dealt with
TURNS = (0, 2, 1, 3)  # in quarters: upright, and then the likeliest mistake first
_MOST_FACES = 32  # that are remembered
_MOST_CANDIDATES = 96  # so that clutter cannot stall the search
_RECORD_WIDTH = 9  # before a face's extra values


class Face(NamedTuple):
    box: Value
    pose: Pose
    counts: Value  # 1 or 0: a face on its side is none, but may still claim its box
    extra: Sequence[Value] = ()  # what its stage keeps for the features

    def packed(self) -> Value:
        return np.concatenate([self.box, self.pose.packed(), self.counts[None], *self.extra])

    @classmethod
    def unpacked(cls, values: Value) -> Face:
        extra = [values[_RECORD_WIDTH:]] if len(values) > _RECORD_WIDTH else []
        return cls(values[:4], Pose.unpacked(values[4:8]), values[8], extra)


class Finding(NamedTuple):
    rivals: Value  # the number of faces that are nearly as large as the largest, with it
    box: Value  # of the largest
    pose: Pose
    features: dict[str, Value]


class _Progress(NamedTuple):
    views: Value  # how many have been scanned
    anchors: Value  # of the last of them
    boxes: Value  # [4, faces]
    sides: Value
    largest: Value  # a packed Face


class Search(ABC):
    """Anchors are the columns of an array whose first row is their log-odds."""

    least_log_odds: float  # of a candidate
    anchors_shape: tuple[int, int]
    reached: list[float]  # after each view, no face with a side of this many pixels or more has been missed
    extra_width = 0

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    @abstractmethod
    def scan(self, view: Value) -> Value:
        """The anchors of the view with that number."""

    @abstractmethod
    def strongest(self, anchors: Value) -> tuple[Value, Value]:
        """The likeliest candidate, which starts with its centre, and for each anchor whether it went into that."""

    @abstractmethod
    def confirmed(self, candidate: Value) -> Face:
        """After a close look. The box is all zeros if there was nothing."""

    def features(self, face: Face) -> dict[str, Value]:
        return {}

    def first_anchors(self) -> Value | None:
        """The first view's, from a stage whose networks are small enough to be in the file once more.

        Its first candidate is then confirmed ahead of the loop, and most frames never enter that. TFLite plans a
        subgraph's memory anew each time that it does.
        """
        return None

    def filled(self, anchors: Value) -> Value:
        """With further anchors that are no candidates, up to the number that the loop carries."""
        filling = ((0, 0), (0, self.anchors_shape[1] - anchors.shape[1]))
        lowest = self.least_log_odds * np.eye(len(anchors), 1)
        return np.pad(anchors - lowest, filling) + lowest

    def find(self, rival: float) -> Finding:
        reached = as_tensor([2 * max(self.frame.size), *self.reached[:-1], 0])

        def proceed(progress: _Progress) -> Value:
            may_hide_a_rival = reached[progress.views] > rival * progress.sides.max()
            return self._has_candidate(progress.anchors) | may_hide_a_rival

        def outcome(progress: _Progress) -> Value:
            rivals = ((progress.sides > 0) & (progress.sides >= rival * progress.sides.max())).sum()
            return np.concatenate([rivals[None], progress.largest])

        def searched_from(progress: _Progress) -> Value:
            start = progress._replace(anchors=self.filled(progress.anchors))
            return outcome(repeat(self._step, start, proceed, len(self.reached) + _MOST_CANDIDATES))

        start = self._start()
        if (anchors := self.first_anchors()) is None:
            end = searched_from(start)
        else:
            candidate, used = self.strongest(anchors)
            record = self.confirmed(candidate).packed() * self._has_candidate(anchors)
            begun = _recorded(start._replace(views=as_tensor(1), anchors=anchors), record, used)
            end = when(proceed(begun), lambda: searched_from(begun), lambda: outcome(begun))
        largest = Face.unpacked(end[1:])
        return Finding(end[0], largest.box, largest.pose, self.features(largest))

    def _start(self) -> _Progress:
        return _Progress(
            views=as_tensor(0),
            anchors=as_tensor(np.full((self.anchors_shape[0], 1), GONE)),
            boxes=as_tensor(np.zeros((4, _MOST_FACES))),
            sides=as_tensor(np.zeros(_MOST_FACES)),
            largest=as_tensor(np.zeros(_RECORD_WIDTH + self.extra_width)),
        )

    def _has_candidate(self, anchors: Value) -> Value:
        return anchors[0].max() > self.least_log_odds

    def _step(self, progress: _Progress) -> _Progress:
        needs_scan = ~self._has_candidate(progress.anchors)
        anchors = when(needs_scan, lambda: self.scan(progress.views), lambda: progress.anchors)
        candidate, used = self.strongest(anchors)
        is_worth_a_look = self._has_candidate(anchors) & _is_new(candidate[:2], progress.boxes)
        record = when(is_worth_a_look, lambda: self.confirmed(candidate).packed(), lambda: 0 * progress.largest)
        return _recorded(progress._replace(views=progress.views + needs_scan, anchors=anchors), record, used)


def _recorded(progress: _Progress, record: Value, used: Value) -> _Progress:
    """After a candidate, from the `used` anchors, has become the packed Face `record`."""
    anchors = progress.anchors
    face = Face.unpacked(record)
    is_added = (side_of(face.box) > 0) & _is_new(face.pose.centre, progress.boxes)
    side = side_of(face.box) * face.counts * is_added
    return _Progress(
        views=progress.views,
        anchors=np.concatenate([np.where(used, GONE, anchors[0])[None], anchors[1:]]),
        boxes=np.where(is_added, np.concatenate([face.box[:, None], progress.boxes[:, :-1]], 1), progress.boxes),
        sides=np.where(is_added, np.concatenate([side[None], progress.sides[:-1]]), progress.sides),
        largest=np.where(side > progress.sides.max(), record, progress.largest),
    )


def _is_new(point: Value, boxes: Value) -> Value:
    depth_inside = np.minimum(point[:, None] - boxes[:2], boxes[2:] - point[:, None]).min(0)
    return depth_inside.max() <= 0
