"""A recipe is data: a face stage, a crop, filters, backbones and a head."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import dacite

from asd_convert.backbones.registry import find_architecture
from asd_convert.heads import HeadSettings, head_module
from asd_runtime.crop import Crop
from asd_runtime.faces import FaceSettings
from asd_runtime.filters import Filters
from asd_runtime.heads.gated import LANDMARK_INPUTS

# Roles share a namespace with stages, probes and the things that `import` takes.
_RESERVED = {
    *LANDMARK_INPUTS,
    *"crop decode face filters fusion head hkelm picture picture_box scaler scores svm total".split(),
}


@dataclass(frozen=True)
class Training:
    holdout: float = 0.2  # kept from fitting for the gate, where the data has no test split
    validation: float = 0.2  # of the rest, where the data has no valid split
    augment_to: int = 1600  # varied copies are added until there are this many rows
    least_copies: int = 0  # of each photo, however many there are
    fine_tune: int = 0  # the number of each backbone's last blocks to train
    fine_tune_epochs: int = 2
    fine_tune_rate: float = 1e-4

    def __post_init__(self) -> None:
        if not (0 <= self.holdout <= 0.5 and 0.05 <= self.validation <= 0.5):
            raise ValueError("holdout must be 0 to 0.5, and validation 0.05 to 0.5")
        if (
            min(self.augment_to, self.least_copies, self.fine_tune, self.fine_tune_epochs - 1) < 0
            or self.fine_tune_rate <= 0
        ):
            raise ValueError("counts must not be negative, and fine_tune_epochs and fine_tune_rate must be above 0")


@dataclass(frozen=True)
class Recipe:
    name: str = "custom"
    face: FaceSettings = field(default_factory=FaceSettings)
    crop: Crop = field(default_factory=Crop)
    filters: Filters = field(default_factory=Filters)
    normalise: Literal["backbone", "zscore", "imagenet", "unit", "symmetric", "raw"] = "backbone"
    backbones: dict[str, str] = field(default_factory=dict)
    head: dict[str, Any] = field(default_factory=dict)  # `kind`, and that head's settings
    training: Training = field(default_factory=Training)

    @property
    def head_settings(self) -> HeadSettings:
        settings = {key: value for key, value in self.head.items() if key != "kind"}
        return dacite.from_dict(head_module(self.head["kind"]).Settings, settings)

    @property
    def roles(self) -> dict[str, str]:
        """The backbones that the head reads."""
        return {} if self.head["streams"] == "landmarks" else self.backbones

    @property
    def inputs(self) -> list[str]:
        return [*self.roles, *(LANDMARK_INPUTS if self.head["streams"] != "pixels" else ())]

    def check(self) -> None:
        for role, name in self.backbones.items():
            find_architecture(name)
            if role in _RESERVED or not re.fullmatch("[a-z][a-z0-9_]*", role):
                raise ValueError(f"{role!r} cannot name a backbone's role: use another lower-case word, such as cnn")
        if self.head["streams"] != "pixels" and self.face.stage != "landmarker":
            raise ValueError("the head reads landmarks: set face=landmarker, or streams=pixels")
        if self.head["streams"] != "landmarks" and not self.backbones:
            raise ValueError("the head reads pixels but there is no backbone: set backbones.cnn=mobilenetv2")
        self.head_settings.check_inputs(self.inputs)
