"""`backbone`: one feature extractor as a file of its own."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from asd_convert.backbones.registry import find_architecture
from asd_convert.backbones.source import SourceModel, load_source, weights_key
from asd_convert.conversion.targets import DEFAULT_TARGET, find_target
from asd_convert.data.dataset import Sample
from asd_convert.data.identity import file_hashes, groups_of, identify
from asd_convert.errors import DataError, GateError, UsageError
from asd_convert.quantize.budget import Budget
from asd_convert.quantize.metrics import feature_error
from asd_convert.support.cache import Entry, cached
from asd_convert.support.files import PathLike, check_output, write_file
from asd_convert.support.progress import log
from asd_runtime.arrays import Array
from asd_runtime.engines import FORMATS
from asd_runtime.photo import find_photos

_LEAST_PHOTOS, _MOST_PHOTOS, _CHECKED_PICTURES = 8, 400, 48
_SEARCH_MARGIN = 0.85
_AIM, _INT8_SHARE = 0.065, 0.92


@dataclass(frozen=True)
class BackboneResult:
    file: Path
    input_shape: list[int]
    features: int
    feature_error: float
    checked_on: str
    random_weights: bool
    conversion: dict[str, Any]


def convert_backbone(
    name: str,
    output: PathLike,
    *,
    precision: str | None = None,
    calibration: PathLike | None = None,
    weights: PathLike | None = None,
    max_error: float = 0.10,
    target: str = DEFAULT_TARGET,
    seed: int = 0,
    offline: bool = False,
) -> BackboneResult:
    """Write a file that takes one uint8 RGB image [1, H, W, 3] and returns float32 features [1, D]."""
    file_format, device = Path(output).suffix.lower().removeprefix("."), find_target(target)
    if file_format not in FORMATS:
        raise UsageError(f"cannot tell the format of {output}: end its name with .tflite or .onnx")
    chosen = device.precision(file_format, precision)
    if chosen == "int8" and calibration is None:
        raise UsageError("INT8 needs photos to calibrate on: pass --calibration DIR, or --precision fp32")
    find_architecture(name)
    check_output(output, weights)
    samples = [] if calibration is None else _photos(Path(calibration))

    def make() -> Entry:
        from asd_convert.conversion.convert import convert, run_file, source_features

        log.info("loading %s", name)
        source = load_source(name, weights, seed=seed, offline=offline)
        pictures, checked = _pictures(source, samples)
        budget = Budget(_AIM, _INT8_SHARE, _SEARCH_MARGIN * max_error)
        content, converted = convert(source, pictures, file_format, chosen, device, budget)
        features = run_file(content, file_format, checked)
        error = feature_error(features, source_features(source, checked))
        if error > max_error:
            raise GateError(
                f"the feature error is {error:.3g}, above {max_error:g}, so no file was written: raise --precision"
            )
        checked_on = f"{len(checked)} " + ("pictures held out of calibration" if samples else "drawn pictures")
        facts = [
            [1, *checked.shape[1:]],
            features.shape[1],
            error,
            checked_on,
            source.info.origin == "random",
            asdict(converted),
        ]
        return {"facts": facts}, {"graph": content}

    inputs = [name, weights_key(weights), seed, file_hashes(samples), file_format, chosen, target, max_error]
    fields, members = cached(f"exporting {name}", inputs, make)
    write_file(output, members["graph"])
    return BackboneResult(Path(output), *fields["facts"])


def _photos(folder: Path) -> list[Sample]:
    photos = list(find_photos(folder)) if folder.is_dir() else []
    if len(photos) < _LEAST_PHOTOS:
        raise DataError(
            f"{folder} holds {len(photos)} photos: give a folder with at least {_LEAST_PHOTOS}, cropped as in use"
        )
    return [Sample(photos[index], "") for index in np.random.default_rng(0).permutation(len(photos))[:_MOST_PHOTOS]]


def _pictures(source: SourceModel, samples: list[Sample]) -> tuple[Any, Array]:
    """Pictures to convert with, and others to check on. Photos are resized whole."""
    from asd_convert.conversion.calibration import SEARCH_PICTURES, crops_of, pictures_from
    from asd_convert.conversion.convert import Pictures
    from asd_convert.data.extract import Crops
    from asd_convert.pictures.synthetic import sample_pixels
    from asd_convert.recipes.recipe import Recipe
    from asd_runtime.crop import Crop
    from asd_runtime.faces import FaceSettings

    if not samples:
        drawn = sample_pixels(source.info.size, 10)
        return Pictures(drawn[:2], drawn[:2]), drawn[2:]
    quarter = np.unique(groups_of(identify(samples)), return_inverse=True)[1] % 4
    if quarter.max() < 2:
        raise DataError("the calibration photos are copies of one or two pictures: give varied photos")
    checked, search, calibration = (
        [samples[row].path for row in np.flatnonzero(side)] for side in (quarter == 0, quarter == 1, quarter > 1)
    )
    with Crops(Recipe(face=FaceSettings("none"), crop=Crop(source.info.size))) as crops:
        pictures = pictures_from(crops, calibration, search, plain_search=SEARCH_PICTURES)
        return pictures, np.stack(
            crops_of(crops, checked, min(max(len(checked), 16), _CHECKED_PICTURES), 3, plain=len(checked))
        )
