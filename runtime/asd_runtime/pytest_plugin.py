"""The `asd_latency` fixture, which pytest finds by itself once asd-edge is installed.

Where pytest-benchmark is installed, each check is also one of its benchmarks.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator

import pytest

SUMMARY = "asd_latency"  # the property of a test that holds a line for the summary


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("asd-edge")
    group.addoption("--asd-baseline", default="asd-latency.json", help="the latency baselines, from the root directory")
    group.addoption("--asd-save-baseline", action="store_true", help="store this run's latencies as the baselines")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """pytest-benchmark knows its tests by this fixture, and --benchmark-only skips all others."""
    if not hasattr(config.option, "benchmark_only"):
        return
    for item in items:
        fixtures = getattr(item, "fixturenames", [])
        if "asd_latency" in fixtures and "benchmark" not in fixtures:
            fixtures.append("benchmark")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reports = [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]
    properties = [pair for report in reports for pair in getattr(report, "user_properties", ())]
    if lines := [str(line) for name, line in properties if name == SUMMARY]:
        terminalreporter.section("latency")
        terminalreporter.line("\n".join(lines))


@pytest.fixture
def asd_latency(request: pytest.FixtureRequest) -> Iterator[Callable[..., float]]:
    """`asd_latency(call)` fails the test if `call` has become slower, against a workload timed in the same run."""
    # pytest imports this plugin in every project, and most of them should not wait for numpy.
    check = importlib.import_module("asd_runtime.latency_check").LatencyCheck(request)
    yield check
    check.close()
