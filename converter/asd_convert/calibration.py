"""The pictures that quantization learns from."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from asd_convert.conversion import Pictures
from asd_convert.data.augment import roughened
from asd_convert.data.extract import Crops, Shot
from asd_convert.errors import DataError
from asd_runtime.arrays import Array

CALIBRATION_PICTURES, SEARCH_PICTURES = 64, 32
_ROUGH_EVERY = 6


def crops_of(crops: Crops, photos: list[Path], count: int, seed: int, *, plain: int) -> list[Array]:
    """About `count` crops: up to `plain` photos as they are, and the rest varied."""
    order, first = np.random.default_rng(seed).permutation(len(photos)), len(crops)
    shots = [
        Shot(photos[order[i % len(photos)]], None if i < min(plain, len(photos)) else (seed, i)) for i in range(count)
    ]
    crops.add(shots, "preparing pictures")
    if len(crops) - first < count // 4:
        raise DataError(
            "too few of the calibration photos have one clear face: give photos like those that the model will see"
        )
    return [crops.crop(row) for row in range(first, len(crops))]


def pictures_from(crops: Crops, calibration: list[Path], search: list[Path], *, plain_search: int) -> Pictures:
    random = np.random.default_rng(0)
    tidy = crops_of(crops, calibration, CALIBRATION_PICTURES, 1, plain=CALIBRATION_PICTURES // 3)
    mixed = [crop if index % _ROUGH_EVERY else roughened(crop, random) for index, crop in enumerate(tidy)]
    mixed = [mixed[index] for index in random.permutation(len(mixed))]  # some steps use only the first few
    trials = crops_of(crops, search, SEARCH_PICTURES, 2, plain=plain_search)
    return Pictures(crops.recipe.filters.stack(mixed), crops.recipe.filters.stack(trials))
