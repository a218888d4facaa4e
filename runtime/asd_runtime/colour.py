"""Pixels of any mode and ICC profile as 8-bit sRGB."""

from __future__ import annotations

import functools
import io
import itertools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from asd_runtime.errors import PhotoError

_Transform = Callable[[Image.Image], Image.Image]
_COLOUR_SPACE = slice(16, 20)  # in a profile's header
_P3_PRIMARIES = {  # in XYZ under D50
    b"rXYZ": (0.51512, 0.24120, -0.00105),
    b"gXYZ": (0.29198, 0.69225, 0.04189),
    b"bXYZ": (0.15710, 0.06657, 0.78407),
}
_NO_OPTIMIZATION: Any = 0x0100  # Little CMS's shortcut for grey is several levels off in the shadows


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """`image` in mode RGB, converted from its ICC `profile`. What is transparent turns white.

    Like a viewer, this ignores a profile that is damaged or made for other kinds of pixels.
    """
    if image.mode == "F" or image.mode.startswith("I"):
        image = _eight_bit_grey(image)
    elif image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    inks = image.mode == "CMYK"
    transform = _transform(profile) if profile and inks == (profile[_COLOUR_SPACE] == b"CMYK") else None
    if image.mode != "RGB" and not (inks and transform):
        image = image.convert("RGB")
    return transform(image) if transform else image


@functools.cache
def display_p3() -> bytes:
    """An ICC profile for photos that only name this space. It is sRGB's with other primaries."""
    from PIL import ImageCms

    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, primary in _P3_PRIMARIES.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + len(tag))
        struct.pack_into(">3i", profile, offset + 8, *(round(65536 * value) for value in primary))
    return bytes(profile)


def _eight_bit_grey(image: Image.Image) -> Image.Image:
    """Pillow's integer modes do not say where white is, so the values have to."""
    values = np.asarray(image)
    brightest = values.max()
    if image.mode == "F" or brightest > 0xFFFF:
        raise PhotoError("floating-point and 32-bit pixels have no fixed white: save the photo with 8 or 16 bits")
    shift = 8 if brightest > 0xFF else 0
    return Image.fromarray((values.clip(0, None) >> shift).astype(np.uint8))


@functools.lru_cache(maxsize=8)
def _transform(profile: bytes) -> _Transform | None:
    """From CMYK for a profile of inks, and else from RGB. None if there is nothing to do."""
    from PIL import ImageCms  # most photos never need it

    srgb = ImageCms.createProfile("sRGB")
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if profile[_COLOUR_SPACE] == b"CMYK":
            return ImageCms.buildTransform(source, srgb, "CMYK", "RGB").apply
        if profile[_COLOUR_SPACE] == b"GRAY":
            from_grey = ImageCms.buildTransform(source, srgb, "L", "RGB", flags=_NO_OPTIMIZATION)
            transform = _tone_curve(from_grey.apply)
        else:
            transform = ImageCms.buildTransform(source, srgb, "RGB", "RGB").apply
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
    return transform if _changes_colours(transform) else None


def _tone_curve(from_grey: _Transform) -> _Transform:
    """A table for each channel, since WebP and HEIC hand grey photos over as RGB."""
    ramp = Image.frombytes("L", (256, 1), bytes(range(256)))
    table = list(from_grey(ramp).getchannel("G").tobytes()) * 3
    return lambda image: image.point(table)


def _changes_colours(transform: _Transform) -> bool:
    """sRGB profiles come under many names, and differ only by rounding."""
    colours = np.array([list(itertools.product(range(0, 256, 17), repeat=3))], np.uint8)
    converted = np.asarray(transform(Image.fromarray(colours)))
    return bool(np.abs(converted.astype(int) - colours).mean() > 0.25)
