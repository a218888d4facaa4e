"""`backbone`: one feature extractor as a file of its own."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import dacite
import numpy as np

from asd_convert.backbones.registry import find_architecture
from asd_convert.backbones.source import SourceModel, load_source, weights_key
from asd_convert.conversion.defaults import MAX_ERROR
from asd_convert.conversion.options import ExportOptions
from asd_convert.conversion.shares import LEAST_TUNING_PHOTOS, share_for_backbone
from asd_convert.conversion.targets import DEFAULT_TARGET
from asd_convert.data.dataset import Sample
from asd_convert.data.identity import file_hashes
from asd_convert.errors import DataError, GateError, QuantizationError, UsageError
from asd_convert.pictures.synthetic import sample_pixels
from asd_convert.quantize.metrics import feature_error
from asd_convert.recipes.recipe import Recipe
from asd_convert.support.cache import Entry, cached
from asd_convert.support.checks import failures
from asd_convert.support.files import PathLike, write_file
from asd_convert.support.lazy import LazyModule
from asd_convert.support.outputs import check_output
from asd_convert.support.progress import log
from asd_runtime.about import ConversionRecord
from asd_runtime.arrays import Array
from asd_runtime.crop import Crop
from asd_runtime.engines import FORMATS
from asd_runtime.faces import FaceSettings
from asd_runtime.folders import find_photos

if TYPE_CHECKING:
    from asd_convert.conversion import calibration as calibrating
    from asd_convert.conversion import convert as converting
else:
    calibrating = LazyModule("asd_convert.conversion.calibration")
    converting = LazyModule("asd_convert.conversion.convert")

_MOST_PHOTOS = 400
_LEAST_CHECKED = 16
_MOST_CHECKED = 48


@dataclass(frozen=True)
class BackboneResult:
    file: Path
    input_shape: list[int]
    features: int
    feature_error: float
    checked_on: str
    random_weights: bool
    conversion: ConversionRecord
    precision: str  # the one that was tried; `conversion` says what came of it


def convert_backbone(
    name: str,
    output: PathLike,
    *,
    precision: str | None = None,
    calibration: PathLike | None = None,
    weights: PathLike | None = None,
    max_error: float = MAX_ERROR,
    target: str = DEFAULT_TARGET,
    seed: int = 0,
    offline: bool = False,
) -> BackboneResult:
    """Write a file that takes one uint8 RGB image [1, H, W, 3] and returns float32 features [1, D].

    Args:
        name: The backbone, such as "mobilenetv2" or "timm:NAME".
        output: The file, whose ending (.tflite or .onnx) gives the format.
        precision: As in `ExportOptions`.
        calibration: A folder of photos, cropped as the file will get them. INT8 needs it.
        weights: A file, or "random". None gives the pretrained weights.
        max_error: The largest feature error, on pictures that calibration has not seen.
        target: The device, such as "pi4".
        seed: Seeds random weights.
        offline: Never download.

    Raises:
        GateError: The error is too large, or `precision` is "int8" and the file would be float. Nothing is written.

    Example:
        >>> convert_backbone("mobilenetv2", "mobilenet.tflite", calibration="crops").feature_error
    """
    file_format = Path(output).suffix.lower().removeprefix(".")
    if file_format not in FORMATS:
        raise UsageError(f"cannot tell the format of {output}: end its name with .tflite or .onnx")
    options = ExportOptions(file_format, precision, target, max_error=max_error)
    if options.chosen_precision == "int8" and calibration is None:
        raise UsageError("INT8 needs photos to calibrate on: pass --calibration DIR, or --precision fp32")
    find_architecture(name)
    check_output(output, "graph", weights)
    samples = [] if calibration is None else _photos(Path(calibration))

    def make() -> Entry:
        log.info("loading %s", name)
        source = load_source(name, weights, seed=seed, offline=offline)
        return calibrating.ALONE.with_second_attempt(lambda tuning: _convert(source, samples, options, tuning))

    inputs = [name, weights_key(weights), seed, file_hashes(samples), asdict(options)]
    fields, members = cached(f"exporting {name}", inputs, make)
    write_file(output, members["graph"])
    return dacite.from_dict(BackboneResult, fields | {"file": Path(output)})


def _photos(folder: Path) -> list[Sample]:
    photos = list(find_photos(folder)) if folder.is_dir() else []
    if len(photos) < LEAST_TUNING_PHOTOS:
        raise DataError(
            f"{folder} holds {len(photos)} photos: give a folder with at least {LEAST_TUNING_PHOTOS}, cropped as in use"
        )
    chosen = np.random.default_rng(0).permutation(len(photos))[:_MOST_PHOTOS]
    return [Sample(photos[index], "") for index in chosen]


def _convert(source: SourceModel, samples: list[Sample], options: ExportOptions, tuning: calibrating.Tuning) -> Entry:
    """The fields of a `BackboneResult`, and the graph."""
    pictures, checked = _photo_pictures(source, samples) if samples else _drawn_pictures(source)
    content, converted = tuning.convert(source, pictures, options)
    features = converting.run_file(content, options.format, checked)
    error = feature_error(features, converting.source_features(source, checked))
    if not error <= options.max_error:
        kind = QuantizationError if converted.int8_share else GateError
        raise kind(
            f"the feature error is {error:.4g}, above {options.max_error:g}, so no file was written: raise --precision"
        )
    if in_float := failures(calibrating.precision_checks(options.precision, {source.info.name: converted})):
        raise GateError(f"the gate failed, so no file was written: {in_float}. {calibrating.FLOAT_REMEDY}")
    kind_of_pictures = "pictures held out of calibration" if samples else "drawn pictures"
    fields = {
        "input_shape": [1, *checked.shape[1:]],
        "features": features.shape[1],
        "feature_error": error,
        "checked_on": f"{len(checked)} {kind_of_pictures}",
        "random_weights": source.info.origin == "random",
        "conversion": asdict(converted),
        "precision": options.chosen_precision,
    }
    return fields, {"graph": content}


def _photo_pictures(source: SourceModel, samples: list[Sample]) -> tuple[converting.Pictures, Array]:
    """Pictures to convert with, and others to check on. Photos are resized whole."""
    recipe = Recipe(face=FaceSettings("none"), crop=Crop(source.info.size, width=source.info.width))
    shares = share_for_backbone(samples)
    held_out = shares.held_out_photos
    count = int(np.clip(len(held_out), _LEAST_CHECKED, _MOST_CHECKED))
    checked = calibrating.crops_of(recipe, held_out, count, 3, plain=len(held_out))
    return calibrating.ALONE.pictures(recipe, shares), np.stack(checked)


def _drawn_pictures(source: SourceModel) -> tuple[converting.Pictures, Array]:
    """Float needs no calibration, only pictures to check on."""
    height, width = source.info.shape
    drawn = sample_pixels(max(height, width), 10)[:, :height, :width].copy()
    return converting.Pictures(drawn[:2], drawn[:2]), drawn[2:]
