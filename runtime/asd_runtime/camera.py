"""Frames from picamera2, V4L2 or a video file, always in B, G, R order."""

from __future__ import annotations

import importlib.util
import os
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from asd_runtime.arrays import Array
from asd_runtime.errors import AsdError, CameraError, brief

PICAMERA = "picamera2"
_SILENT_SECONDS = 10.0
_RECONNECT = "check its cable and power, and start again"
_Pixels = Generator[Array, None, None]


class Frame(NamedTuple):
    number: int  # from 0, counting dropped frames too
    pixels: Array


def open_frames(
    source: str | None = None, size: tuple[int, int] = (640, 480), *, realtime: bool = False
) -> Generator[Frame, None, None]:
    """`source` is "picamera2", a V4L2 device or its number, or a video file.

    A camera yields only its newest frame. A file yields every frame, unless `realtime` plays it like a camera.
    """
    source = source or (PICAMERA if importlib.util.find_spec(PICAMERA) else "0")
    source = f"/dev/video{source}" if source.isdigit() else source
    if source == PICAMERA:
        return newest(_picamera(size))
    if not os.path.exists(source):  # which also keeps OpenCV from opening a URL
        raise CameraError(f"{source} does not exist: connect a camera, or pass --source with a device or a video file")
    if not os.path.isfile(source):
        return newest(_opencv(source, size))
    if realtime:
        return newest(_opencv(source, None, paced=True))
    return (Frame(*numbered) for numbered in enumerate(_opencv(source, None)))


def newest(source: _Pixels, patience: float = _SILENT_SECONDS) -> Generator[Frame, None, None]:
    """Read on a thread, so that a slow consumer gets the latest frame instead of a growing backlog."""
    changed, stopping = threading.Condition(), threading.Event()
    waiting: list[Frame] = []
    ending: list[Exception | None] = []

    def read() -> None:
        failure = None
        try:
            with closing(source):
                for number, pixels in enumerate(source):
                    with changed:
                        waiting[:] = [Frame(number, pixels)]
                        changed.notify()
                    if stopping.is_set():
                        break
        except Exception as error:
            failure = (
                error
                if isinstance(error, AsdError)
                else CameraError(f"the camera failed ({brief(error)}): {_RECONNECT}")
            )
        with changed:
            ending.append(failure)
            changed.notify()

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                if not changed.wait_for(lambda: waiting or ending, patience):
                    raise CameraError(f"the camera was lost (no frame for {patience:g} s): {_RECONNECT}")
                frame = waiting.pop() if waiting else None
            if frame is None:
                break
            yield frame
        if ending[0]:
            raise ending[0]
    finally:
        stopping.set()
        reader.join(2)  # a lost camera may never return


def _picamera(size: tuple[int, int]) -> _Pixels:
    try:
        from picamera2 import Picamera2
    except ImportError as error:
        raise CameraError(
            "picamera2 does not load: apt install python3-picamera2, and make the venv with --system-site-packages"
        ) from error
    if not Picamera2.global_camera_info():
        raise CameraError(
            "picamera2 finds no camera: check the ribbon cable, or pass --source /dev/video0 for a USB camera"
        )
    with Picamera2() as camera:
        camera.configure(
            camera.create_video_configuration(main={"size": size, "format": "RGB888"})
        )  # B, G, R in memory
        camera.start()
        while True:
            yield camera.capture_array("main")


def _opencv(path: str, size: tuple[int, int] | None, *, paced: bool = False) -> _Pixels:
    """With a size, `path` is a camera; without, a file."""
    try:
        import cv2
    except ImportError as error:
        raise CameraError("V4L2 cameras and video files need OpenCV: pip install opencv-python-headless") from error
    capture = cv2.VideoCapture(os.path.abspath(path), cv2.CAP_V4L2 if size else cv2.CAP_ANY)
    try:
        if size:
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
        count, start = 0, time.monotonic()
        for count, pixels in enumerate(_read_all(capture), 1):  # noqa: B007
            if paced:
                time.sleep(max(start + capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 - time.monotonic(), 0))
            yield pixels
    finally:
        capture.release()
    if not count:
        remedy = (
            "check that it is a free camera, and that you are in the group 'video'"
            if size
            else "give a whole video file"
        )
        raise CameraError(f"no frame can be read from {path}: {remedy}")
    if size:
        raise CameraError(f"the camera {path} was lost: {_RECONNECT}")


def _read_all(capture: Any) -> Iterator[Array]:
    while (read := capture.read())[0]:
        yield read[1]
