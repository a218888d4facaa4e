"""Frames from picamera2, V4L2 or a video file, always upright and in B, G, R order."""

from __future__ import annotations

import importlib.util
import os
import sys
import threading
import time
from collections.abc import Generator
from contextlib import closing

from asd_runtime.arrays import Array
from asd_runtime.errors import AsdError, CameraError, brief
from asd_runtime.installation import import_failure
from asd_runtime.picamera import read_picamera
from asd_runtime.video import Frame, read_video

__all__ = ["Frame", "open_frames"]

PICAMERA = "picamera2"
_SILENT_SECONDS = 10.0
_RECONNECT = "check its cable and power, and start again"
_Frames = Generator[Frame, None, None]


def open_frames(source: str | None = None, size: tuple[int, int] = (640, 480), *, realtime: bool = False) -> _Frames:
    """Yield only the newest frame of a camera, or every frame of a file.

    Args:
        source: "picamera2", a V4L2 device or its number, or a video file. By default picamera2 where it is installed,
            and else /dev/video0.
        size: The width and height to ask a camera for. It may give the nearest that it has.
        realtime: Play a file at its own speed, dropping frames as a camera would.

    Raises:
        CameraError: The source cannot be opened, is lost, or turns out to be cut short.
    """
    source = os.fspath(source or (PICAMERA if importlib.util.find_spec(PICAMERA) else "0"))
    if source == PICAMERA:
        return newest(_stamped(read_picamera(size)))
    if source.isdigit():
        if sys.platform != "linux":
            raise CameraError("cameras are read through V4L2, which only Linux has: pass --source with a video file")
        source = f"/dev/video{source}"
    if not os.path.exists(source):
        raise CameraError(f"{source} does not exist: connect a camera, or pass --source with a device or a video file")
    if not os.path.isfile(source):
        return newest(_stamped(_read_v4l2(source, size)))
    return newest(_paced(read_video(source))) if realtime else read_video(source)


def newest(source: _Frames, patience: float = _SILENT_SECONDS) -> _Frames:
    """Read on a thread, so that a slow consumer gets the latest frame instead of a growing backlog."""
    changed = threading.Condition()
    stopping = threading.Event()
    waiting: list[Frame] = []
    ending: list[Exception | None] = []

    def read() -> None:
        failure = None
        try:
            with closing(source):
                for frame in source:
                    with changed:
                        waiting[:] = [frame]
                        changed.notify()
                    if stopping.is_set():
                        break
        except AsdError as error:
            failure = error
        except Exception as error:
            failure = CameraError(f"the camera failed ({brief(error)}): {_RECONNECT}")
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


def _stamped(camera: Generator[Array, None, None]) -> _Frames:
    with closing(camera):
        for number, pixels in enumerate(camera):
            yield Frame(number, pixels, round(time.time(), 3))


def _paced(video: _Frames) -> _Frames:
    start = None
    with closing(video):
        for frame in video:
            start = start or time.monotonic()
            time.sleep(max(start + frame.time - time.monotonic(), 0))
            yield frame


def _read_v4l2(device: str, size: tuple[int, int]) -> Generator[Array, None, None]:
    try:
        import cv2
    except Exception as error:  # a clash with numpy raises other kinds too
        remedy = "pip install opencv-python-headless"
        raise CameraError(import_failure("OpenCV, which V4L2 cameras need,", error, remedy)) from error
    capture = cv2.VideoCapture(os.path.abspath(device), cv2.CAP_V4L2)
    try:
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
        arrived, pixels = capture.read()
        if not arrived:
            raise CameraError(
                f"no frame can be read from {device}: "
                "check that it is a free camera, and that you are in the group 'video'"
            )
        while arrived:
            yield pixels
            arrived, pixels = capture.read()
    finally:
        capture.release()
    raise CameraError(f"the camera {device} was lost: {_RECONNECT}")
