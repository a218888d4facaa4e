"""Which face is which from frame to frame, by position alone. Nothing here looks at who someone is.

Each track predicts where its face will be, at constant velocity, and takes the nearest face there. A face that passes
behind another is carried on along its path until it comes out again. Any other track ends after a few frames without
its face. IDs are never used twice.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from asd_runtime.faces import Face, FaceStage
from asd_runtime.geometry import Box
from asd_runtime.photo import Photo

# In frames.
_MOST_MISSED = 5
_MOST_HIDDEN = 90
_MOST_ENTERING = 5
_VELOCITY_WINDOW = 12
# In face sides.
_REACH = 0.6  # from the predicted place
_REACH_WHEN_HIDDEN = 0.9
_SAME_FACE = 0.35  # between the centres of two boxes on one face
_CROWDED = 1.3  # between centres, where one head may cover part of the other face
_HANDICAP = 0.25  # of a lost track, so that the face in front keeps its ID as it passes over the one behind
# As ratios of sides.
_MOST_GROWTH = 1.6
_MOST_GROWTH_WHEN_CROWDED = 2.5  # the box of a half-covered face may be far too small, or take in both faces
_LEAST_TO_COVER = 0.6  # a much smaller face is further away


class Track:
    """One face over time."""

    def __init__(self, face_id: int, face: Face, frame: int, *, entering: bool) -> None:
        self.face_id = face_id
        self.face = face
        self.seen_at = frame
        self.missed = 0  # frames without the face since then, but for those behind another
        self.crowded = 0  # frames in a row with another face close by
        self.interrupted = False  # whether it has just been found again, after it was missed
        self.entering = _MOST_ENTERING * entering  # above 0 while it comes in over the picture's edge
        self._path = deque([(frame, face.box.centre)], _VELOCITY_WINDOW)

    @property
    def passing(self) -> bool:
        """Whether another face has come close. One that stays close is a neighbour, and no longer counts."""
        return 0 < self.crowded <= _MOST_HIDDEN

    def predicted(self, frame: int) -> Face:
        """The face, moved to where it should be in `frame`."""
        across, down = (speed * (frame - self.seen_at) for speed in self._velocity())
        left, top, right, bottom = self.face.box
        pose = self.face.pose
        return replace(
            self.face,
            box=Box(left + across, top + down, right + across, bottom + down),
            pose=pose and pose._replace(x=pose.x + across, y=pose.y + down),
        )

    def see(self, face: Face, frame: int) -> None:
        """Take `face` as its own in `frame`."""
        self.face = face
        self.seen_at = frame
        self.interrupted = self.missed > 0
        self.missed = 0
        if not self.passing or len(self._path) < _VELOCITY_WINDOW // 2:  # the box of a half-covered face is off
            self._path.append((frame, face.box.centre))

    def has_left(self, frame: int, size: tuple[int, int]) -> bool:
        """Whether it was lost on its way out of a picture of that `size`."""
        box = self.predicted(frame).box
        across, down = self._velocity()
        least = 0.02 * box.side  # a still face's box jitters less
        width, height = size
        return (
            (box.left <= 0 and across < -least)
            or (box.right >= width and across > least)
            or (box.top <= 0 and down < -least)
            or (box.bottom >= height and down > least)
        )

    def _velocity(self) -> tuple[float, float]:
        first_frame, (first_x, first_y) = self._path[0]
        last_frame, (last_x, last_y) = self._path[-1]
        frames = max(last_frame - first_frame, 1)
        return (last_x - first_x) / frames, (last_y - first_y) / frames


class Tracker:
    """Follows faces, and searches the whole frame every `detect_every` frames, or whenever one is missing."""

    def __init__(self, detect_every: int) -> None:
        self._detect_every = detect_every
        self._ids = itertools.count(1)
        self._tracks: list[Track] = []
        self._frame = 0
        self._next_search = 0
        self._size = (0, 0)

    @property
    def face_ids(self) -> set[int]:
        """Those that are in view, or may still come back."""
        return {track.face_id for track in self._tracks}

    def update(self, photo: Photo, stage: FaceStage, search: Callable[[Photo], list[Face]]) -> list[Track]:
        """The tracks whose faces are in the next frame, `photo`, the oldest first."""
        self._frame += 1
        starting = photo.size != self._size
        if starting:
            self._tracks = []
            self._size = photo.size
        expected = {track: track.predicted(self._frame) for track in self._tracks}
        faces = self._find(photo, stage, search, expected)
        matches = self._matched(expected, faces)
        places = {track: (faces[matches[track]] if track in matches else face).box for track, face in expected.items()}
        for track, place in places.items():
            others = places if track in matches else matches  # only a face in view can hide one
            crowded = any(_may_cover(places[other], place) for other in others if other is not track)
            track.crowded = track.crowded + 1 if crowded else 0
            if track in matches:
                track.see(faces[matches[track]], self._frame)
            elif not crowded:
                track.missed += 1
        self._tracks = [track for track in self._tracks if track in matches or self._may_return(track)]
        taken = set(matches.values())
        for index, face in enumerate(faces):
            if index not in taken:
                self._tracks.append(Track(next(self._ids), face, self._frame, entering=not starting))
        for track in self._tracks:
            track.entering = max(track.entering - 1, 0) if _touches_edge(track.face.box, self._size) else 0
        return [track for track in self._tracks if track.seen_at == self._frame]

    def _find(
        self, photo: Photo, stage: FaceStage, search: Callable[[Photo], list[Face]], expected: dict[Track, Face]
    ) -> list[Face]:
        in_view = [track for track in expected if track.seen_at == self._frame - 1]
        if self._frame < self._next_search and 0 < len(in_view) == len(expected):
            faces = _with_distinct([], [stage.follow(photo, face) for face in expected.values()])
            if len(self._matched(expected, faces)) == len(expected):
                return faces
        self._next_search = self._frame + self._detect_every
        faces = search(photo)
        matches = self._matched(expected, faces)
        # Following sees faces that a search does not, such as those at the edge.
        followed = [stage.follow(photo, expected[track]) for track in in_view if track not in matches]
        return _with_distinct(faces, followed)

    def _matched(self, expected: dict[Track, Face], faces: list[Face]) -> dict[Track, int]:
        """Each track's index into `faces`, the nearest pairs first."""
        pairs = []
        for track, prediction in expected.items():
            lost = track.seen_at < self._frame - 1
            reach = _REACH_WHEN_HIDDEN if lost and track.crowded else _REACH
            most_growth = _MOST_GROWTH_WHEN_CROWDED if track.crowded else _MOST_GROWTH
            for index, face in enumerate(faces):
                distance = _distance(prediction.box, face.box)
                if distance <= reach and (growth := _growth(prediction.box, face.box)) <= most_growth:
                    pairs.append((distance + math.log(growth) + _HANDICAP * lost, index, track))
        matches: dict[Track, int] = {}
        for _, index, track in sorted(pairs, key=lambda pair: pair[0]):
            if track not in matches and index not in matches.values():
                matches[track] = index
        return matches

    def _may_return(self, track: Track) -> bool:
        overdue = track.missed > _MOST_MISSED or self._frame - track.seen_at > _MOST_HIDDEN
        return not overdue and not track.has_left(self._frame, self._size)


def _with_distinct(faces: list[Face], followed: list[Face | None]) -> list[Face]:
    """Following a covered face can end on the one that covers it."""
    faces = list(faces)
    for face in followed:
        if face and all(_distance(face.box, other.box) > _SAME_FACE for other in faces):
            faces.append(face)
    return faces


def _touches_edge(box: Box, size: tuple[int, int]) -> bool:
    width, height = size
    return box.left <= 0 or box.top <= 0 or box.right >= width or box.bottom >= height


def _may_cover(other: Box, box: Box) -> bool:
    return _distance(box, other) < _CROWDED and other.side >= _LEAST_TO_COVER * box.side


def _distance(box: Box, other: Box) -> float:
    """Between the centres, in mean sides."""
    return math.dist(box.centre, other.centre) / max((box.side + other.side) / 2, 1)


def _growth(box: Box, other: Box) -> float:
    smaller, larger = sorted((box.side, other.side))
    return max(larger, 1) / max(smaller, 1)
