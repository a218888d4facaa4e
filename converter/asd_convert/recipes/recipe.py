"""A recipe is data: a face stage, a crop, filters, backbones and a head."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import dacite

from asd_convert.backbones.registry import find_architecture
from asd_convert.heads import HEADS, HeadSettings
from asd_runtime.crop import Crop
from asd_runtime.faces import FaceSettings
from asd_runtime.filters import Filters
from asd_runtime.heads.gated import LANDMARK_INPUTS

DEFAULT_HEAD = "svm"
# Roles share a namespace with stages, probes and the things that `import` takes.
_RESERVED = {
    *LANDMARK_INPUTS,
    *"crop decode face filters fusion head hkelm model picture picture_box scaler scores svm total".split(),
}


@dataclass(frozen=True)
class Training:
    holdout: float = 0.2  # kept from fitting for the gate, where the data has no test split
    validation: float = 0.2  # of the rest, where the data has no valid split
    augment_to: int = 1600  # varied copies are added until there are this many rows
    least_copies: int = 0  # of each photo, however many there are
    fine_tune: int = 0  # the number of each backbone's last blocks to train
    fine_tune_epochs: int = 2
    fine_tune_rate: float = 1e-4  # at its peak
    fine_tune_steps: int = 4000  # at most, however many photos there are
    mirror: bool = True  # whether variation may flip a photo

    def __post_init__(self) -> None:
        if not (0 <= self.holdout <= 0.5 and 0.05 <= self.validation <= 0.5):
            raise ValueError("holdout must be 0 to 0.5, and validation 0.05 to 0.5")
        if min(self.augment_to, self.least_copies, self.fine_tune) < 0:
            raise ValueError("augment_to, least_copies and fine_tune must not be negative")
        if min(self.fine_tune_epochs, self.fine_tune_rate, self.fine_tune_steps) <= 0:
            raise ValueError("fine_tune_epochs, fine_tune_rate and fine_tune_steps must be above 0")


@dataclass(frozen=True)
class Recipe:
    name: str = "custom"
    face: FaceSettings = field(default_factory=FaceSettings)
    crop: Crop = field(default_factory=Crop)
    filters: Filters = field(default_factory=Filters)
    normalise: Literal["backbone", "zscore", "imagenet", "unit", "symmetric", "raw", "caffe"] = "backbone"
    mean: list[float] = field(default_factory=list)  # with `std`, in units of 0 to 255 and in place of `normalise`
    std: list[float] = field(default_factory=list)
    colours: Literal["backbone", "rgb", "bgr", "grey"] = "backbone"
    backbones: dict[str, str] = field(default_factory=dict)
    head: HeadSettings = field(default_factory=HEADS[DEFAULT_HEAD].settings)
    training: Training = field(default_factory=Training)

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Recipe:
        """The inverse of `fields`. The head's table holds its `kind` beside that head's own settings."""
        head = dict(fields["head"])
        settings = dacite.from_dict(HEADS[head.pop("kind")].settings, head)
        return dacite.from_dict(cls, {**fields, "head": settings})

    def fields(self) -> dict[str, Any]:
        """As JSON and TOML hold a recipe."""
        return asdict(self) | {"head": {"kind": self.head_kind, **asdict(self.head)}}

    @property
    def head_kind(self) -> str:
        return next(kind for kind, head in HEADS.items() if head.settings is type(self.head))

    @property
    def roles(self) -> dict[str, str]:
        """The backbones that the head reads."""
        return {} if self.head.streams == "landmarks" else self.backbones

    @property
    def inputs(self) -> list[str]:
        return [*self.roles, *(LANDMARK_INPUTS if self.head.streams != "pixels" else ())]

    def check(self) -> None:
        for role, name in self.backbones.items():
            find_architecture(name)
            if role in _RESERVED or not re.fullmatch("[a-z][a-z0-9_]*", role):
                raise ValueError(f"{role!r} cannot name a backbone's role: use another lower-case word, such as cnn")
        if {len(self.mean), len(self.std)} not in ({0}, {1}, {3}, {1, 3}) or min(self.std, default=1) <= 0:
            raise ValueError("mean and std go together, each with one or three numbers, and std must be above 0")
        if self.head.streams != "pixels" and self.face.stage != "landmarker":
            raise ValueError("the head reads landmarks: set face=landmarker, or streams=pixels")
        if self.head.streams != "landmarks" and not self.backbones:
            raise ValueError("the head reads pixels but there is no backbone: set backbones.cnn=mobilenetv2")
        self.head.check_inputs(self.inputs)
