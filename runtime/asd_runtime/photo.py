"""A photo at several sizes, each decoded only when it is needed."""

from __future__ import annotations

import math

from PIL import Image

from asd_runtime.decoding import Channels, Source, open_picture
from asd_runtime.folders import find_photos, is_clutter

__all__ = ["Channels", "Photo", "Source", "find_photos", "is_clutter"]

_REDUCTIONS = (8, 4, 2)  # what a JPEG decoder can do on the way
_OVERVIEW_SIDE = 480


class Photo:
    """A photo and its reductions by 2, 4 and 8, each the mean over square blocks.

    JPEG decoding yields those means directly, so every format is looked at in the same way.
    """

    def __init__(self, source: Source, channels: Channels = "rgb", *, reduced_decoding: bool = True) -> None:
        self._picture = open_picture(source, channels, reduced_decoding=reduced_decoding)
        self._levels: dict[int, Image.Image] = {}
        self.size = self._picture.size
        self._level(self._picture.native_reduction(self._reduction(math.inf)))  # a damaged file fails here

    def overview(self) -> tuple[Image.Image, int]:
        """The level that faces are searched in, and its reduction."""
        return self.detail(math.inf)

    def detail(self, most_reduction: float) -> tuple[Image.Image, int]:
        """The overview, or a finer level if that is reduced by more than `most_reduction`."""
        reduction = self._reduction(most_reduction)
        return self._level(reduction), reduction

    def _reduction(self, most: float) -> int:
        most = min(most, min(self.size) / _OVERVIEW_SIDE)
        return next((factor for factor in _REDUCTIONS if factor <= most), 1)

    def _level(self, reduction: int) -> Image.Image:
        if reduction not in self._levels:
            native = self._picture.native_reduction(reduction)
            if native == reduction:
                self._levels[reduction] = self._picture.decode(reduction)
            else:
                self._levels[reduction] = self._level(native).reduce(reduction // native)
        return self._levels[reduction]
