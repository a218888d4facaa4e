"""Which way up a photo is stored, as one of EXIF's eight orientations. Damaged metadata means upright."""

from __future__ import annotations

import re
import struct

from PIL import Image

UPRIGHT = 1
SWAPS_SIDES = (5, 6, 7, 8)
KEEPS_ORIGIN = (1, 5)  # the top left pixel stays in place

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TAG = 0x0112
_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}  # TIFF's codes, and struct's
_ENTRY_BYTES = 12
_IN_XMP = re.compile(rb'tiff:Orientation(?:="|>)([1-8])')


def upright(image: Image.Image, orientation: int) -> Image.Image:
    """`image`, which is stored in `orientation`, as it is meant to be seen."""
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def stored_orientation(exif: bytes, xmp: bytes = b"") -> int:
    """The orientation in a block of EXIF, or else in one of XMP."""
    orientation = _in_exif(exif) if exif else None
    if orientation is None and (found := _IN_XMP.search(xmp)):
        orientation = int(found[1])
    return orientation if orientation in _TURNS else UPRIGHT


def image_orientation(image: Image.Image) -> int:
    """The orientation of the pixels that Pillow gives for `image`."""
    if image.format == "TIFF":  # Pillow turns these as it loads them, and its older versions keep the tag
        return UPRIGHT
    try:
        orientation = image.getexif().get(_TAG)
    except Exception:  # Pillow raises many kinds
        orientation = None
    if orientation is None:  # Pillow gives up at the first damaged tag
        return stored_orientation(image.info.get("exif") or b"")
    return int(orientation) if orientation in _TURNS else UPRIGHT


def _in_exif(exif: bytes) -> int | None:
    """Only this tag is read, which is quick, and no other tag's damage matters."""
    while exif.startswith(b"Exif\0\0"):  # some programs repeat the header
        exif = exif[6:]
    try:
        order = _BYTE_ORDERS[exif[:2]]
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (entries,) = struct.unpack_from(order + "H", exif, directory)
        for entry in range(directory + 2, directory + 2 + entries * _ENTRY_BYTES, _ENTRY_BYTES):
            tag, value_type = struct.unpack_from(order + "HH", exif, entry)
            if tag == _TAG:
                return struct.unpack_from(order + _INTEGER_TYPES[value_type], exif, entry + 8)[0]
    except (KeyError, OverflowError, struct.error):
        pass
    return None
