"""A steady answer for one face on video.

Scores are averaged over the frames that gave the current answer, so they never contradict it, whatever the head's
rule. A face near the boundary between two classes falls on either side by noise alone, so another answer takes over
only when it has lasted some frames and the face itself looks different.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.geometry import Box, Square
from asd_runtime.photo import Photo
from asd_runtime.result import Result

_NEW_WEIGHT = 0.3  # of each frame, in the exponential moving average
_CLEAR_CHANGE = 0.2  # of a score
_FRAMES_FOR_CLEAR_CHANGE = 3
_FRAMES_FOR_ANY_CHANGE = 10
_FRAMES_TO_SETTLE = 5
_CELLS = 8  # on a side: each is large enough for sensor noise to average out
_STILL_LEVELS = 6  # of 255, in the cell that has changed most


class SteadyAnswer:
    """Starts from a face's `first` result, which is from `photo`."""

    def __init__(self, first: Result, photo: Photo) -> None:
        self._answer = first
        self._frames = 1  # that have confirmed an answer
        self._confirm(first, photo)

    @property
    def settled(self) -> bool:
        """Whether enough frames have been seen to trust the answer over a half-covered face's."""
        return self._frames >= _FRAMES_TO_SETTLE

    def held(self, result: Result) -> Result:
        """`result` with the answer so far in place of its own."""
        return replace(result, status=self._answer.status, label=self._answer.label, scores=self._answer.scores)

    def update(self, result: Result, photo: Photo) -> Result:
        """Take in the face's `result` for the next frame, `photo`, and return it with the steady answer."""
        scores = self._answer.scores or {}
        changes = {name: score - scores[name] for name, score in (result.scores or {}).items()}
        if result.label == self._answer.label:
            averaged = {name: scores[name] + _NEW_WEIGHT * change for name, change in changes.items()}
            self._answer = replace(result, scores=averaged)
            self._frames += 1
            self._confirm(result, photo)
            return self._answer
        self._disagreed += 1
        clear = max(map(abs, changes.values())) >= _CLEAR_CHANGE
        needed = _FRAMES_FOR_CLEAR_CHANGE if clear else _FRAMES_FOR_ANY_CHANGE
        if not self.settled:  # the first frames may have shown only part of the face
            needed = 1
        if self._disagreed >= needed and self._changed(photo):
            self._answer = result
            self._confirm(result, photo)
        return self.held(result)

    def _confirm(self, result: Result, photo: Photo) -> None:
        assert result.face is not None
        self._disagreed = 0
        self._box = result.face
        self._cells = _cells(photo, self._box)

    def _changed(self, photo: Photo) -> bool:
        """Since the last frame that gave the current answer. The box is that frame's, so its jitter does not count."""
        difference = _cells(photo, self._box) - self._cells
        return bool(np.abs(difference - difference.mean()).max() > _STILL_LEVELS)


def _cells(photo: Photo, box: Box) -> Array:
    return photo.thumbnail(Square(*box.centre, box.side), _CELLS)
