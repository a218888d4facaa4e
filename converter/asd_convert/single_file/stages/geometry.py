"""`asd_runtime.geometry` for traced values. A point is [x, y], and a box is [left, top, right, bottom]."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from asd_convert.single_file.tracing.program import Value
from asd_runtime.geometry import EYES_ABOVE_CENTRE

_QUARTER_TURN = np.array([[0, -1], [1, 0]])


class Pose(NamedTuple):
    """A square, turned clockwise by `roll` radians about its centre."""

    centre: Value
    side: Value
    roll: Value

    @classmethod
    def from_eyes(cls, first: Value, second: Value, side: Value) -> Pose:
        across, down = second - first
        eye_line = cls((first + second) / 2, side, np.arctan2(down, across))
        return eye_line._replace(centre=eye_line.point(np.array([0, EYES_ABOVE_CENTRE])))

    @classmethod
    def unpacked(cls, values: Value) -> Pose:
        return cls(values[:2], values[2], values[3])

    def packed(self) -> Value:
        return np.concatenate([self.centre, self.side[None], self.roll[None]])

    def axes(self) -> Value:
        """Its two sides, as columns."""
        return rotation(self.roll) * self.side

    def point(self, offset: Value) -> Value:
        """A point given from the centre, along the square's own axes and in units of its side."""
        return self.centre + (self.axes() * offset).sum(1)

    def scaled(self, factor: Value) -> Pose:
        return self._replace(side=self.side * factor)

    def turned(self, quarters: Value) -> Pose:
        return self._replace(roll=self.roll + quarters * (np.pi / 2))


def rotation(roll: Value) -> Value:
    return np.cos(roll) * np.eye(2) + np.sin(roll) * _QUARTER_TURN


def box_around(centre: Value, size: Value) -> Value:
    return np.concatenate([centre - size / 2, centre + size / 2])


def centre_of(box: Value) -> Value:
    return (box[:2] + box[2:]) / 2


def size_of(box: Value) -> Value:
    return box[2:] - box[:2]


def side_of(box: Value) -> Value:
    """Of a square with the same area."""
    width, height = size_of(box)
    return np.sqrt(np.maximum(width * height, 0))


def within(box: Value, size: tuple[int, int]) -> Value:
    return box.clip(0, np.array([*size, *size]))
