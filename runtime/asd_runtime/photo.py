"""Photos as upright RGB, decoded no larger than they are needed."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from asd_runtime.arrays import Array
from asd_runtime.errors import PhotoError, brief
from asd_runtime.limits import MAX_PHOTO_BYTES, MAX_PIXELS

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | Array
Channels = Literal["rgb", "bgr"]

# A list, because Pillow would otherwise also try formats that start other programs (EPS).
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
_SUFFIXES = frozenset(".jpg .jpeg .jpe .jfif .mpo .png .webp .bmp .tif .tiff .gif .ppm .pgm .heic .heif .avif".split())
_REDUCTIONS = (8, 4, 2)  # what a JPEG decoder can do on the way
_OVERVIEW_SIDE = 480
_KEEPS_ORIGIN = (1, 5)  # EXIF orientations that leave the top left pixel in place


class Photo:
    """A photo and its reductions by 2, 4 and 8, each the mean over square blocks.

    JPEG decoding yields those means directly, so every format is looked at in the same way.
    """

    def __init__(self, source: Source, channels: Channels = "rgb", *, reduced_decoding: bool = True) -> None:
        if channels not in ("rgb", "bgr"):
            raise PhotoError(f"channels is {channels!r}: pass 'rgb' or 'bgr'")
        self._levels: dict[int, Image.Image] = {}
        self._jpeg: Path | bytes | None = None
        if isinstance(source, np.ndarray):
            self._keep(_from_array(source, channels))
        elif channels == "bgr":
            raise PhotoError("channels='bgr' applies to arrays only: leave it out for files and PIL images")
        elif isinstance(source, Image.Image):
            _check_size(*source.size)
            with _decoding():
                self._keep(_upright_rgb(source))
        elif isinstance(source, (str, os.PathLike, bytes, bytearray, memoryview)):
            self._read(Path(source) if isinstance(source, (str, os.PathLike)) else bytes(source), reduced_decoding)
        else:
            raise PhotoError(
                f"a {type(source).__name__} is not a photo: pass a path, bytes, a PIL image or a uint8 array"
            )

    def overview(self) -> tuple[Image.Image, int]:
        """The level that faces are searched in, and its reduction."""
        return self.detail(np.inf)

    def detail(self, most_reduction: float) -> tuple[Image.Image, int]:
        """The overview, or a finer level if that is reduced by more than `most_reduction`."""
        reduction = self._reduction(most_reduction)
        if reduction not in self._levels:
            if self._jpeg is None:
                self._levels[reduction] = self._levels[1].reduce(reduction)
            else:
                with _opened(self._jpeg) as image:
                    self._decode_reduced(image, reduction)
        return self._levels[reduction], reduction

    def _reduction(self, most: float) -> int:
        most = min(most, min(self.size) / _OVERVIEW_SIDE)
        return next((factor for factor in _REDUCTIONS if factor <= most), 1)

    def _keep(self, image: Image.Image) -> None:
        self._levels[1], self.size = image, image.size

    def _read(self, source: Path | bytes, reduced_decoding: bool) -> None:
        with _opened(source) as image:
            _check_size(*image.size)
            if not reduced_decoding or image.format not in ("JPEG", "MPO"):
                self._keep(_upright_rgb(image))
                return
            self._jpeg = source
            self.size = (image.height, image.width) if _orientation(image) > 4 else image.size
            self._decode_reduced(image, self._reduction(np.inf))

    def _decode_reduced(self, image: Image.Image, reduction: int) -> None:
        factor = reduction
        if _orientation(image) not in _KEEPS_ORIGIN:
            while image.width % factor or image.height % factor:  # turning would move the partial blocks
                factor //= 2
        image.draft(None, (image.width // factor, image.height // factor))
        self._levels[factor] = _upright_rgb(image)
        if factor < reduction:
            self._levels[reduction] = self._levels[factor].reduce(reduction // factor)


def find_photos(folder: Path) -> Iterator[Path]:
    """The photos below a folder, in order of name: known by their suffix, or else by their content."""
    visited = set()

    def unreadable(error: OSError) -> None:
        raise PhotoError(f"cannot list {error.filename} ({brief(error)}): check its permissions") from error

    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(
            n for n in folders if not is_clutter(n) and os.path.realpath(Path(parent, n)) not in visited
        )
        for name in sorted(names):
            path = Path(parent, name)
            if not is_clutter(name) and (path.suffix.lower() in _SUFFIXES or _holds_photo(path)):
                yield path


def is_clutter(name: str) -> bool:
    """Whether an operating system left this file or folder behind."""
    return name.startswith(".") or name.lower() in ("thumbs.db", "__macosx", "@eadir")


def _holds_photo(path: Path) -> bool:
    try:
        with _opened(path):
            return True
    except PhotoError:
        return False


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise PhotoError(
            f"{width} x {height} pixels is outside the limit of 1 to {MAX_PIXELS:,} pixels: resize the photo"
        )


def _from_array(pixels: Array, channels: Channels) -> Image.Image:
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
        raise PhotoError(f"the array is {pixels.dtype} {pixels.shape}: pass uint8 with the shape (height, width, 3)")
    size = pixels.shape[1], pixels.shape[0]
    _check_size(*size)
    return Image.frombytes("RGB", size, pixels.tobytes(), "raw", channels.upper())


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except PhotoError:
        raise
    except Image.DecompressionBombError as error:
        raise PhotoError(f"the photo is over the limit of {MAX_PIXELS:,} pixels: resize it") from error
    except UnidentifiedImageError as error:
        raise PhotoError("not a photo in a known format: save it as JPEG, PNG, WebP, BMP, TIFF or GIF") from error
    except MemoryError as error:
        raise PhotoError("not enough memory to decode the photo: resize it, or save it as a JPEG") from error
    except Exception as error:  # Pillow's decoders raise many kinds
        raise PhotoError(f"the photo is damaged or truncated ({brief(error)}): copy or save it again") from error


@contextmanager
def _opened(source: Path | bytes) -> Iterator[Image.Image]:
    try:
        if isinstance(source, Path) and not stat.S_ISREG(source.stat().st_mode):
            raise PhotoError("not a file: give the path of a photo")
        stream = source.open("rb") if isinstance(source, Path) else io.BytesIO(source)
    except (OSError, ValueError) as error:
        raise PhotoError(f"cannot open the photo ({brief(error)}): check the path and its permissions") from error
    with stream, _decoding():
        start, length = stream.read(12), stream.seek(0, os.SEEK_END)
        if not length:
            raise PhotoError("the photo is empty (0 bytes): copy or save it again")
        if length > MAX_PHOTO_BYTES:
            raise PhotoError(f"the file is over the limit of {MAX_PHOTO_BYTES >> 20} MiB: resize the photo")
        stream.seek(0)
        yield Image.open(stream, formats=_heif() if start[4:] in _HEIF_BRANDS else _FORMATS)


def _heif() -> tuple[str]:
    try:
        import pillow_heif
    except ImportError as error:
        raise PhotoError("HEIC photos need an extra library: pip install pillow-heif, or save it as JPEG") from error
    pillow_heif.register_heif_opener()
    return ("HEIF",)


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _upright_rgb(image: Image.Image) -> Image.Image:
    image.load()
    if _orientation(image) != 1:
        image = ImageOps.exif_transpose(image) or image
    if image.mode == "F":
        raise PhotoError("floating-point pixels have no fixed white: save the photo with 8 or 16 bits")
    if image.mode.startswith("I"):  # converting 16-bit grey would clip it to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        image = (
            ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
            or image
        )
    elif image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
