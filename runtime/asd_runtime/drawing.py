"""Pictures and videos with each face's box and label drawn in."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from asd_runtime.console import printable
from asd_runtime.decoding import open_picture
from asd_runtime.errors import AsdError, brief
from asd_runtime.result import Result
from asd_runtime.video import Frame, import_av

_PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv")
_LABELLED = (0, 200, 90)
_UNLABELLED = (255, 180, 0)
_CODEC = "libx264"
_TICKS_PER_SECOND = 1000


def drawn(image: Image.Image, results: Sequence[Result]) -> Image.Image:
    """A copy of the upright RGB `image`, with its `results` drawn in."""
    image = image.copy()
    pen = ImageDraw.Draw(image)
    height = max(min(image.size) // 32, 12)
    font = _font(height)
    for result in results:
        colour = _UNLABELLED if result.label is None else _LABELLED
        text = printable(_caption(result))
        if not isinstance(font, ImageFont.FreeTypeFont):
            text = text.encode("latin-1", "backslashreplace").decode("latin-1")
        left, top = result.face[:2] if result.face else (0, 0)
        if result.face:
            pen.rectangle(result.face, outline=colour, width=height // 4)
        width = pen.textlength(text, font)
        x = max(min(left, image.width - width - 4), 0)
        y = max(top - height * 1.3, 0)
        pen.rectangle((x, y, x + width + 4, y + height * 1.3), fill=colour)
        pen.text((x + 2, y), text, "black", font)
    return image


class PictureWriter:
    """Writes each of `photos` into the folder `target`, or the only one to the picture file `target`."""

    def __init__(self, target: str, photos: Sequence[str]) -> None:
        self._target = Path(target)
        self._one_file = self._target.suffix.lower() in _PICTURE_SUFFIXES and not self._target.is_dir()
        if self._one_file and len(photos) > 1:
            raise AsdError(f"{len(photos)} photos do not fit in {target}: give --draw a folder")
        if self._one_file:
            _refuse_input(target, photos)
        # In lower case, since some file systems ignore it.
        self._taken = {os.path.realpath(photo).lower() for photo in photos}
        (self._target.parent if self._one_file else self._target).mkdir(parents=True, exist_ok=True)

    def write(self, photo: str, results: Sequence[Result]) -> None:
        """Draw the `results` of the file `photo`."""
        path = self._target if self._one_file else self._free_path(Path(photo).stem)
        drawn(open_picture(photo).decode(), results).save(path, quality=90)

    def _free_path(self, stem: str) -> Path:
        path = self._target / f"{stem}.drawn.jpg"
        copies = 1
        while (key := os.path.realpath(path).lower()) in self._taken:
            copies += 1
            path = self._target / f"{stem}-{copies}.drawn.jpg"
        self._taken.add(key)
        return path


class VideoWriter:
    """Writes frames to the video file `target`, each at its own time. It is made with the first frame."""

    def __init__(self, target: str, source: str | None) -> None:
        if not target.lower().endswith(_VIDEO_SUFFIXES):
            raise AsdError(f"{target} is not the name of a video: end it in one of {', '.join(_VIDEO_SUFFIXES)}")
        _refuse_input(target, [source] if source else [])
        self._av = import_av()
        if _CODEC not in self._av.codecs_available:
            raise AsdError("this PyAV cannot write H.264 video: pip install --upgrade av")
        self._target = os.path.abspath(target)
        self._stream: Any = None
        self._start = 0.0
        self._tick = -1

    def write(self, frame: Frame, results: Sequence[Result]) -> None:
        """Draw the `results` of `frame`, and append it."""
        image = drawn(open_picture(frame.pixels, "bgr").decode(), results)
        try:
            if self._stream is None:
                self._open(image.size, frame.time)
            picture = self._av.VideoFrame.from_image(image)
            self._tick = max(round((frame.time - self._start) * _TICKS_PER_SECOND), self._tick + 1)
            picture.pts = self._tick
            picture.time_base = Fraction(1, _TICKS_PER_SECOND)
            self._container.mux(self._stream.encode(picture))
        except self._av.FFmpegError as error:
            self._stream = None
            raise AsdError(f"cannot write {self._target} ({brief(error)}): check the folder and its space") from error

    def close(self) -> None:
        """Finish the file, which cannot be played before."""
        if self._stream is not None:
            with self._container:
                self._container.mux(self._stream.encode(None))

    def _open(self, size: tuple[int, int], start: float) -> None:
        Path(self._target).parent.mkdir(parents=True, exist_ok=True)
        self._container = self._av.open(self._target, "w")
        self._stream = self._container.add_stream(_CODEC, rate=30, options={"preset": "ultrafast"})
        self._stream.width, self._stream.height = (side + side % 2 for side in size)  # H.264 needs even sides
        self._stream.codec_context.time_base = Fraction(1, _TICKS_PER_SECOND)
        self._start = start


def _refuse_input(target: str, inputs: Sequence[str]) -> None:
    if os.path.exists(target) and any(os.path.exists(path) and os.path.samefile(path, target) for path in inputs):
        raise AsdError(f"{target} is the input, and would be lost: give --draw another name")


def _caption(result: Result) -> str:
    number = "" if result.face_id is None else f"#{result.face_id} "
    if result.label is None or result.scores is None:
        return number + result.status
    return f"{number}{result.label} {result.scores[result.label]:.2f}"


@functools.lru_cache(maxsize=8)
def _font(height: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", height)  # it has more alphabets than Pillow's own
    except OSError:
        pass
    try:
        return ImageFont.load_default(height)
    except TypeError:  # before Pillow 10.1, it has one size
        return ImageFont.load_default()
