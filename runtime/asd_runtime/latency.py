"""Timing that survives a noisy machine: ratios between calls that take turns."""

from __future__ import annotations

import io
import json
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from asd_runtime.machine import describe_processor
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


@dataclass(frozen=True)
class Timing:
    seconds: list[float]  # of the call, in each round
    ratio: float  # the median, over the rounds, of that time divided by the reference's


def timed_against(call: Call, reference: Call, rounds: int) -> Timing:
    """Time `call` and `reference` in turns, for that many `rounds`."""
    seconds = interleaved({"call": call, "reference": reference}, rounds)
    ratios = [own / other for own, other in zip(seconds["call"], seconds["reference"], strict=True)]
    return Timing(seconds["call"], statistics.median(ratios))


def ratio(call: Call, reference: Call, rounds: int) -> float:
    """The time of `call` as a multiple of that of `reference`: the median over that many `rounds`."""
    return timed_against(call, reference, rounds).ratio


def reference_workload() -> Call:
    """Decoding and matrix products on one thread, like a prediction, but using none of the code under test."""
    rows, columns = np.indices((480, 640))
    ripples = 127 + 120 * np.sin(rows * columns / 900)
    stream = io.BytesIO()
    Image.fromarray(ripples.astype(np.uint8)).save(stream, "JPEG")
    jpeg = stream.getvalue()
    matrix = np.sin(np.arange(384 * 384, dtype=np.float32)).reshape(384, 384)

    def work() -> None:
        Image.open(io.BytesIO(jpeg)).load()
        with serial_blas:
            for _ in range(6):
                matrix @ matrix

    return work


class Baselines:
    """The stored ratios of one kind of processor, in a JSON file that holds those of every kind."""

    def __init__(self, path: Path) -> None:
        self.path = path
        processor = describe_processor()
        self.kind = "+".join([processor.machine, *processor.features])  # INT8 and float trade places between kinds

    def get(self, key: str) -> float | None:
        return self._read().get(self.kind, {}).get(key)

    def save(self, key: str, ratio: float) -> None:
        baselines = self._read()
        baselines.setdefault(self.kind, {})[key] = round(ratio, 4)
        self.path.write_text(json.dumps(baselines, indent=2, sort_keys=True) + "\n")

    def _read(self) -> dict[str, dict[str, float]]:
        return json.loads(self.path.read_text()) if self.path.exists() else {}
