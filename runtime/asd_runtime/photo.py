"""A photo at several sizes, each decoded only when it is needed."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image

from asd_runtime.arrays import Array
from asd_runtime.decoding import Channels, Source, open_picture
from asd_runtime.folders import find_photos, is_clutter
from asd_runtime.geometry import Square

__all__ = ["Channels", "Photo", "Source", "find_photos", "is_clutter"]

OVERVIEW_SIDE = 480
_REDUCTIONS = (8, 4, 2)  # what a JPEG decoder can do on the way


class Photo:
    """A photo and its reductions by 2, 4 and 8, each the mean over square blocks.

    JPEG decoding yields those means directly, so every format is looked at in the same way. The overview is the
    coarsest of them whose shorter side is at least `overview_side`.
    """

    def __init__(
        self,
        source: Source,
        channels: Channels = "rgb",
        *,
        reduced_decoding: bool = True,
        overview_side: int = OVERVIEW_SIDE,
    ) -> None:
        self._picture = open_picture(source, channels, reduced_decoding=reduced_decoding)
        self._levels: dict[int, Image.Image] = {}
        self.size = self._picture.size
        self._most_reduction = min(self.size) / overview_side
        self.decoded(math.inf)  # a damaged file fails here

    def overview(self) -> tuple[Image.Image, int]:
        """The level that faces are searched in, and its reduction."""
        return self.detail(math.inf)

    def detail(self, most_reduction: float) -> tuple[Image.Image, int]:
        """The overview, or a finer level if that is reduced by more than `most_reduction`."""
        reduction = self._reduction(most_reduction)
        if reduction not in self._levels:
            image, native = self.decoded(most_reduction)
            self._levels[reduction] = image if native == reduction else image.reduce(reduction // native)
        return self._levels[reduction], reduction

    def decoded(self, most_reduction: float) -> tuple[Image.Image, int]:
        """Like `detail`, but only as reduced as the decoder makes it. For callers that shrink it themselves."""
        native = self._picture.native_reduction(self._reduction(most_reduction))
        if native not in self._levels:
            self._levels[native] = self._picture.decode(native)
        return self._levels[native], native

    def sample(self, square: Square, pixels: int, resampling: Image.Resampling = Image.Resampling.BILINEAR) -> Array:
        """uint8 [pixels, pixels, 3]: the square, turned level. What lies outside the photo is black."""
        scale = square.side / pixels
        reduction = 2 ** int(math.log2(max(scale, 1)))  # block means first, or interpolation would skip pixels
        image, native = self.decoded(reduction)
        left = top = 0
        if native < reduction:
            left, top, image = _reduced_around(image, square, native, reduction)
        cos = math.cos(square.roll) * scale / reduction
        sin = math.sin(square.roll) * scale / reduction
        x, y = square.point(-0.5, -0.5)
        matrix = (cos, -sin, x / reduction - left, sin, cos, y / reduction - top)
        level = image.transform((pixels, pixels), Image.Transform.AFFINE, matrix, resampling)
        return np.frombuffer(level.tobytes(), np.uint8).reshape(pixels, pixels, 3)

    def _reduction(self, most: float) -> int:
        most = min(most, self._most_reduction)
        return next((factor for factor in _REDUCTIONS if factor <= most), 1)


def _reduced_around(image: Image.Image, square: Square, native: int, reduction: int) -> tuple[int, int, Image.Image]:
    """The part of a coarser level that `square` covers, after its left and top edges in that level's pixels."""
    factor = reduction // native
    reach = square.side * (abs(math.cos(square.roll)) + abs(math.sin(square.roll))) / 2 + 2 * reduction

    def span(centre: float, length: int) -> tuple[int, int]:
        first = min(max(int((centre - reach) / reduction), 0), (length - 1) // factor)
        last = max(int((centre + reach) / reduction), first)
        return first, min((last + 1) * factor, length)

    left, right = span(square.x, image.width)
    top, bottom = span(square.y, image.height)
    return left, top, image.reduce(factor, (left * factor, top * factor, right, bottom))
