"""A bundle, read and checked but not yet running."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass

from asd_runtime.archive import SIGNATURE, arrays_below, read_archive
from asd_runtime.arrays import Array
from asd_runtime.errors import AsdError, BundleError, brief
from asd_runtime.manifest import Manifest
from asd_runtime.signature import Key, check_signature

REMEDY = "copy it again, or rebuild it with asd-convert"


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    face_graphs: dict[str, bytes]
    backbone_graphs: dict[str, bytes]
    head: dict[str, Array]
    probes: dict[str, Array]
    signed: bool = False


def read_bundle(path: str | os.PathLike[str], trusted_key: Key | Sequence[Key] | None = None) -> Bundle:
    keys = [trusted_key] if isinstance(trusted_key, (str, bytes, os.PathLike)) else trusted_key
    try:
        fields, members = read_archive(path, None if keys is None else functools.partial(check_signature, keys))
        if "checkpoint_version" in fields:
            raise BundleError(f"{path} is a checkpoint, not a bundle: run asd-convert export on it first")
        manifest = Manifest.from_fields(fields)
        suffix = f".{manifest.graph_format}"
        faces = {
            name[5:].removesuffix(suffix): content for name, content in members.items() if name.startswith("face/")
        }
        backbones = {role: members[f"backbones/{role}{suffix}"] for role in manifest.backbones}
        head, probes = arrays_below(members, "head"), arrays_below(members, "probes")
    except AsdError:
        raise
    except OSError as error:
        raise BundleError(
            f"cannot open the bundle {path} ({brief(error)}): check the path and its permissions"
        ) from error
    except Exception as error:  # zip, zlib, JSON and array readers each have their own kinds
        cause = f"{error} is missing" if isinstance(error, KeyError) else brief(error)
        raise BundleError(f"{path} is damaged or not a bundle ({cause}): {REMEDY}") from error
    return Bundle(manifest, faces, backbones, head, probes, SIGNATURE in members)
