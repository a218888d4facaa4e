"""A bundle's manifest: everything that the pipeline follows."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any, Literal

import dacite

from asd_runtime.crop import Crop
from asd_runtime.errors import BundleError
from asd_runtime.faces import FaceSettings
from asd_runtime.filters import Filters
from asd_runtime.heads import HeadSpec
from asd_runtime.version import __version__

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    recipe: str
    classes: list[str]
    graph_format: Literal["tflite", "onnx"]
    target: str
    reduced_decoding: bool  # whether large JPEGs may be decoded at a smaller size
    face: FaceSettings
    crop: Crop
    filters: Filters
    backbones: dict[str, str]  # each role's model
    head: HeadSpec
    random_weights: bool
    tolerances: dict[str, float]  # for each probed stage
    about: dict[str, Any]  # how the bundle was made; the runtime never reads it
    format_version: int = FORMAT_VERSION
    needs_runtime: str = "0.1.0"  # the oldest release that runs everything the converter writes

    def __post_init__(self) -> None:
        if len(set(self.classes)) != len(self.classes) or len(self.classes) < 2:
            raise ValueError("it needs two or more distinct classes")

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Manifest:
        needed = fields["needs_runtime"]
        if fields["format_version"] > FORMAT_VERSION or _release(needed) > _release(__version__):
            raise BundleError(
                f"the bundle has format {fields['format_version']} and needs asd-edge {needed} or newer, "
                f"but this is {__version__}: upgrade asd-edge"
            )
        manifest = dacite.from_dict(cls, fields, dacite.Config(strict=True))
        if asdict(manifest) != fields or manifest.format_version != FORMAT_VERSION:  # no default may stand in
            raise ValueError("a field is missing or out of range")
        return manifest


def to_json(fields: Any) -> bytes:
    return json.dumps(fields, indent=1, ensure_ascii=False, allow_nan=False).encode()


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))
