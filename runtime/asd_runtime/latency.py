"""Timing that survives a noisy machine: ratios between calls that take turns."""

from __future__ import annotations

import io
import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np
from PIL import Image

from asd_runtime.threads import serial_blas

Call = Callable[[], object]


def interleaved(calls: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    """Seconds for each call in each round, after a warm-up. The order alternates, so none is always first."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for number in range(rounds + 1):
        for name in reversed(seconds) if number % 2 else seconds:
            start = time.perf_counter()
            calls[name]()
            seconds[name].append(time.perf_counter() - start)
    return {name: times[1:] for name, times in seconds.items()}


def ratio(call: Call, reference: Call, rounds: int) -> float:
    """The median, over the rounds, of the call's time divided by the reference's."""
    seconds = interleaved({"call": call, "reference": reference}, rounds)
    return statistics.median(own / other for own, other in zip(seconds["call"], seconds["reference"], strict=True))


def reference_workload() -> Call:
    """Decoding and matrix products on one thread, like a prediction, but using none of the code under test."""
    rows, columns = np.indices((480, 640))
    Image.fromarray((127 + 120 * np.sin(rows * columns / 900)).astype(np.uint8)).save(stream := io.BytesIO(), "JPEG")
    jpeg, matrix = stream.getvalue(), np.sin(np.arange(384 * 384, dtype=np.float32)).reshape(384, 384)

    def work() -> None:
        Image.open(io.BytesIO(jpeg)).load()
        with serial_blas:
            for _ in range(6):
                matrix @ matrix

    return work
