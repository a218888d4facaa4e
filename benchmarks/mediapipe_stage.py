"""Google's own Face Landmarker: the stock face stage of dual-stream."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from asd_convert.faces.landmarker import landmarker_task
from asd_runtime.arrays import Array
from benchmarks.opencv_stages import Square
from benchmarks.work import WORK

STEP = "stock/mediapipe"
VERSION = "0.10.21"  # later ones are reported to send telemetry
_ENVIRONMENT = WORK / STEP / "venv"
_MOST_FRAME_BYTES = 4000 * 3000 * 3


def prepare() -> None:
    uv = [sys.executable, "-m", "uv"]
    subprocess.run([*uv, "venv", "--python", sys.executable, str(_ENVIRONMENT)], check=True)
    subprocess.run([*uv, "pip", "install", "--python", str(_ENVIRONMENT), f"mediapipe=={VERSION}"], check=True)


class Landmarker:
    """Its worker inherits this process's core, and ends when this process does."""

    def __init__(self) -> None:
        shared = WORK / STEP / "frame.bin"
        self._memory = np.asarray(np.memmap(shared, mode="w+", shape=_MOST_FRAME_BYTES))
        command = [_ENVIRONMENT / "bin/python", Path(__file__).with_name("mediapipe_worker.py"), landmarker_task()]
        self._worker: Any = subprocess.Popen(
            [*command, shared], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __call__(self, image: Array) -> Square | None:
        cv2.cvtColor(image, cv2.COLOR_BGR2RGB, self._memory[: image.size].reshape(image.shape))
        print(*image.shape[:2], file=self._worker.stdin, flush=True)
        edges = self._worker.stdout.readline().split()
        if not edges:
            return None
        left, top, right, bottom = map(float, edges)
        return Square((left + right) / 2, (top + bottom) / 2, max(right - left, bottom - top))
