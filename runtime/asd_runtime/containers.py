"""Two facts about a video file that PyAV does not tell: whether it is whole, and in older versions which way is up."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

Matrix = tuple[int, int, int, int]  # a, b, c and d of a display matrix (ISO 14496-12, 6.2.2)

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")  # of MP4 and QuickTime
_MEDIA_BOXES = (b"moov", b"moof", b"mdat")
_MOST_BOXES = 1_000_000
_MATROSKA = b"\x1a\x45\xdf\xa3"
_TRANSPORT_PACKET = 188
_TRANSPORT_SYNC = 0x47


class _Box(NamedTuple):
    kind: bytes
    start: int  # of its content
    end: int


def is_cut_short(path: str) -> bool:
    """Whether an MP4, QuickTime, Matroska, AVI or MPEG-TS file is shorter than its own structure says."""
    length = os.path.getsize(path)
    with open(path, "rb") as stream:
        head = stream.read(4 * _TRANSPORT_PACKET)
        if head[4:8] in _FIRST_BOXES:
            return any(box.end > length for box in _boxes(stream, 0, length) if box.kind in _MEDIA_BOXES)
    if head.startswith(_MATROSKA):
        return _matroska_end(head) > length
    if head.startswith(b"RIFF"):
        declared = int.from_bytes(head[4:8], "little")
        return length < declared < 0xFFFFFFFF  # a program that wrote to a pipe could not fill it in
    return set(head[::_TRANSPORT_PACKET]) == {_TRANSPORT_SYNC} and length % _TRANSPORT_PACKET != 0


def display_matrix(path: str) -> Matrix | None:
    """That of the first video track of an MP4 or QuickTime file, or else None."""
    with open(path, "rb") as stream:
        if stream.read(8)[4:] not in _FIRST_BOXES:
            return None
        whole = _Box(b"", 0, os.path.getsize(path))
        for track in _below(stream, whole, b"moov", b"trak"):
            handlers = (_content(stream, box)[8:12] for box in _below(stream, track, b"mdia", b"hdlr"))
            if b"vide" not in handlers:
                continue
            for box in _below(stream, track, b"tkhd"):
                header = _content(stream, box)
                offset = 52 if header.startswith(b"\1") else 40  # version 1 has 64-bit times
                a, b, _, c, d = struct.unpack_from(">5i", header.ljust(offset + 20, b"\0"), offset)
                return a, b, c, d
    return None


def _boxes(stream: IO[bytes], position: int, end: int) -> Iterator[_Box]:
    for _ in range(_MOST_BOXES):
        if position + 8 > end:
            return
        stream.seek(position)
        header = stream.read(16)
        size = int.from_bytes(header[:4])
        start = position + 8
        if size == 1:
            size = int.from_bytes(header[8:])
            start += 8
        elif size == 0:
            size = end - position
        if size < 8:
            return
        position += size
        yield _Box(header[4:8], start, position)


def _below(stream: IO[bytes], parent: _Box, kind: bytes, *deeper: bytes) -> Iterator[_Box]:
    for box in _boxes(stream, parent.start, parent.end):
        if box.kind == kind and box.end <= parent.end:
            yield from _below(stream, box, *deeper) if deeper else [box]


def _content(stream: IO[bytes], box: _Box) -> bytes:
    stream.seek(box.start)
    return stream.read(96)


def _matroska_end(head: bytes) -> int:
    """Where the second element, the segment, should end. 0 for a live recording, which does not say."""
    position = 0
    for _ in range(2):
        position += len(_MATROSKA)  # both have IDs of this length
        width = 9 - int.from_bytes(head[position : position + 1]).bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(head[position : position + width]) & unknown
        if size == unknown:
            return 0
        position += width + size
    return position
