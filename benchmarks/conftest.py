"""The `race` fixture: pytest-benchmark times one contender, and the others take their turns between its rounds."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pytest
from threadpoolctl import threadpool_limits

# Before any framework loads: every contender gets one thread.
for _name in ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "TF_NUM_INTRAOP", "TF_NUM_INTEROP"):
    os.environ[f"{_name}_THREADS"] = "1"

Race = Callable[..., dict[str, float]]
ASD_RUN = [sys.executable, "-m", "asd_runtime.cli"]


def output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout


@pytest.fixture
def one_core() -> Iterator[None]:
    """Also holds child processes and libraries that ignore thread settings to one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    with threadpool_limits(1):  # numpy loads with pytest's plugins, before the variables above are set
        yield
    os.sched_setaffinity(0, cores)


@pytest.fixture
def race(benchmark: Any) -> Race:
    def run(
        contenders: Mapping[str, Callable[[], object]], rounds: int, *, warm_up: bool = True, **facts: Any
    ) -> dict[str, float]:
        """Each contender's median in ms. They and `facts` go into the benchmark's JSON."""
        first, *others = contenders
        seconds: dict[str, list[float]] = {name: [] for name in contenders}

        def timed(name: str) -> None:
            start = time.perf_counter()
            contenders[name]()
            seconds[name].append(time.perf_counter() - start)

        def others_run() -> None:
            for name in others:
                timed(name)

        benchmark.pedantic(lambda: timed(first), setup=others_run, rounds=rounds, warmup_rounds=int(warm_up))
        medians = {name: 1000 * statistics.median(times[-rounds:]) for name, times in seconds.items()}
        benchmark.extra_info.update(facts, ms=medians)
        return medians

    return run
