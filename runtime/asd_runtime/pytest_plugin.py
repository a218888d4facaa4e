"""The `asd_latency` fixture, which pytest finds by itself once asd-edge is installed."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

import pytest

_ATTEMPTS = 3  # a slowdown must show in each; noise rarely does


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("asd-edge")
    group.addoption("--asd-baseline", default="asd-latency.json", help="the latency baselines, from the root directory")
    group.addoption("--asd-save-baseline", action="store_true", help="store this run's latencies as the baselines")


@pytest.fixture
def asd_latency(request: pytest.FixtureRequest) -> Callable[..., float]:
    """`asd_latency(call)` fails the test if `call` has become slower, against a workload timed in the same run."""
    from asd_runtime.latency import ratio, reference_workload
    from asd_runtime.machine import describe_processor

    path = Path(request.config.rootpath, request.config.getoption("--asd-baseline"))
    processor = describe_processor()
    kind = "+".join([processor.machine, *processor.features])  # INT8 and float trade places between kinds

    def check(call: Callable[[], object], *, name: str = "", tolerance: float = 0.15, rounds: int = 40) -> float:
        key, reference = f"{request.node.nodeid} {name}".strip(), reference_workload()
        baselines = json.loads(path.read_text()) if path.exists() else {}
        if request.config.getoption("--asd-save-baseline"):
            if hasattr(request.config, "workerinput"):
                pytest.fail("parallel workers disturb each other's timings: save baselines without -n", pytrace=False)
            middle = sorted(ratio(call, reference, rounds) for _ in range(_ATTEMPTS))[_ATTEMPTS // 2]
            baselines.setdefault(kind, {})[key] = round(middle, 4)
            path.write_text(json.dumps(baselines, indent=2, sort_keys=True) + "\n")
            return 1.0
        if key not in baselines.get(kind, {}):
            pytest.fail(
                f"{path} has no baseline for {key} on {kind}: run pytest --asd-save-baseline once", pytrace=False
            )
        slowdowns = []
        for _ in range(_ATTEMPTS):
            slowdowns.append(ratio(call, reference, rounds) / baselines[kind][key])
            if slowdowns[-1] <= 1 + tolerance:
                return slowdowns[-1]
        pytest.fail(
            f"{key} is {min(slowdowns) - 1:.0%} slower than its baseline; {tolerance:.0%} is allowed", pytrace=False
        )

    return check
