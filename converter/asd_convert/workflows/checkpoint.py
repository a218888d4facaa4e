"""A fitted pipeline in float: the backbones' weights, the head's arrays, and which photos it has seen."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

import dacite

from asd_convert.backbones.source import BackboneInfo, SourceModel, restore_source
from asd_convert.data.identity import Identities
from asd_convert.errors import CheckpointError
from asd_convert.heads import Fitted, Notes
from asd_convert.recipes.recipe import Recipe
from asd_convert.support.cache import Entry
from asd_convert.support.files import PathLike, archived, array_members, write_file
from asd_runtime.about import TrainingRecord
from asd_runtime.archive import arrays_below, read_archive
from asd_runtime.errors import brief
from asd_runtime.heads import HeadSpec

CHECKPOINT_VERSION = 2
_WEIGHT_SUFFIXES = (".keras", ".safetensors", ".onnx", ".tflite")
_ORIGINAL = "original.skops"


@dataclass(frozen=True)
class StoredBackbone:
    info: BackboneInfo
    suffix: str
    content: bytes = field(repr=False)

    @classmethod
    def of(cls, source: SourceModel) -> StoredBackbone:
        return cls(source.info, source.suffix, source.serialize())

    def load(self) -> SourceModel:
        return restore_source(self.info, self.suffix, self.content)


@dataclass(frozen=True)
class Checkpoint:
    recipe: Recipe
    classes: list[str]
    backbones: dict[str, StoredBackbone]
    head: Fitted = field(repr=False)
    seen: Identities | None = field(repr=False)  # None for imported models, whose photos are unknown
    training: TrainingRecord
    original: bytes | None = field(default=None, repr=False)  # the user's own scikit-learn objects, as skops

    def save(self, path: PathLike) -> None:
        """Write the checkpoint to `path`, for its owner's eyes only."""
        write_file(path, archived(*self.entry()), private=True)

    def entry(self) -> Entry:
        """The manifest's fields and the other members."""
        manifest = _Manifest(
            checkpoint_version=CHECKPOINT_VERSION,
            recipe=self.recipe.fields(),
            classes=self.classes,
            backbones={role: _BackboneFile(stored.info, stored.suffix) for role, stored in self.backbones.items()},
            head=self.head.spec,
            notes=self.head.notes,
            training=self.training,
        )
        members = {f"backbones/{role}{stored.suffix}": stored.content for role, stored in self.backbones.items()}
        members |= array_members("head", self.head.arrays)
        if self.seen is not None:
            members |= array_members("seen", asdict(self.seen))
        if self.original:
            members[_ORIGINAL] = self.original
        return asdict(manifest), members

    @classmethod
    def from_entry(cls, fields: dict[str, Any], members: dict[str, bytes]) -> Checkpoint:
        """Read any format up to this release's. A field that format 1 lacks takes its default."""
        manifest = dacite.from_dict(_Manifest, fields, dacite.Config(cast=[tuple]))
        backbones = {
            role: StoredBackbone(file.info, file.suffix, members[f"backbones/{role}{file.suffix}"])
            for role, file in manifest.backbones.items()
        }
        seen = arrays_below(members, "seen")
        return cls(
            Recipe.from_fields(manifest.recipe),
            manifest.classes,
            backbones,
            head=Fitted(manifest.head, arrays_below(members, "head"), manifest.notes),
            seen=Identities(**seen) if seen else None,
            training=manifest.training,
            original=members.get(_ORIGINAL),
        )


@dataclass(frozen=True)
class _BackboneFile:
    info: BackboneInfo
    suffix: str

    def __post_init__(self) -> None:
        if self.suffix not in _WEIGHT_SUFFIXES:
            raise ValueError("a backbone's file is of an unknown kind")


@dataclass(frozen=True)
class _Manifest:
    checkpoint_version: int
    recipe: dict[str, Any]  # `Recipe.from_fields` checks it
    classes: list[str]
    backbones: dict[str, _BackboneFile]
    head: HeadSpec
    notes: Notes
    training: TrainingRecord


def load_checkpoint(path: PathLike) -> Checkpoint:
    """Read the file at `path`, which `fit` or `import_models` of this or an earlier release wrote.

    Example:
        >>> load_checkpoint("model.ckpt").classes
        ['neutral', 'smiling']
    """
    try:
        fields, members = read_archive(path)
        if "checkpoint_version" not in fields:
            raise CheckpointError(f"{path} is not a checkpoint: give the file that fit or import wrote")
        if fields["checkpoint_version"] > CHECKPOINT_VERSION:
            raise CheckpointError(
                f"{path} has checkpoint format {fields['checkpoint_version']}, from a newer release: upgrade asd-edge"
            )
        return Checkpoint.from_entry(fields, members)
    except CheckpointError:
        raise
    except Exception as error:  # zip, JSON and array readers each have their own kinds
        raise CheckpointError(
            f"cannot read the checkpoint {path} ({brief(error)}): check the path, or fit again"
        ) from error
