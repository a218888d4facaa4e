"""A photo at several sizes, each decoded only when it is needed."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from asd_runtime.arrays import Array
from asd_runtime.decoding import Channels, Source, open_picture
from asd_runtime.geometry import Square

OVERVIEW_SIDE = 480
_REDUCTIONS = (8, 4, 2)  # what a JPEG decoder can do on the way
_THUMBNAIL_SAMPLES = 64  # on a side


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
        self._last_region: _Region | None = None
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

    def coarse(self, most_reduction: float) -> tuple[Image.Image, int]:
        """The overview, reduced further by a whole factor. The blocks are the same however the photo was decoded."""
        overview = self._reduction(math.inf)
        reduction = overview * max(int(most_reduction / overview + 1e-9), 1)
        image, native = self.decoded(math.inf)
        return image.reduce(reduction // native), reduction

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
        level = self._region(square, reduction).sample(square, pixels, resampling)
        return np.frombuffer(level.tobytes(), np.uint8).reshape(pixels, pixels, 3)

    def thumbnail(self, square: Square, cells: int) -> Array:
        """float32 [cells, cells]: the square's brightness. It reads few pixels, so it serves only to notice change."""
        image, reduction = self.decoded(math.inf)
        picked = _Region(image, reduction).sample(square, _THUMBNAIL_SAMPLES, Image.Resampling.NEAREST)
        means = picked.convert("L").reduce(_THUMBNAIL_SAMPLES // cells)
        return np.frombuffer(means.tobytes(), np.uint8).reshape(cells, cells).astype(np.float32)

    def _region(self, square: Square, reduction: int) -> _Region:
        """What `square` covers of that level. The last one is kept: a face's crop lies inside the look at it."""
        image, native = self.decoded(reduction)
        if native == reduction:
            return _Region(image, reduction)
        factor = reduction // native
        needed = _blocks_under(square, reduction, math.ceil(image.width / factor), math.ceil(image.height / factor))
        if not (self._last_region and self._last_region.holds(needed, reduction)):
            left, top, right, bottom = (factor * edge for edge in needed)
            part = image.reduce(factor, (left, top, min(right, image.width), min(bottom, image.height)))
            self._last_region = _Region(part, reduction, *needed[:2])
        return self._last_region

    def _reduction(self, most: float) -> int:
        most = min(most, self._most_reduction)
        return next((factor for factor in _REDUCTIONS if factor <= most), 1)


class _Region(NamedTuple):
    """Part of a level, and where it starts in that level's pixels."""

    image: Image.Image
    reduction: int
    left: int = 0
    top: int = 0

    def holds(self, edges: tuple[int, int, int, int], reduction: int) -> bool:
        left, top, right, bottom = edges
        across = self.left <= left and right <= self.left + self.image.width
        down = self.top <= top and bottom <= self.top + self.image.height
        return reduction == self.reduction and across and down

    def sample(self, square: Square, pixels: int, resampling: Image.Resampling) -> Image.Image:
        step = square.side / pixels / self.reduction
        cos = math.cos(square.roll) * step
        sin = math.sin(square.roll) * step
        x, y = square.point(-0.5, -0.5)
        matrix = (cos, -sin, x / self.reduction - self.left, sin, cos, y / self.reduction - self.top)
        return self.image.transform((pixels, pixels), Image.Transform.AFFINE, matrix, resampling)


def _blocks_under(square: Square, reduction: int, width: int, height: int) -> tuple[int, int, int, int]:
    """The edges of what `square` reads from a level of that size. They hold at least one pixel."""
    reach = square.side * (abs(math.cos(square.roll)) + abs(math.sin(square.roll))) / 2 + 2 * reduction

    def span(centre: float, length: int) -> tuple[int, int]:
        first = min(max(int((centre - reach) / reduction), 0), length - 1)
        last = min(max(int((centre + reach) / reduction), first), length - 1)
        return first, last + 1

    left, right = span(square.x, width)
    top, bottom = span(square.y, height)
    return left, top, right, bottom
