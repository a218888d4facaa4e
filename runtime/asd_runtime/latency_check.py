"""What the `asd_latency` fixture does."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import Any

import pytest

from asd_runtime.latency import Baselines, Call, Timing, reference_workload, timed_against
from asd_runtime.pytest_plugin import SUMMARY

_ATTEMPTS = 3  # a slowdown must show in each; noise rarely does


class LatencyCheck:
    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._test = request.node
        self._config = request.config
        self._baselines = Baselines(Path(self._config.rootpath, self._config.getoption("--asd-baseline")))
        self._benchmark: Any = None
        if hasattr(self._config.option, "benchmark_only"):
            self._benchmark = request.getfixturevalue("benchmark")

    def __call__(self, call: Call, *, name: str = "", tolerance: float = 0.15, rounds: int = 40) -> float:
        """Fail the test if `call` has become slower. Returns its time as a multiple of the baseline.

        Args:
            call: What to time. It takes no arguments.
            name: Tells several checks in one test apart.
            tolerance: How much slower it may be, as a share.
            rounds: How often it is timed in each attempt.
        """
        key = f"{self._test.nodeid} {name}".strip()
        saving = self._config.getoption("--asd-save-baseline")
        if saving and hasattr(self._config, "workerinput"):
            pytest.fail("parallel workers disturb each other's timings: save baselines without -n", pytrace=False)
        baseline = None if saving else self._compared_ratio(key) or self._baselines.get(key)
        if baseline is None:
            timing = _middle_attempt(call, rounds)
            self._record(name, timing, None)
            if saving:
                self._baselines.save(key, timing.ratio)
            elif not self._benchmark_is_saved():
                missing = f"{self._baselines.path} has no baseline for {key} on {self._baselines.kind}"
                pytest.fail(f"{missing}: run pytest --asd-save-baseline once", pytrace=False)
            return 1.0
        timing = _best_attempt(call, rounds, good_enough=baseline * (1 + tolerance))
        self._record(name, timing, baseline)
        slowdown = timing.ratio / baseline
        if slowdown > 1 + tolerance:
            pytest.fail(
                f"{key} is {slowdown - 1:.0%} slower than its baseline; {tolerance:.0%} is allowed", pytrace=False
            )
        return slowdown

    def close(self) -> None:
        """Keep pytest-benchmark from warning that its fixture was not used."""
        if self._benchmark is not None:
            self._benchmark._mode = self._benchmark._mode or "asd_latency"

    def _benchmark_is_saved(self) -> bool:
        saved = any(self._config.getoption(option, None) for option in ("benchmark_save", "benchmark_autosave"))
        return saved and self._benchmark.enabled

    def _compared_ratio(self, key: str) -> float | None:
        """The ratio in the latest run that --benchmark-compare names, if that was on this kind of processor."""
        if self._benchmark is None:
            return None
        runs = self._config._benchmarksession.compared_mapping or {}  # type: ignore[attr-defined]
        for run in reversed(runs.values()):
            facts = run.get(key, {}).get("extra_info", {})
            if facts.get("processor_kind") == self._baselines.kind:
                return facts["ratio"]
        return None

    def _record(self, name: str, timing: Timing, baseline: float | None) -> None:
        key = f"{self._test.nodeid} {name}".strip()
        line = f"{key}: {1000 * statistics.median(timing.seconds):.2f} ms, {timing.ratio:.3g} times the reference"
        if baseline is not None:
            line += f", {timing.ratio / baseline - 1:+.0%} against the baseline"
        self._test.user_properties.append((SUMMARY, line))
        if self._benchmark is None or self._benchmark.disabled:
            return
        # Its public calls can neither take turns with a reference nor run twice in a test.
        row = self._benchmark._make_stats(iterations=1)
        row.name = f"{self._test.name} {name}".strip()
        row.fullname = key
        facts = {"ratio": timing.ratio, "baseline_ratio": baseline, "processor_kind": self._baselines.kind}
        row.extra_info = self._benchmark.extra_info | facts
        for seconds in timing.seconds:
            row.update(seconds)


def _middle_attempt(call: Call, rounds: int) -> Timing:
    reference = reference_workload()
    attempts = [timed_against(call, reference, rounds) for _ in range(_ATTEMPTS)]
    return sorted(attempts, key=lambda timing: timing.ratio)[_ATTEMPTS // 2]


def _best_attempt(call: Call, rounds: int, good_enough: float) -> Timing:
    reference = reference_workload()
    attempts = [timed_against(call, reference, rounds)]
    while len(attempts) < _ATTEMPTS and attempts[-1].ratio > good_enough:
        attempts.append(timed_against(call, reference, rounds))
    return min(attempts, key=lambda timing: timing.ratio)
