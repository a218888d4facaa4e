"""Write files whole or not at all, with the same bytes for the same content."""

from __future__ import annotations

import hashlib
import io
import os
import secrets
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from asd_runtime.archive import MANIFEST
from asd_runtime.arrays import Array
from asd_runtime.errors import AsdError, brief
from asd_runtime.manifest import to_json

PathLike: TypeAlias = str | os.PathLike[str]


def write_file(path: PathLike, content: bytes) -> None:
    """Write beside the target and rename, so that an earlier file stays whole until then."""
    path = Path(path)
    draft = path.with_name(f".{secrets.token_hex(6)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise AsdError(f"cannot write {path} ({brief(error)}): choose another place, or free some space") from error


def check_output(output: PathLike, *inputs: PathLike | None) -> None:
    """Refuse now what would fail, or destroy an input, after minutes of work."""
    path = Path(output).resolve()
    folder = next(parent for parent in path.parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise AsdError(f"cannot write {output}: give a file name in a folder that you may write to")
    if any(source and Path(source).resolve() == path for source in inputs):
        raise AsdError(f"{output} is also an input, and would be lost: choose another name")


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_sha256(path: PathLike) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def array_members(folder: str, arrays: Mapping[str, Array]) -> dict[str, bytes]:
    members = {}
    for name, array in arrays.items():
        np.save(stream := io.BytesIO(), np.asarray(array, order="C"), allow_pickle=False)
        members[f"{folder}/{name}.npy"] = stream.getvalue()
    return members


def zipped(members: Mapping[str, bytes]) -> bytes:
    """Uncompressed, since weights hardly shrink and a device would pay to inflate them at every start."""
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name in sorted(members, key=lambda name: (name != MANIFEST, name)):
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.create_system, entry.external_attr = 3, 0o644 << 16
            archive.writestr(entry, members[name])
    return stream.getvalue()


def archived(fields: Mapping[str, Any], members: Mapping[str, bytes]) -> bytes:
    """A zip that `asd_runtime.archive` reads."""
    listed = {name: {"size": len(members[name]), "sha256": sha256(members[name])} for name in sorted(members)}
    return zipped({MANIFEST: to_json({**fields, "members": listed}), **members})
