"""A fitted pipeline in float: the backbones' weights, the head's arrays, and which photos it has seen."""

from __future__ import annotations

import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import dacite

from asd_convert.backbones.source import BackboneInfo, SourceModel, load_source
from asd_convert.data.identity import Identities
from asd_convert.errors import CheckpointError
from asd_convert.heads import Fitted
from asd_convert.recipes.recipe import Recipe
from asd_convert.support.cache import Entry
from asd_convert.support.files import PathLike, archived, array_members, write_file
from asd_runtime.archive import arrays_below, read_archive
from asd_runtime.errors import brief
from asd_runtime.heads import HeadSpec

CHECKPOINT_VERSION = 1


@dataclass(frozen=True)
class StoredBackbone:
    info: BackboneInfo
    suffix: str
    content: bytes = field(repr=False)

    @classmethod
    def of(cls, source: SourceModel) -> StoredBackbone:
        return cls(source.info, source.suffix, source.serialize())

    def load(self) -> SourceModel:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, f"weights{self.suffix}")).write_bytes(self.content)
            source = load_source(self.info.name, path, size=self.info.size)
        source.info = self.info
        return source


@dataclass(frozen=True)
class Checkpoint:
    recipe: Recipe
    classes: list[str]
    backbones: dict[str, StoredBackbone]
    head: Fitted = field(repr=False)
    seen: Identities | None = field(repr=False)  # None for imported models, whose photos are unknown
    training: dict[str, Any]  # counts and the seed, for the model card
    original: bytes | None = field(default=None, repr=False)  # the user's own scikit-learn objects, as skops

    def save(self, path: PathLike) -> None:
        write_file(path, archived(*self.entry()))

    def entry(self) -> Entry:
        fields = {
            "checkpoint_version": CHECKPOINT_VERSION,
            "recipe": asdict(self.recipe),
            "classes": self.classes,
            "backbones": {
                role: {"info": asdict(stored.info), "suffix": stored.suffix} for role, stored in self.backbones.items()
            },
            "head": asdict(self.head.spec),
            "notes": self.head.notes,
            "training": self.training,
        }
        members = {f"backbones/{role}{stored.suffix}": stored.content for role, stored in self.backbones.items()}
        members |= array_members("head", self.head.arrays)
        members |= {} if self.seen is None else array_members("seen", asdict(self.seen))
        return fields, members | ({"original.skops": self.original} if self.original else {})

    @classmethod
    def from_entry(cls, fields: dict[str, Any], members: dict[str, bytes]) -> Checkpoint:
        backbones = {
            role: StoredBackbone(
                dacite.from_dict(BackboneInfo, own["info"]), own["suffix"], members[f"backbones/{role}{own['suffix']}"]
            )
            for role, own in fields["backbones"].items()
        }
        if any(stored.suffix not in (".keras", ".safetensors") for stored in backbones.values()):
            raise ValueError("a backbone's file is of an unknown kind")
        head = Fitted(dacite.from_dict(HeadSpec, fields["head"]), arrays_below(members, "head"), fields["notes"])
        seen = Identities(**arrays) if (arrays := arrays_below(members, "seen")) else None
        recipe = dacite.from_dict(Recipe, fields["recipe"])
        return cls(recipe, fields["classes"], backbones, head, seen, fields["training"], members.get("original.skops"))


def load_checkpoint(path: PathLike) -> Checkpoint:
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
