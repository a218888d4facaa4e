"""Frames from picamera2, whether the camera is on the ribbon cable or on USB."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np
from PIL import Image

from asd_runtime.arrays import Array
from asd_runtime.decoding import open_picture
from asd_runtime.errors import CameraError, PhotoError
from asd_runtime.installation import import_failure

INSTALL = "apt install python3-picamera2, and make the venv with --system-site-packages"
_FORMATS = ("RGB888", "MJPEG", "YUYV")  # RGB888 is B, G, R in memory
_FULL_VIEW = 0.95  # of the widest mode's area, since binning trims a few rows
# Blue, green and red from Y, U, V and 1, by BT.601 with the limited range that USB cameras use.
_BGR_FROM_YUV = (
    *(1.164, 2.017, 0.0, -276.84),
    *(1.164, -0.392, -0.813, 135.58),
    *(1.164, 0.0, 1.596, -222.92),
)


def read_picamera(size: tuple[int, int]) -> Generator[Array, None, None]:
    """Yield B, G, R frames of about `size` from the first camera."""
    try:
        from picamera2 import Picamera2
    except Exception as error:  # a clash with numpy raises other kinds too
        raise CameraError(import_failure("picamera2", error, INSTALL)) from error
    if not Picamera2.global_camera_info():
        raise CameraError("picamera2 finds no camera: check its cable, or pass --source /dev/video0 for a USB camera")
    with Picamera2() as camera:
        stream = _configure(camera, size)
        camera.start()
        while True:
            if stream["format"] == "RGB888":
                yield camera.capture_array("main")
            elif stream["format"] == "YUYV":
                yield _from_yuyv(camera.capture_array("main"), stream["size"][0])
            elif (pixels := _from_jpeg(camera.capture_buffer("main"))) is not None:
                yield pixels


def _configure(camera: Any, size: tuple[int, int]) -> dict[str, Any]:
    """The main stream's settings. libcamera replaces a format that the camera lacks with one that it has."""
    sensor = _full_view(camera.sensor_modes, size)
    for wanted in _FORMATS:
        camera.configure(camera.create_video_configuration(main={"size": size, "format": wanted}, sensor=sensor))
        stream = camera.camera_configuration()["main"]
        if stream["format"] in _FORMATS:
            return stream
    raise CameraError(f"the camera gives only {stream['format']} frames: pass --source /dev/video0")


def _full_view(modes: list[dict[str, Any]], size: tuple[int, int]) -> dict[str, Any]:
    """The smallest sensor mode that sees the whole scene. Left to itself, picamera2 may pick a small window."""
    modes = [mode for mode in modes if "crop_limits" in mode]  # a USB camera has none
    if not modes:
        return {}

    def view(mode: dict[str, Any]) -> int:
        _, _, width, height = mode["crop_limits"]
        return width * height

    def cost(mode: dict[str, Any]) -> tuple[int, int, int]:
        width, height = mode["size"]
        pixels_short = max(size[0] - width, size[1] - height, 0)
        return pixels_short, width * height, -mode["bit_depth"]

    widest = max(map(view, modes))
    best = min((mode for mode in modes if view(mode) >= _FULL_VIEW * widest), key=cost)
    return {"output_size": best["size"], "bit_depth": best["bit_depth"]}


def _from_yuyv(padded: Array, width: int) -> Array:
    """Each pixel holds its Y, and in turn the U or the V that it shares with its neighbour."""
    packed = padded[:, :width]
    planes = (packed[..., 0], packed[:, 0::2, 1].repeat(2, 1), packed[:, 1::2, 1].repeat(2, 1))
    return np.array(Image.fromarray(np.dstack(planes)).convert("RGB", _BGR_FROM_YUV))


def _from_jpeg(buffer: Array) -> Array | None:
    """None for a frame that arrived in part, as happens on a busy USB bus."""
    try:
        image = open_picture(buffer.data).decode()
    except PhotoError:
        return None
    return np.frombuffer(bytearray(image.tobytes("raw", "BGR")), np.uint8).reshape(image.height, image.width, 3)
