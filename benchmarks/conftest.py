"""The `race` fixture: contenders take turns on one core, and pytest-benchmark keeps their times."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pytest
from threadpoolctl import threadpool_limits

Contenders = Mapping[str, Callable[[Any], object]]
Race = Callable[[Contenders, Sequence[Any], int], None]


@pytest.fixture
def race(benchmark: Any) -> Iterator[Race]:
    """Also holds the test to one core, with its child processes and libraries that ignore thread settings."""

    def run(contenders: Contenders, inputs: Sequence[Any], rounds: int) -> None:
        """Records each contender's median in ms.

        A turn covers all the inputs: if turns were single calls, large models would empty small ones' caches.
        """
        seconds: dict[str, list[float]] = {name: [] for name in contenders}

        def one_round() -> None:
            for name, call in contenders.items():
                call(inputs[-1])
                for given in inputs:
                    start = time.perf_counter()
                    call(given)
                    seconds[name].append(time.perf_counter() - start)

        benchmark.pedantic(one_round, rounds=rounds)
        benchmark.extra_info["ms"] = {name: 1000 * statistics.median(own) for name, own in seconds.items()}
        benchmark.extra_info["inputs"] = len(inputs)

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    with threadpool_limits(1):
        yield run
    os.sched_setaffinity(0, cores)
