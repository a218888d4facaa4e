"""What timm records of a model: a live one knows its name, and a training checkpoint also how it was validated."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import timm
from timm.data.config import resolve_data_config

from asd_convert.backbones.torch_files import Saved
from asd_convert.backbones.weights import is_file
from asd_convert.errors import WeightsError
from asd_runtime.errors import AsdError, brief

_INTERPOLATIONS = ("bilinear", "bicubic", "nearest")


@dataclass(frozen=True)
class Recorded:
    """The model's name in timm, and a recipe's settings by their keys."""

    model: str
    crop: dict[str, int | float | str] = field(default_factory=dict)
    normalisation: dict[str, list[float]] = field(default_factory=dict)


def recorded_by_timm(weights: Any) -> Recorded | None:
    """Of a file or a live torch model. None if it is not timm's, or holds only weights."""
    if not is_file(weights):
        card = getattr(weights, "pretrained_cfg", {})
        return Recorded(".".join(filter(None, (card["architecture"], card.get("tag"))))) if card else None
    try:
        arguments = Saved.of(weights).arguments
    except AsdError:
        raise
    except Exception as error:  # each file format has its own kinds
        raise WeightsError(
            f"cannot read {weights} ({brief(error)}): give torch weights, or a .keras, .h5, .onnx or .tflite file"
        ) from error
    model = arguments.get("model")
    if not isinstance(model, str) or not timm.is_model(model):
        return None
    published = timm.get_pretrained_cfg(model)
    transform = resolve_data_config(arguments, published.to_dict() if published else {})
    channels, height, width = transform["input_size"]
    crop: dict[str, int | float | str] = {"crop.size": height, "crop.width": 0 if width == height else width}
    if transform["interpolation"] in _INTERPOLATIONS:
        crop["crop.interpolation"] = transform["interpolation"]
    if height == width and transform["crop_mode"] == "center":
        crop["crop.centre"] = min(transform["crop_pct"], 1)
    normalisation = {name: [255.0 * value for value in transform[name][:channels]] for name in ("mean", "std")}
    return Recorded(model, crop, normalisation)
