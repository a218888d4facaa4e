"""Write files whole or not at all, with the same bytes for the same content."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import secrets
import stat
import sys
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from asd_runtime.archive import MANIFEST
from asd_runtime.arrays import Array
from asd_runtime.errors import AsdError, brief
from asd_runtime.manifest import to_json

PathLike: TypeAlias = str | os.PathLike[str]

_MOST_LINKS = 40  # in a chain, as Linux allows


def write_file(path: PathLike, content: bytes, *, private: bool = False) -> None:
    """Write beside the target and rename, so that an earlier file stays whole until then.

    Args:
        path: An earlier file keeps its permissions, and a link leads to its target.
            A pipe, a device or /dev/stdout is written into.
        content: The whole file.
        private: Let only the owner read it, from its first byte.
    """
    with _writing(path):
        if is_stream(path):
            _write_into(path, content)
            return
        with _drafted(path, content, private) as draft:
            draft.replace(os.path.realpath(path))


def write_bundle(path: PathLike, bundle: bytes, record: bytes) -> None:
    """Replace a bundle and its private record together, or leave both as they were.

    Args:
        path: The bundle's file. The record goes to `record_path(path)`.
        bundle: The bundle's content.
        record: The content of its record of seen photos.
    """
    record_file = Path(os.path.realpath(record_path(path)))
    if is_stream(path) or is_stream(record_file) or record_file.is_dir():
        raise AsdError(f"cannot write {path} and its record: both must be plain files, so choose another name")
    earlier_record = _spare_name(record_file)
    with (
        _writing(path),
        _drafted(path, bundle, private=False) as bundle_draft,
        _drafted(record_file, record, private=True) as record_draft,
    ):
        try:
            with contextlib.suppress(FileNotFoundError):
                record_file.replace(earlier_record)
            record_draft.replace(record_file)
            bundle_draft.replace(os.path.realpath(path))
        finally:
            if not bundle_draft.exists():  # the last rename decides, wherever an interrupt fell
                earlier_record.unlink(missing_ok=True)
            elif earlier_record.exists():
                earlier_record.replace(record_file)
            elif not record_draft.exists():
                record_file.unlink()


def record_path(bundle: PathLike) -> Path:
    """Where a bundle's record of seen photos lies. A link without a record of its own has its target's."""
    beside = Path(f"{os.fspath(bundle)}.seen")
    if os.path.islink(bundle) and not os.path.lexists(beside):
        return Path(f"{os.path.realpath(bundle)}.seen")
    return beside


def is_stream(path: PathLike) -> bool:
    """Whether the path leads to a pipe, a device or an open descriptor, which can only be written into."""
    is_special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return is_special or _descriptor(path) is not None


def _descriptor(path: PathLike) -> int | None:
    """1 for /dev/stdout, and so on. Following such a link to its end would reach the file that the shell opened."""
    link = Path(path)
    for _ in range(_MOST_LINKS):
        if link.name.isdecimal() and os.path.realpath(link.parent) == os.path.realpath("/dev/fd"):
            return int(link.name)
        if not os.path.islink(link):
            break
        link = link.parent / link.readlink()
    return None


def _write_into(path: PathLike, content: bytes) -> None:
    descriptor = _descriptor(path)
    with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
        stream.write(content)


@contextlib.contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AsdError(f"cannot write {path} ({brief(error)}): choose another place, or free some space") from error


@contextlib.contextmanager
def _drafted(path: PathLike, content: bytes, private: bool) -> Iterator[Path]:
    """A finished file beside the path's target, with the permissions that it shall have. Removed unless renamed."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    earlier = target.stat() if os.path.lexists(target) else None
    first_mode = 0o600 if private or earlier else 0o666
    draft = _spare_name(target)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if earlier:
            _inherit_permissions(draft, earlier, private)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _inherit_permissions(draft: Path, earlier: os.stat_result, private: bool) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # only a member may set the group, and only root the owner
            os.chown(draft, -1, earlier.st_gid)
            os.chown(draft, earlier.st_uid, -1)
    with contextlib.suppress(PermissionError):  # FAT has no modes
        draft.chmod(stat.S_IMODE(earlier.st_mode) & (0o700 if private else 0o777))


def _spare_name(beside: Path) -> Path:
    return beside.with_name(f".{secrets.token_hex(6)}.part")


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_sha256(path: PathLike) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def array_members(folder: str, arrays: Mapping[str, Array]) -> dict[str, bytes]:
    members = {}
    for name, array in arrays.items():
        stream = io.BytesIO()
        np.save(stream, np.asarray(array, order="C"), allow_pickle=False)
        members[f"{folder}/{name}.npy"] = stream.getvalue()
    return members


def zipped(members: Mapping[str, bytes]) -> bytes:
    """Uncompressed, since weights hardly shrink and a device would pay to inflate them at every start."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name in sorted(members, key=lambda name: (name != MANIFEST, name)):
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.create_system = 3  # Unix, wherever it is written
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, members[name])
    return stream.getvalue()


def archived(fields: Mapping[str, Any], members: Mapping[str, bytes]) -> bytes:
    """A zip that `asd_runtime.archive` reads."""
    listed = {name: {"size": len(members[name]), "sha256": sha256(members[name])} for name in sorted(members)}
    return zipped({MANIFEST: to_json({**fields, "members": listed}), **members})
