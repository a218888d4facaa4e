"""A bundle's manifest: everything that the pipeline follows.

A manifest must hold every field of its format, so that damage cannot bring a default in. A field that a format did
not have takes its default, which therefore has to mean what the bundles of that format did.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import dacite

from asd_runtime.about import About
from asd_runtime.crop import Crop
from asd_runtime.errors import BundleError
from asd_runtime.faces import FaceSettings
from asd_runtime.filters import Filters
from asd_runtime.heads import HeadSpec
from asd_runtime.version import __version__

FORMAT_VERSION = 2
NEEDS_RUNTIME = "0.3.0"  # the oldest release that runs everything the converter writes

# The fields of format 1 that have defaults. Others cannot be left out unnoticed.
_FORMAT_1_SETTINGS = {
    *("face.stage", "face.smallest", "face.rival"),
    *("crop.size", "crop.margin", "crop.interpolation", "crop.centre"),
    *("filters.chain", "filters.log.gain"),
    *("filters.gabor.orientations", "filters.gabor.frequencies", "filters.gabor.gain"),
    *("filters.gabor.sigma", "filters.gabor.radius"),
}


@dataclass(frozen=True)
class Manifest:
    recipe: str
    classes: list[str]
    graph_format: Literal["tflite", "onnx"]
    target: str
    reduced_decoding: bool  # whether JPEGs may be decoded at a smaller size, which the gate has then covered
    face: FaceSettings
    crop: Crop
    filters: Filters
    backbones: dict[str, str]  # each role's model
    head: HeadSpec
    random_weights: bool
    tolerances: dict[str, float]  # for each probed stage
    about: About
    model_version: str | None = None  # the publisher's own name for this build
    format_version: int = FORMAT_VERSION  # of the file that it was read from
    needs_runtime: str = NEEDS_RUNTIME

    def __post_init__(self) -> None:
        if len(set(self.classes)) != len(self.classes) or len(self.classes) < 2:
            raise ValueError("it needs two or more distinct classes")

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Manifest:
        """Read the parsed `manifest.json` of any format up to this release's."""
        version = fields["format_version"]
        needed = fields["needs_runtime"]
        if version > FORMAT_VERSION or _release(needed) > _release(__version__):
            raise BundleError(
                f"the bundle has format {version} and needs asd-edge {needed} or newer, "
                f"but this is {__version__}: upgrade asd-edge"
            )
        if version < 1:
            raise ValueError(f"there is no format {version}")
        about = dacite.from_dict(About, fields["about"])  # not strict: a later release may say more here
        manifest = dacite.from_dict(cls, fields | {"about": about}, dacite.Config(strict=True, cast=[tuple]))
        missing = set(_field_names(asdict(manifest) | {"about": None})) - set(_field_names(fields))
        if version == 1:
            missing &= _FORMAT_1_SETTINGS
            manifest = _from_format_1(manifest)
        if missing:
            raise ValueError(f"the field {min(missing)} is missing")
        return manifest


def to_json(fields: Any) -> bytes:
    return json.dumps(fields, indent=1, ensure_ascii=False, allow_nan=False).encode()


def _from_format_1(manifest: Manifest) -> Manifest:
    """Format 1 allowed reduced decoding untested if its photos were small, and does not say whether they were."""
    return replace(manifest, reduced_decoding=False)


def _field_names(fields: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in fields.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from _field_names(value, f"{prefix}{name}.")


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))
