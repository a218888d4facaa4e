"""What is learnt from the calibration photos before the gate: quantization's pictures, and how to decode."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from asd_convert.backbones.source import SourceModel
from asd_convert.conversion.convert import Pictures
from asd_convert.data.extract import Crops, Shot
from asd_convert.errors import DataError
from asd_convert.pictures.augment import roughened
from asd_convert.quantize.metrics import feature_error
from asd_convert.recipes.recipe import Recipe
from asd_convert.support.progress import log
from asd_runtime.arrays import Array
from asd_runtime.errors import PhotoError
from asd_runtime.photo import Photo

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


def reduction_is_harmless(recipe: Recipe, sources: Mapping[str, SourceModel], photos: list[Path], limit: float) -> bool:
    """Reduced JPEG decoding rounds differently, which can move a face's box by a fraction of a pixel."""
    photos = photos[:: -(-len(photos) // SEARCH_PICTURES)]
    if not any(map(_is_large, photos)):
        return True
    tables, outcomes = [], []
    for reduced in (True, False):
        with Crops(recipe, reduced_decoding=reduced) as crops:
            outcomes.append(crops.add([Shot(photo) for photo in photos], "comparing decodings"))
            tables.append(
                crops.features({role: source.features for role, source in sources.items()}) if len(crops) else {}
            )
    harmless = outcomes[0] == outcomes[1] and all(
        feature_error(tables[0][name], exact) <= limit for name, exact in tables[1].items()
    )
    if not harmless:
        log.info("reduced decoding would move these photos' features, so the bundle decodes them in full")
    return harmless


def _is_large(path: Path) -> bool:
    try:
        return Photo(path).overview()[1] > 1
    except PhotoError:
        return False
