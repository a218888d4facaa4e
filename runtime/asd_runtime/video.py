"""Video files through PyAV: upright, read past damage, and reported when they are cut short."""

from __future__ import annotations

import heapq
import logging
import os
from collections.abc import Generator, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from asd_runtime import containers
from asd_runtime.arrays import Array
from asd_runtime.errors import CameraError, brief
from asd_runtime.installation import import_failure

_log = logging.getLogger("asd_runtime")
_USUAL_RATE = 25.0
_EXACT_DURATIONS = ("matroska,webm", "flv")  # FFmpeg estimates that of some other containers
_DURATION_SLACK_SECONDS = 1.0


class Frame(NamedTuple):
    number: int  # from 0, counting dropped and damaged frames too
    pixels: Array  # uint8 (height, width, 3), in B, G, R order
    time: float = 0.0  # seconds: since the first frame of a file, or since 1970 for a camera


def import_av() -> ModuleType:
    try:
        import av
    except Exception as error:  # a clash with numpy raises other kinds too
        raise CameraError(import_failure("PyAV, which video files need,", error, "pip install av")) from error
    return av


def read_video(path: str) -> Generator[Frame, None, None]:
    """Yield every frame of the file at `path` that can be decoded. If it is cut short, then raise CameraError."""
    av = import_av()
    nothing = f"no frame can be read from {path}"
    try:
        container = _open(av, os.path.abspath(path))  # an absolute path cannot be taken for a URL
    except av.FFmpegError as error:
        raise CameraError(f"{nothing} ({brief(error)}): give a whole video file") from error
    with container:
        if not container.streams.video:
            raise CameraError(f"{nothing}: give a file with a video stream")
        reader = _Reader(path, container, av.FFmpegError)
        yield from reader.frames()
        if not reader.decoded:
            raise CameraError(f"{nothing}: give a whole video file")
        if reader.ended_early():
            raise CameraError(f"{path} is cut short or damaged after {reader.decoded} frames: copy it again")


def _open(av: ModuleType, path: str) -> Any:
    try:
        return av.open(path)
    except UnicodeDecodeError:  # only from the older versions, which alone have this option
        return av.open(path, metadata_errors="ignore")


class _Reader:
    def __init__(self, path: str, container: Any, failure: type[Exception]) -> None:
        self._path = path
        self._container = container
        self._failure = failure
        self._stream = container.streams.video[0]
        self._period = 1 / float(self._stream.guessed_rate or _USUAL_RATE)
        self._lost: list[int] = []  # a heap of the timestamps of bad packets, until their turn has passed
        self._ends_badly = False
        self._seconds_read = 0.0
        self.decoded = 0

    def frames(self) -> Iterator[Frame]:
        matrix = containers.display_matrix(self._path)
        skipped = 0
        start = None
        for picture in self._pictures():
            while self._lost and (picture.pts is None or self._lost[0] < picture.pts):
                heapq.heappop(self._lost)
                _log.warning("%r: frame %d is damaged, and was skipped", self._path, self.decoded + skipped)
                skipped += 1
            number = self.decoded + skipped
            shown = number * self._period if picture.pts is None else float(picture.pts * self._stream.time_base)
            start = shown if start is None else start
            pixels = picture.to_ndarray(format="bgr24")
            # Only newer versions of PyAV tell the rotation, and none of them a mirroring.
            pixels = _shown(pixels, matrix) if matrix else np.rot90(pixels, round(getattr(picture, "rotation", 0) / 90))
            self.decoded += 1
            yield Frame(number, np.ascontiguousarray(pixels), round(shown - start, 6))

    def ended_early(self) -> bool:
        """Whether the file promised more than has been read."""
        if self._ends_badly or containers.is_cut_short(self._path):
            return True
        if self._container.format.name not in _EXACT_DURATIONS or not self._container.duration:
            return False
        missing = self._container.duration / 1e6 - self._seconds_read
        return bool(missing > _DURATION_SLACK_SECONDS + self._period)

    def _pictures(self) -> Iterator[Any]:
        try:
            for packet in self._container.demux():  # of all streams, since sound may outlast the pictures
                if packet.pts is not None:
                    end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    self._seconds_read = max(self._seconds_read, float(end))
                if packet.size and packet.stream.index == self._stream.index:
                    yield from self._decode(packet)
        except self._failure:
            self._ends_badly = True
        try:
            yield from self._stream.decode(None)  # what the decoder still holds
        except self._failure:
            self._ends_badly = True

    def _decode(self, packet: Any) -> list[Any]:
        try:
            pictures = packet.decode()
        except self._failure:
            heapq.heappush(self._lost, packet.pts or 0)
            self._ends_badly = True
            return []
        self._ends_badly = packet.is_corrupt
        return pictures


def _shown(pixels: Array, matrix: containers.Matrix) -> Array:
    """A stored point (x, y) is shown at (a x + c y, b x + d y). Only quarter turns and mirrorings count."""
    a, b, c, d = matrix
    if abs(b) > abs(a):
        pixels = pixels.swapaxes(0, 1)
        a, d = c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
