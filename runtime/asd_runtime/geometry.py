"""Where a face is: as an upright rectangle, and as a turned square."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

EYES_ABOVE_CENTRE = 0.2  # of a face's side


class Box(NamedTuple):
    """A rectangle in pixels of the upright photo."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, x: float, y: float, side: float) -> Box:
        """The square with that centre and side."""
        half = side / 2
        return cls(x - half, y - half, x + half, y + half)

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    @property
    def side(self) -> float:
        """Of a square with the same area."""
        return math.sqrt(max(self.width * self.height, 0))

    def contains(self, x: float, y: float) -> bool:
        return self.left < x < self.right and self.top < y < self.bottom

    def squared(self) -> Box:
        """The square on the longer side, about the same centre."""
        return Box.around(*self.centre, max(self.width, self.height))

    def grown(self, share: float) -> Box:
        """The box with `share` of its size added on each side."""
        across = share * self.width
        down = share * self.height
        return Box(self.left - across, self.top - down, self.right + across, self.bottom + down)

    def within(self, size: tuple[int, int]) -> Box:
        """The part inside a photo, to a hundredth of a pixel."""
        limits = (*size, *size)
        return Box(*(round(min(max(float(edge), 0.0), limit), 2) for edge, limit in zip(self, limits, strict=True)))


class Square(NamedTuple):
    """A square in pixels of the upright photo, turned clockwise by `roll` radians about its centre."""

    x: float
    y: float
    side: float
    roll: float = 0.0

    @classmethod
    def from_eyes(cls, first: Sequence[float], second: Sequence[float], side: float) -> Square:
        """The square that is level with two eyes. On an upright face, the first is the one on the left."""
        roll = math.atan2(second[1] - first[1], second[0] - first[0])
        eye_line = cls((first[0] + second[0]) / 2, (first[1] + second[1]) / 2, side, roll)
        return cls(*eye_line.point(0, EYES_ABOVE_CENTRE), side, roll)

    def point(self, across: float, down: float) -> tuple[float, float]:
        """A point given from the centre, along the square's own axes and in units of its side."""
        cos = math.cos(self.roll) * self.side
        sin = math.sin(self.roll) * self.side
        return self.x + cos * across - sin * down, self.y + sin * across + cos * down

    def scaled(self, factor: float) -> Square:
        return Square(self.x, self.y, self.side * factor, self.roll)

    def turned(self, quarters: int) -> Square:
        return Square(self.x, self.y, self.side, self.roll + quarters * math.pi / 2)
