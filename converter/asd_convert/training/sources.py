"""A recipe's backbones, loaded and then adapted to the training photos."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from asd_convert.backbones.source import Preprocessing, SourceModel, load_source
from asd_convert.data.extract import Crops
from asd_convert.recipes.recipe import Recipe
from asd_convert.support.progress import log
from asd_runtime.arrays import Array

_ZSCORE_PHOTOS = 2048


def load_sources(recipe: Recipe, weights: Mapping[str, Any], seed: int, offline: bool) -> dict[str, SourceModel]:
    """Each role's backbone, with its entry in `weights` or else the pretrained ones."""
    preprocessing = Preprocessing(recipe.normalise, recipe.colours, recipe.mean, recipe.std)
    sources = {}
    for role, name in recipe.roles.items():
        log.info("loading %s", name)
        sources[role] = load_source(
            name,
            weights.get(role),
            size=recipe.crop.size,
            width=recipe.crop.width,
            seed=seed,
            offline=offline,
            preprocessing=preprocessing,
        )
    return sources


def apply_zscore(sources: Mapping[str, SourceModel], crops: Crops, rows: Array) -> None:
    """Have the backbones standardise each channel as it varies in those rows."""
    sums = np.zeros(3)
    squares = np.zeros(3)
    count = 0
    for _, pixels in crops.batches(rows[:: math.ceil(len(rows) / _ZSCORE_PHOTOS)], "measuring the channels"):
        planes = pixels.reshape(-1, 3).T.astype(np.float64, order="C")
        sums += planes.sum(1)
        squares += (planes**2).sum(1)
        count += planes.shape[1]
    mean = sums / count
    std = np.sqrt((squares / count - mean**2).clip(1))
    zscore = Preprocessing(mean=mean.round(3).tolist(), std=std.round(3).tolist())
    for source in sources.values():
        source.info = replace(source.info, normalisation=zscore.applied_to(source.info.normalisation))
