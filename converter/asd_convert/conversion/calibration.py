"""From the tuning photos to converted backbones: the pictures that quantization sees, and the error it may spend."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from asd_convert.backbones.source import SourceModel
from asd_convert.conversion.convert import Converted, Pictures, convert
from asd_convert.conversion.options import ExportOptions
from asd_convert.conversion.shares import Shares
from asd_convert.conversion.targets import find_target
from asd_convert.data.dataset import Sample
from asd_convert.data.extract import Crops, Shot
from asd_convert.errors import DataError, FlippedLabelsError, QuantizationError
from asd_convert.pictures.augment import roughened
from asd_convert.quantize.budget import Budget
from asd_convert.recipes.recipe import Recipe
from asd_convert.support.progress import log
from asd_runtime.about import Check, is_int8
from asd_runtime.arrays import Array

FLOAT_REMEDY = "Allow INT8 a higher --max-error, choose another backbone, or leave out --precision to accept float"

_CALIBRATION_PICTURES = 64
_SEARCH_PICTURES = 32
_ROUGH_EVERY = 6
_ENOUGH_GATE_PHOTOS = 30
_MARGIN_FOR_FEW = 0.8  # of the usual one
_MARGIN_AFTER_ERROR = 0.85  # likewise
_MARGIN_AFTER_FLIPS = 0.35  # flips grow in step with the error, and must about halve
_MOST_TRIES = 4  # photos for each crop that is wanted

Made = TypeVar("Made")


@dataclass(frozen=True)
class Tuning:
    """How a backbone is quantized for one kind of use."""

    aim: float  # the feature error that the search works towards
    int8_share: float  # of the multiply-adds, which it keeps in INT8 on the way
    margin: float  # the share of the largest allowed error that it may spend: held-out photos differ from its own
    plain_search: int  # how many of its pictures are not varied

    def for_gate_of(self, photos: int) -> Tuning:
        """The error is measured against how much the gate's photos differ, and a few people may differ little."""
        return self if photos >= _ENOUGH_GATE_PHOTOS else replace(self, margin=_MARGIN_FOR_FEW * self.margin)

    def with_second_attempt(self, attempt: Callable[[Tuning], Made]) -> Made:
        """The search judges by few pictures. Where held-out ones show it too bold, more layers must stay in float."""
        try:
            return attempt(self)
        except FlippedLabelsError:
            log.info("too many labels differ on held-out photos: converting again, with more layers in float")
            factor = _MARGIN_AFTER_FLIPS
        except QuantizationError:
            log.info("the feature error is too large on held-out photos: converting again, with more layers in float")
            factor = _MARGIN_AFTER_ERROR
        return attempt(replace(self, margin=factor * self.margin))

    def convert(self, source: SourceModel, pictures: Pictures, options: ExportOptions) -> tuple[bytes, Converted]:
        budget = Budget(self.aim, self.int8_share, self.margin * options.max_error)
        return convert(source, pictures, options.format, options.chosen_precision, find_target(options.target), budget)

    def pictures(self, recipe: Recipe, shares: Shares) -> Pictures:
        random = np.random.default_rng(0)
        tidy = crops_of(recipe, shares.calibration_photos, _CALIBRATION_PICTURES, 1, plain=_CALIBRATION_PICTURES // 3)
        mixed = [crop if index % _ROUGH_EVERY else roughened(crop, random) for index, crop in enumerate(tidy)]
        mixed = [mixed[index] for index in random.permutation(len(mixed))]  # some steps use only the first few
        search = crops_of(recipe, shares.search_photos, _SEARCH_PICTURES, 2, plain=self.plain_search)
        return Pictures(recipe.filters.stack(mixed), recipe.filters.stack(search))


# Labels stop flipping at an error of about 0.05, and the gate is mostly varied copies.
UNDER_A_HEAD = Tuning(aim=0.05, int8_share=0.8, margin=0.88, plain_search=4)
ALONE = Tuning(aim=0.065, int8_share=0.92, margin=0.85, plain_search=_SEARCH_PICTURES)


def crops_of(recipe: Recipe, samples: list[Sample], count: int, seed: int, *, plain: int) -> list[Array]:
    """`count` crops, unless most photos lack a face: up to `plain` photos as they are, and the rest varied."""
    order = np.random.default_rng(seed).permutation(len(samples))
    shots = []
    for number in range(_MOST_TRIES * count):
        variation = None if number < min(plain, len(samples)) else (seed, number)
        shots.append(Shot(samples[order[number % len(samples)]].path, variation))
    untried = iter(shots)
    with Crops(recipe) as crops:
        while more := list(itertools.islice(untried, count - len(crops))):
            crops.add(more, "preparing pictures")
        if len(crops) < count // 4:
            raise DataError(
                "too few of the calibration photos have one clear face: give photos like those that the model will see"
            )
        return [crops.crop(row) for row in range(len(crops))]


def precision_checks(asked: str | None, backbones: Mapping[str, Converted]) -> list[Check]:
    """Whoever asks for INT8 by name must not get a float file instead."""
    if asked != "int8":
        return []
    return [
        Check(
            f"{name} is INT8",
            is_int8(converted.scheme, converted.int8_share),
            f"{converted.scheme}, with {converted.int8_share:.0%} of its multiply-adds in INT8",
        )
        for name, converted in backbones.items()
    ]
