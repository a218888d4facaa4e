"""A file, bytes, a PIL image or an array as upright sRGB pixels, at a reduction of 1, 2, 4 or 8."""

from __future__ import annotations

import importlib.util
import io
import os
import stat
from typing import IO, Any, Literal, TypeAlias

import numpy as np
from PIL import Image, UnidentifiedImageError, features

from asd_runtime.arrays import Array
from asd_runtime.colour import display_p3, to_srgb
from asd_runtime.errors import PhotoError, brief
from asd_runtime.jpeg import SIGNATURE, Jpeg
from asd_runtime.limits import MAX_PHOTO_BYTES, MAX_PIXELS
from asd_runtime.orientation import KEEPS_ORIGIN, SWAPS_SIDES, image_orientation, stored_orientation, upright

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | Array
Channels = Literal["rgb", "bgr"]

# A list, because Pillow would otherwise also try formats that start other programs (EPS).
_FORMATS = ("PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"mif1", b"msf1")
_AVIF_BRANDS = (b"avif", b"avis")
_HEAD_BYTES = 64
_METADATA_BYTES = 2**15
_P3_BOX = b"colrnclx\0\x0c"  # how HEIC and AVIF name Display P3's primaries in place of a profile (ITU-T H.273)


class Picture:
    """An opened photo. `size` is its upright width and height, unreduced."""

    size: tuple[int, int]

    def native_reduction(self, reduction: int) -> int:
        """The part of `reduction` that comes free with decoding. The rest costs a pass over the pixels."""
        return 1

    def decode(self, reduction: int = 1) -> Image.Image:
        """Upright sRGB pixels, each the mean over a square block whose side is `reduction`. Do not change them."""
        native = self.native_reduction(reduction)
        image = self._decode_natively(native)
        return image if native == reduction else image.reduce(reduction // native)

    def _decode_natively(self, reduction: int) -> Image.Image:
        raise NotImplementedError


class _Decoded(Picture):
    def __init__(self, image: Image.Image) -> None:
        self._image = image
        self.size = image.size

    def _decode_natively(self, reduction: int) -> Image.Image:
        return self._image


class _JpegPicture(Picture):
    def __init__(self, jpeg: Jpeg, reduced_decoding: bool) -> None:
        width, height = jpeg.size
        _check_size(width, height)
        self._jpeg = jpeg
        self._reducible = reduced_decoding and jpeg.reducible
        self._orientation = stored_orientation(jpeg.exif, jpeg.xmp)
        self.size = (height, width) if self._orientation in SWAPS_SIDES else (width, height)

    def native_reduction(self, reduction: int) -> int:
        if not self._reducible:
            return 1
        if self._orientation not in KEEPS_ORIGIN:
            width, height = self.size
            while width % reduction or height % reduction:  # turning would move the partial blocks
                reduction //= 2
        return reduction

    def _decode_natively(self, reduction: int) -> Image.Image:
        try:
            return _normalized(self._jpeg.decode(reduction), self._orientation, self._jpeg.profile)
        except Exception as error:
            raise _explained(error) from error


def open_picture(source: Source, channels: Channels = "rgb", *, reduced_decoding: bool = True) -> Picture:
    """Open a photo. A JPEG is decoded only on demand, so `Picture.decode` can raise PhotoError too.

    Args:
        source: A path, a file's bytes, a PIL image, or a uint8 array of the shape (height, width, 3).
        channels: The order of an array's channels.
        reduced_decoding: Whether a JPEG may be reduced while it is decoded, which is quicker and not quite the same.
    """
    if channels not in ("rgb", "bgr"):
        raise PhotoError(f"channels is {channels!r}: pass 'rgb' or 'bgr'")
    if isinstance(source, np.ndarray):
        return _Decoded(_from_array(source, channels))
    if channels == "bgr":
        raise PhotoError("channels='bgr' applies to arrays only: leave it out for files and PIL images")
    try:
        if isinstance(source, Image.Image):
            return _Decoded(_from_image(source))
        with _stream(source) as stream:
            head = _head(stream)
            if head.startswith(SIGNATURE):
                return _JpegPicture(Jpeg.read(stream.read()), reduced_decoding)
            in_p3 = head[4:8] == b"ftyp" and _P3_BOX in stream.read(_METADATA_BYTES)
            image = Image.open(stream, formats=_formats(head))
            if in_p3 and not image.info.get("icc_profile"):
                image.info["icc_profile"] = display_p3()
            return _Decoded(_from_image(image))
    except PhotoError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise _explained(error) from error


def holds_photo(path: os.PathLike[str]) -> bool:
    """Whether the file at `path` starts like a photo."""
    try:
        with _stream(path) as stream:
            head = _head(stream)
            return head.startswith(SIGNATURE) or bool(Image.open(stream, formats=_formats(head)))
    except Exception:
        return False


def optional_formats() -> tuple[str, ...]:
    """Those of AVIF and HEIC that this installation can decode."""
    installed = {"AVIF": _reads_avif(), "HEIC": importlib.util.find_spec("pillow_heif") is not None}
    return tuple(name for name, present in installed.items() if present)


def _stream(source: object) -> IO[bytes]:
    if isinstance(source, (bytes, bytearray, memoryview)):
        return io.BytesIO(source)
    if not isinstance(source, (str, os.PathLike)):
        raise PhotoError(f"a {type(source).__name__} is not a photo: pass a path, bytes, a PIL image or a uint8 array")
    try:
        if not stat.S_ISREG(os.stat(source).st_mode):  # opening a pipe would wait for ever
            raise PhotoError("not a file: give the path of a photo")
        return open(source, "rb")
    except (OSError, ValueError) as error:
        raise PhotoError(f"cannot open the photo ({brief(error)}): check the path and its permissions") from error


def _head(stream: IO[bytes]) -> bytes:
    """The first bytes of a file whose length is within the limits."""
    length = stream.seek(0, os.SEEK_END)
    if not length:
        raise PhotoError("the photo is empty (0 bytes): copy or save it again")
    if length > MAX_PHOTO_BYTES:
        raise PhotoError(f"the file is over the limit of {MAX_PHOTO_BYTES >> 20} MiB: resize the photo")
    stream.seek(0)
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    return head


def _formats(head: bytes) -> tuple[str, ...]:
    """The Pillow plugins to try on a file that starts with `head`."""
    if head[4:8] != b"ftyp":
        return _FORMATS
    brands = head[8 : int.from_bytes(head[:4])]
    if any(brand in brands for brand in _AVIF_BRANDS):
        if not _reads_avif():
            raise PhotoError("AVIF photos need a newer Pillow: pip install 'pillow>=11.3', or save it as JPEG")
        return ("AVIF",)
    if not brands.startswith(_HEIF_BRANDS):
        return _FORMATS
    try:
        import pillow_heif
    except ImportError as error:
        raise PhotoError("HEIC photos need an extra library: pip install pillow-heif, or save it as JPEG") from error
    pillow_heif.register_heif_opener()
    return ("HEIF",)


def _reads_avif() -> bool:
    return "avif" in features.modules and features.check_module("avif")


def _from_array(pixels: Array, channels: Channels) -> Image.Image:
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
        raise PhotoError(f"the array is {pixels.dtype} {pixels.shape}: pass uint8 with the shape (height, width, 3)")
    height, width, _ = pixels.shape
    _check_size(width, height)
    image = Image.new("RGB", (width, height), None)
    image.frombytes(np.ascontiguousarray(pixels), "raw", channels.upper())
    return image


def _from_image(image: Image.Image) -> Image.Image:
    _check_size(*image.size)
    if content := _unread_jpeg(image):
        stored = Jpeg.read(content).decode()
    else:
        image.load()
        stored = image
    return _normalized(stored, image_orientation(image), image.info.get("icc_profile"))


def _unread_jpeg(image: Image.Image) -> bytes | None:
    """The file behind a JPEG that Pillow has yet to load. Afterwards, nothing shows that it was cut short."""
    if image.format not in ("JPEG", "MPO"):
        return None
    opened: Any = image
    drafted = bool(opened.decoderconfig)
    if not opened.tile or not opened.fp or drafted:
        return None
    _, _, offset, _ = opened.tile[0]
    opened.fp.seek(offset)
    return opened.fp.read(MAX_PHOTO_BYTES)


def _normalized(stored: Image.Image, orientation: int, profile: bytes | None) -> Image.Image:
    image = upright(to_srgb(stored, profile), orientation)
    if image is not stored:
        image.info = {}  # or a second pass would turn and convert it again
    return image


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise PhotoError(
            f"{width} x {height} pixels is outside the limit of 1 to {MAX_PIXELS:,} pixels: resize the photo"
        )


def _explained(error: Exception) -> PhotoError:
    if isinstance(error, Image.DecompressionBombError):
        return PhotoError(f"the photo is over the limit of {MAX_PIXELS:,} pixels: resize it")
    if isinstance(error, UnidentifiedImageError):
        return PhotoError("not a photo in a known format: save it as JPEG, PNG, WebP, BMP, TIFF or GIF")
    if isinstance(error, MemoryError):
        return PhotoError("not enough memory to decode the photo: resize it, or save it as a JPEG")
    return PhotoError(f"the photo is damaged or truncated ({brief(error)}): copy or save it again")
