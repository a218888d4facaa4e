"""From a face's place to the picture that the backbones see."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from asd_runtime.arrays import Array
from asd_runtime.geometry import Box, Square
from asd_runtime.limits import MAX_CROP_SIZE
from asd_runtime.photo import Photo

_SMALLEST_SIZE = 16


@dataclass(frozen=True)
class Crop:
    size: int = 224
    margin: float = 0.1
    interpolation: Literal["bilinear", "bicubic", "nearest"] = "bilinear"
    centre: float = 0.0  # above 0: keep only a central square, this share of the shorter side
    shape: Literal["stretch", "square", "letterbox", "aligned"] = "stretch"
    width: int = 0  # 0: as `size`, which is then only the height

    def __post_init__(self) -> None:
        if not all(_SMALLEST_SIZE <= side <= MAX_CROP_SIZE for side in self.pixels):
            raise ValueError(f"size must be {_SMALLEST_SIZE} to {MAX_CROP_SIZE}, and so must width unless it is 0")
        if not 0 <= self.margin <= 2:
            raise ValueError("margin must be 0 to 2")
        if self.centre and not (0.1 <= self.centre <= 1 and self.shape == "stretch"):
            raise ValueError("centre must be 0, or else 0.1 to 1 with shape=stretch")
        if (self.centre or self.shape == "aligned") and self.width not in (0, self.size):
            raise ValueError("a central or aligned crop is square: set width=0")

    @property
    def pixels(self) -> tuple[int, int]:
        """The width and the height."""
        return self.width or self.size, self.size

    def cut(self, photo: Photo, box: Box, pose: Square | None = None) -> Array:
        """uint8 [height, width, 3]. Edges are not rounded, so the crop moves smoothly with the face.

        An aligned crop follows `pose`, or without one stands upright on the box.
        """
        if self.shape == "aligned":
            pose = pose or Square(*box.centre, box.side)
            return photo.sample(pose.scaled(1 + 2 * self.margin), self.size, self._resampling)
        if self.shape == "square":
            box = box.squared()
        box = box.grown(self.margin).within(photo.size)
        if self.shape == "letterbox":
            return np.asarray(self._letterboxed(photo, box))
        if self.centre:
            box = self._central_square(box)
        return np.asarray(self._resized(photo, box, *self.pixels))

    @property
    def _resampling(self) -> Image.Resampling:
        return Image.Resampling[self.interpolation.upper()]

    def _resized(self, photo: Photo, box: Box, width: int, height: int) -> Image.Image:
        image, reduction = photo.detail(min(box.width / width, box.height / height))
        left, top, right, bottom = (edge / reduction for edge in box)
        return image.resize((width, height), self._resampling, (left, top, right, bottom))

    def _letterboxed(self, photo: Photo, box: Box) -> Image.Image:
        canvas = Image.new("RGB", self.pixels)
        scale = min(canvas.width / box.width, canvas.height / box.height)
        width = max(round(box.width * scale), 1)
        height = max(round(box.height * scale), 1)
        corner = (canvas.width - width) // 2, (canvas.height - height) // 2
        canvas.paste(self._resized(photo, box, width, height), corner)
        return canvas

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
