"""Seeded JPEG copies of the gate's photos, so that a few photos reach many points near a class boundary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from asd_convert.pictures.augment import as_jpeg, vary
from asd_convert.support.progress import progress
from asd_runtime.photo import Photo
from asd_runtime.threads import map_in_order, usable_cores

_LARGEST_SHORT_SIDE = 1024  # of a copy that is not given a size; more would only cost time
_LONGEST_SHAPE = 3  # an enlarged strip would outgrow the limit on pixels
_QUALITIES = (75, 96)
_SEED = 7


@dataclass(frozen=True)
class Copy:
    path: Path
    number: int  # seeds the variation
    short_side: int | None = None  # None keeps the photo's size

    def jpeg(self) -> bytes:
        random = np.random.default_rng([_SEED, self.number])
        photo = Photo(self.path)
        scale = self._scale(photo.size)
        image = photo.detail(max(1 / scale, 1))[0]
        size = (round(photo.size[0] * scale), round(photo.size[1] * scale))
        # Varying costs by the pixel, so it is done at the smaller of the two sizes.
        if scale < 1:
            image = image.resize(size, Image.Resampling.BILINEAR)
        image = vary(image, random).resize(size, Image.Resampling.BILINEAR)
        return as_jpeg(image, int(random.integers(*_QUALITIES)))

    def _scale(self, size: tuple[int, int]) -> float:
        if self.short_side is None:
            return min(_LARGEST_SHORT_SIDE / min(size), 1)
        return self.short_side / max(min(size), max(size) / _LONGEST_SHAPE)


def as_jpegs(copies: Sequence[Copy]) -> list[bytes]:
    return list(progress(map_in_order(Copy.jpeg, copies, usable_cores()), "varying photos", len(copies)))
