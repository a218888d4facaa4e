"""Time a bundle on this machine, stage by stage."""

from __future__ import annotations

import io
import itertools
import os
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from asd_runtime.bundle import read_bundle
from asd_runtime.camera import open_frames
from asd_runtime.console import RANDOM_WEIGHTS, printable
from asd_runtime.errors import PhotoError
from asd_runtime.machine import describe_processor, peak_memory_mib
from asd_runtime.model import Model
from asd_runtime.probes import PICTURE
from asd_runtime.result import Result
from asd_runtime.signature import Key

PAPER_MS = 850
_QUIET_SECONDS = 3


@dataclass(frozen=True)
class BenchReport:
    processor: str
    threads: int
    photos: str
    runs: int
    unscored: dict[str, int]  # runs that ended before the head, by status; they are not in `stages_ms`
    unscored_ms: dict[str, float]  # their median total: a search that finds nothing takes longest
    load_ms: float
    peak_memory_mib: float | None
    stages_ms: dict[str, dict[str, float]]  # median and p95; the last stage is "total"
    random_weights: bool
    paper_ms: int = PAPER_MS

    def lines(self) -> list[str]:
        lines = [RANDOM_WEIGHTS] if self.random_weights else []
        lines.append(f"{self.processor}, {self.threads} thread(s), {self.runs} runs on {self.photos}")
        for status, count in self.unscored.items():
            lines.append(f"{count} more runs ended in {status} after a median of {self.unscored_ms[status]:.1f} ms")
        lines.append(f"{'stage':<12}{'median ms':>10}{'p95 ms':>10}")
        for stage, times in self.stages_ms.items():
            lines.append(f"{printable(stage):<12}{times['median']:>10.2f}{times['p95']:>10.2f}")
        memory = f", peak memory {self.peak_memory_mib:.0f} MiB" if self.peak_memory_mib else ""
        lines.append(f"load {self.load_ms:.0f} ms{memory}")
        seconds = self.stages_ms["total"]["median"] / 1000
        lines.append(f"{seconds:.3f} s in total; the edlm paper claims 0.85 s, on hardware it does not name")
        return lines


def bench(
    path: str | os.PathLike[str],
    photos: Sequence[Path] = (),
    *,
    source: str | None = None,
    runs: int = 50,
    threads: int | None = None,
    trusted_key: Key | Sequence[Key] | None = None,
    show: Callable[[str], None] | None = None,
) -> BenchReport:
    """Time photos, or `track` on a camera's or video's frames; or else the drawn probe face, as a 640 x 480 JPEG.

    Args:
        path: The bundle.
        photos: The photos to time, in turns.
        source: A camera or a video, as for `open_frames`.
        runs: How many predictions to time, and at least one for each photo.
        threads: As for `load`.
        trusted_key: As for `load`.
        show: Gets a line of progress every few seconds.
    """
    start = time.perf_counter()
    bundle = read_bundle(path, trusted_key)
    with Model(bundle, threads) as model:
        load_ms = 1000 * (time.perf_counter() - start)
        sources: Sequence[Path | bytes] = photos or [_as_frame(Image.fromarray(bundle.probes[PICTURE]))]
        with closing(_tracked(model, source) if source else _predicted(model, sources)) as stream:
            results = _take(stream, max(runs, len(sources)), show)
    timings = defaultdict(list)
    for result in results:
        timings[result.status].append(result.timings_ms)
    if not (scored := timings.pop("ok", [])):
        remedy = "raise --runs, or give another source" if source else "give other photos"
        raise PhotoError(f"none of the photos has one clear face, so the pipeline never ran in full: {remedy}")
    subject = f"{len(photos)} photo(s)" if photos else "a drawn face (640 x 480 JPEG)"
    return BenchReport(
        processor=describe_processor().name,
        threads=model.threads,
        photos=f"frames of {printable(source)}, following the face" if source else subject,
        runs=len(scored),
        unscored={status: len(own) for status, own in timings.items()},
        unscored_ms={status: float(np.median([run.get("total", 0) for run in own])) for status, own in timings.items()},
        load_ms=round(load_ms, 1),
        peak_memory_mib=peak_memory_mib(),
        stages_ms={stage: _summary([run[stage] for run in scored]) for stage in scored[0]},
        random_weights=model.manifest.random_weights,
    )


def _take(stream: Iterator[Result], runs: int, show: Callable[[str], None] | None) -> list[Result]:
    results = []
    shown = time.monotonic()
    for result in itertools.islice(stream, runs):
        results.append(result)
        if show and time.monotonic() - shown > _QUIET_SECONDS:
            show(f"{len(results)} of {runs} runs")
            shown = time.monotonic()
    return results


def _summary(milliseconds: list[float]) -> dict[str, float]:
    median, p95 = np.percentile(milliseconds, (50, 95)).round(3).tolist()
    return {"median": median, "p95": p95}


def _predicted(model: Model, photos: Sequence[Path | bytes]) -> Generator[Result, None, None]:
    for photo in itertools.cycle(photos):
        try:
            yield model.predict(photo)
        except PhotoError as error:
            raise PhotoError(f"{photo!s}: {error}") from error


def _tracked(model: Model, source: str) -> Generator[Result, None, None]:
    with closing(open_frames(source)) as frames:
        yield from model.track((frame.pixels for frame in frames), channels="bgr")


def _as_frame(picture: Image.Image) -> bytes:
    frame = Image.new("RGB", (640, 480), picture.getpixel((0, 0)))
    frame.paste(picture.resize((480, 480)), (80, 0))
    frame.save(stream := io.BytesIO(), "JPEG", quality=90)
    return stream.getvalue()
