"""A bundle, read and checked but not yet running."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

from asd_runtime.archive import SIGNATURE, arrays_below, open_regular, read_open_archive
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
    sha256: str = ""  # of the file, as sha256sum prints it; empty until the bundle is written


def read_bundle(path: str | os.PathLike[str], trusted_key: Key | Sequence[Key] | None = None) -> Bundle:
    """Read the bundle at `path`. With `trusted_key` (a PEM file, its content, or several), it must be signed by one."""
    keys = [trusted_key] if isinstance(trusted_key, (str, bytes, os.PathLike)) else trusted_key
    vet = None if keys is None else functools.partial(check_signature, keys)
    try:
        with open_regular(path) as stream:  # one opening, since the path may be replaced at any moment
            fields, members = read_open_archive(stream, vet)
            stream.seek(0)
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        if "checkpoint_version" in fields:
            raise BundleError(f"{path} is a checkpoint, not a bundle: run asd-convert export on it first")
        manifest = Manifest.from_fields(fields)
        suffix = f".{manifest.graph_format}"
        face_graphs = {
            name.removeprefix("face/").removesuffix(suffix): content
            for name, content in members.items()
            if name.startswith("face/")
        }
        return Bundle(
            manifest,
            face_graphs,
            backbone_graphs={role: members[f"backbones/{role}{suffix}"] for role in manifest.backbones},
            head=arrays_below(members, "head"),
            probes=arrays_below(members, "probes"),
            signed=SIGNATURE in members,
            sha256=digest,
        )
    except AsdError:
        raise
    except OSError as error:
        raise BundleError(
            f"cannot open the bundle {path} ({brief(error)}): check the path and its permissions"
        ) from error
    except Exception as error:  # zip, zlib, JSON and array readers each have their own kinds
        cause = f"{error} is missing" if isinstance(error, KeyError) else brief(error)
        raise BundleError(f"{path} is damaged or not a bundle ({cause}): {REMEDY}") from error
