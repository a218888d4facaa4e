"""Refuse, before minutes of work, an output that cannot be written or would destroy something."""

from __future__ import annotations

import contextlib
import json
import os
import zipfile
from pathlib import Path
from typing import Literal

from PIL import Image

from asd_convert.support.files import PathLike, is_stream, record_path
from asd_runtime.archive import MANIFEST
from asd_runtime.errors import AsdError
from asd_runtime.limits import MAX_MANIFEST_BYTES

Kind = Literal["bundle", "checkpoint", "record", "graph", "report", "photo", "private key"]

_KINDS_BY_FIELD: dict[str, Kind] = {
    "format_version": "bundle",
    "checkpoint_version": "checkpoint",
    "manifest_sha256": "record",
}
_NAMES = {"record": "a record of the photos that a bundle has seen", "graph": "a converted model"}


def check_output(output: PathLike, kind: Kind, *others: PathLike | None) -> None:
    """Raise AsdError unless `output` is new, a stream, or a file that may be replaced.

    Args:
        output: The file to be written.
        kind: What will be written. It may replace a file of its own kind, but of no other that `Kind` names.
            A bundle's record is checked with it.
        others: The command's inputs and its other outputs. Neither they nor their records are overwritten.
    """
    if is_stream(output):
        if kind == "bundle":
            raise AsdError(f"{output} is not a file, and a bundle needs its record beside it: give a file name")
        return
    path = Path(os.path.realpath(output))
    folder = next((parent for parent in path.parents if os.path.exists(parent)), path)
    if os.path.isdir(path) or os.path.islink(path) or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise AsdError(f"cannot write {output}: give a file name in a folder that you may write to")
    for other in filter(None, others):
        if _same_file(path, other):
            raise AsdError(f"{output} is also an input or another output, and would be lost: choose another name")
        if _same_file(path, record_path(other)):
            raise AsdError(f"{output} is where the record of {other} belongs: choose another name")
    found = _kind_of(path)
    if found not in (None, kind):
        name = _NAMES.get(found, f"a {found}")
        raise AsdError(f"{output} is {name}, and would be lost: choose another name, or delete it first")
    if kind == "bundle":
        check_output(record_path(output), "record", *others)


def _same_file(path: Path, other: PathLike) -> bool:
    with contextlib.suppress(OSError):
        return path.samefile(other)  # also where names ignore case
    return os.fspath(path) == os.path.realpath(other)


def _kind_of(path: Path) -> Kind | None:
    """By content, since a name says little. None for a missing file, or one of no known kind."""
    try:
        with path.open("rb") as stream:
            start = stream.read(64)
    except OSError:
        return None
    if start.startswith(b"PK"):
        return _kind_of_archive(path)
    if start.startswith(b"-----BEGIN") and b"PRIVATE KEY" in start:
        return "private key"
    if start[4:8] == b"TFL3" or (start and path.suffix.lower() == ".onnx"):
        return "graph"
    return "photo" if _is_photo(path, start) else None


def _kind_of_archive(path: Path) -> Kind | None:
    with contextlib.suppress(Exception), zipfile.ZipFile(path) as archive, archive.open(MANIFEST) as manifest:
        fields = json.loads(manifest.read(MAX_MANIFEST_BYTES))
        return next(kind for field, kind in _KINDS_BY_FIELD.items() if field in fields)
    return None


def _is_photo(path: Path, start: bytes) -> bool:
    if start[4:8] == b"ftyp":  # HEIC or AVIF, whose decoders may be missing
        return True
    try:
        with Image.open(path):  # reads the header only
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # Pillow's readers raise many kinds
        return start.startswith((b"\xff\xd8\xff", b"\x89PNG"))  # a damaged photo may still be rescued
