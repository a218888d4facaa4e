"""Decoding, face detection, cropping and filters, as an engineer who cares for speed writes them with OpenCV."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.filters import Gabor
from benchmarks.work import named_path

DECODING_FLAGS = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    1: cv2.IMREAD_COLOR,
}
_DETECTION_SIDE = 160
_LEAST_SCORE = 0.7
cv2.setNumThreads(1)


@dataclass(frozen=True)
class Square:
    """What to crop, in pixels of the decoded picture."""

    x: float  # of the centre
    y: float
    side: float
    roll: float = 0.0  # of the line through the eyes, in degrees


def decode(content: bytes, reduction: int = 1) -> Array:
    """Blue, green, red."""
    pixels: Any = cv2.imdecode(np.frombuffer(content, np.uint8), DECODING_FLAGS[reduction])
    return pixels


class YuNet:
    """Finds the largest face, in a picture shrunk to 160 pixels on its longer side."""

    def __init__(self) -> None:
        self.path = named_path("ASD_BENCH_YUNET", "the ONNX file of the YuNet face detector")
        self._size = (_DETECTION_SIDE, _DETECTION_SIDE)
        self._detector = cv2.FaceDetectorYN.create(str(self.path), "", self._size, _LEAST_SCORE)

    def __call__(self, image: Array) -> Square | None:
        scale = _DETECTION_SIDE / max(image.shape)
        small = cv2.resize(image, None, fx=scale, fy=scale)
        if (size := (small.shape[1], small.shape[0])) != self._size:
            self._detector.setInputSize(size)
            self._size = size
        faces = self._detector.detect(small)[1]
        if faces is None:
            return None
        face = faces[faces[:, 2].argmax()] / scale
        left, top, width, height = face[:4].tolist()
        across, down = (face[6:8] - face[4:6]).tolist()  # from one eye to the other
        return Square(left + width / 2, top + height / 2, max(width, height), math.degrees(math.atan2(down, across)))


def crop(image: Array, face: Square, size: int, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Red, green, blue. A slice and a resize, which is quicker than any warp."""
    half = face.side / 2
    rows = slice(max(round(face.y - half), 0), round(face.y + half))
    columns = slice(max(round(face.x - half), 0), round(face.x + half))
    resized = cv2.resize(image[rows, columns], (size, size), interpolation=interpolation)
    return cv2.cvtColor(resized, cv2.COLOR_BGR2RGB)


def aligned_crop(image: Array, face: Square, size: int) -> Array:
    """Red, green, blue, with the eyes level."""
    matrix: Array = cv2.getRotationMatrix2D((face.x, face.y), face.roll, size / face.side)
    matrix[:, 2] += (size / 2 - face.x, size / 2 - face.y)
    warped = cv2.warpAffine(image, matrix, (size, size), borderMode=cv2.BORDER_REPLICATE)
    return cv2.cvtColor(warped, cv2.COLOR_BGR2RGB)


def log_filter(pixels: Array) -> Array:
    return cv2.LUT(pixels, _LOG_TABLE)


def median_and_gabor(pixels: Array) -> Array:
    values = cv2.medianBlur(pixels, 3).astype(np.float32)
    luma = cv2.cvtColor(values, cv2.COLOR_RGB2GRAY)
    magnitudes = [
        cv2.magnitude(cv2.filter2D(luma, -1, real), cv2.filter2D(luma, -1, imaginary))
        for real, imaginary in _gabor_kernels()
    ]
    return values + np.mean(magnitudes, 0)[..., None]


_LOG_TABLE = (510 * np.log1p(np.arange(256) / 255)).astype(np.float32)


@functools.cache
def _gabor_kernels() -> list[list[Array]]:
    bank = Gabor()
    side = 2 * bank.radius + 1
    offsets = np.arange(side) - bank.radius
    total = float(np.exp(-(offsets**2) / (2 * bank.sigma**2)).sum() ** 2)

    def kernel(angle: float, frequency: float, phase: float) -> Array:
        return cv2.getGaborKernel((side, side), bank.sigma, angle, 1 / frequency, 1, phase, cv2.CV_32F) / total

    return [
        [kernel(np.pi * step / bank.orientations, frequency, phase) for phase in (0, np.pi / 2)]
        for frequency in bank.frequencies
        for step in range(bank.orientations)
    ]
