"""Read a zip whose manifest lists every member's size and SHA-256, trusting nothing in it."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import stat
import struct
import zipfile
from collections.abc import Callable
from typing import Any, BinaryIO, NoReturn

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.errors import BundleError
from asd_runtime.limits import MAX_BUNDLE_BYTES, MAX_BUNDLE_MEMBERS, MAX_MANIFEST_BYTES

MANIFEST = "manifest.json"
SIGNATURE = "manifest.sig"
Vet = Callable[[bytes, bytes | None], None]  # sees the manifest and its signature, and raises to refuse them
_SAFE_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)
_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_MAX_INFLATION = 200
_MAX_DIRECTORY_BYTES = 256 * MAX_BUNDLE_MEMBERS


def read_archive(path: str | os.PathLike[str], vet: Vet | None = None) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest's other fields, and all members. `vet` is called before anything is parsed."""
    with open_regular(path) as stream:
        return read_open_archive(stream, vet)


def open_regular(path: str | os.PathLike[str]) -> io.BufferedReader:
    """Opening a pipe or a device could wait for ever."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError("not a file")
    return open(path, "rb")


def read_open_archive(stream: BinaryIO, vet: Vet | None = None) -> tuple[dict[str, Any], dict[str, bytes]]:
    length = _check_outline(stream)
    try:
        with zipfile.ZipFile(stream) as archive:
            return _read_members(archive, length, vet)
    except OSError as error:  # a bad offset, not a bad path
        raise ValueError(error) from error


def read_array(content: bytes, name: str) -> Array:
    array: Array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    if array.dtype.kind not in "fiub" or not np.isfinite(array).all():
        raise ValueError(f"{name} holds values that are not finite numbers")
    return array


def arrays_below(members: dict[str, bytes], folder: str) -> dict[str, Array]:
    return {
        name.removeprefix(f"{folder}/").removesuffix(".npy"): read_array(content, name)
        for name, content in members.items()
        if name.startswith(f"{folder}/")
    }


def _refuse(what: str) -> NoReturn:
    raise BundleError(f"the file is over the limit of {what}: if it is yours, build it with smaller models")


def _check_outline(stream: BinaryIO) -> int:
    """zipfile reads the whole directory before it can be asked how large that is."""
    length = stream.seek(0, os.SEEK_END)
    if length > MAX_BUNDLE_BYTES:
        _refuse(f"{MAX_BUNDLE_BYTES >> 20} MiB")
    stream.seek(max(length - 2**16 - 22, 0))
    tail = stream.read()
    end = tail.rfind(b"PK\x05\x06")
    if end >= 0 and struct.unpack_from("<I", tail, end + 12)[0] > _MAX_DIRECTORY_BYTES:
        _refuse(f"{MAX_BUNDLE_MEMBERS} members")
    return length


def _read_members(archive: zipfile.ZipFile, length: int, vet: Vet | None) -> tuple[dict[str, Any], dict[str, bytes]]:
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    if len(entries) > MAX_BUNDLE_MEMBERS:
        _refuse(f"{MAX_BUNDLE_MEMBERS} members")
    if sum(entry.file_size for entry in entries) > min(MAX_BUNDLE_BYTES, _MAX_INFLATION * length):
        _refuse(f"{MAX_BUNDLE_BYTES >> 20} MiB, or {_MAX_INFLATION} times its size, when unpacked")
    sizes = {entry.filename: entry.file_size for entry in entries}
    for entry in entries:
        if not _SAFE_NAME.fullmatch(entry.filename) or entry.compress_type not in _COMPRESSIONS:
            raise ValueError(f"the member {entry.filename!r} has an unsafe name or an unknown compression")
    if len(sizes) < len(entries) or MANIFEST not in sizes:
        raise ValueError(f"{MANIFEST} is missing, or a member stands twice")
    if max(sizes[MANIFEST], sizes.get(SIGNATURE, 0)) > MAX_MANIFEST_BYTES:
        _refuse(f"{MAX_MANIFEST_BYTES >> 20} MiB for its manifest")

    def read(name: str) -> bytes:
        with archive.open(name) as member:
            return member.read(sizes[name] + 1)  # never inflates past the declared size

    members = {name: read(name) for name in (MANIFEST, SIGNATURE) if name in sizes}
    if vet:
        vet(members[MANIFEST], members.get(SIGNATURE))
    fields = json.loads(members[MANIFEST])
    listed = fields.pop("members")
    if odd := set(listed) ^ (set(sizes) - set(members)):
        raise ValueError(f"the member {min(odd)} is missing or not in the manifest")
    for name, expected in listed.items():
        members[name] = read(name)
        if sizes[name] != expected["size"] or hashlib.sha256(members[name]).hexdigest() != expected["sha256"]:
            raise ValueError(f"{name} does not match its checksum")
    return fields, members
