"""From a face's box to the square picture that the backbones see."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from asd_runtime.arrays import Array
from asd_runtime.limits import MAX_CROP_SIZE
from asd_runtime.photo import Photo


class Box(NamedTuple):
    """A rectangle in pixels of the upright photo."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def grown(self, share: float) -> Box:
        """The box with `share` of its size added on each side."""
        across, down = share * self.width, share * self.height
        return Box(self.left - across, self.top - down, self.right + across, self.bottom + down)

    def within(self, size: tuple[int, int]) -> Box:
        """The part inside a photo, to a hundredth of a pixel."""
        return Box(*(round(min(max(float(edge), 0.0), size[i % 2]), 2) for i, edge in enumerate(self)))


@dataclass(frozen=True)
class Crop:
    size: int = 224
    margin: float = 0.1
    interpolation: Literal["bilinear", "bicubic", "nearest"] = "bilinear"
    centre: float = 0.0  # above 0: keep only a central square, this share of the shorter side

    def __post_init__(self) -> None:
        if not (
            16 <= self.size <= MAX_CROP_SIZE and 0 <= self.margin <= 2 and (self.centre == 0 or 0.1 <= self.centre <= 1)
        ):
            raise ValueError(f"size must be 16 to {MAX_CROP_SIZE}, margin 0 to 2, and centre 0 or 0.1 to 1")

    def cut(self, photo: Photo, face: Box) -> Array:
        """uint8 [size, size, 3]. Edges are not rounded, so the crop moves smoothly with the box."""
        box = face.grown(self.margin).within(photo.size)
        if self.centre:
            box = self._central_square(box)
        image, reduction = photo.detail(min(box.width, box.height) / self.size)
        left, top, right, bottom = (edge / reduction for edge in box)
        resampling = Image.Resampling[self.interpolation.upper()]
        return np.asarray(image.resize((self.size, self.size), resampling, (left, top, right, bottom)))

    def _central_square(self, box: Box) -> Box:
        """What torchvision's Resize and CenterCrop keep, with their rounding."""
        short = int(self.size / self.centre)
        corners = []
        for start, length in ((box.left, box.width), (box.top, box.height)):
            resized = int(short * length / min(box.width, box.height))
            first = round((resized - self.size) / 2)
            corners.append([start + length * edge / resized for edge in (first, first + self.size)])
        (left, right), (top, bottom) = corners
        return Box(left, top, right, bottom)
