"""The fixture's decisions, with a stand-in for the clock. benchmarks/test_latency_check.py uses the real one."""

import json
import os

import pytest

from tests.support import ROOT, run

CLOCK = """
import os, time
from asd_runtime import Model

now = 0.0
def tick():
    global now
    now += float(os.environ["TICK"])
    return now

def predict(self, photo, real=Model.predict):
    global now
    now += float(os.environ["COST"])
    return real(self, photo)

time.perf_counter, Model.predict = tick, predict
"""


def test_the_example_passes_unchanged_code_on_a_slower_machine_and_fails_slower_code(photo, tmp_path):
    example = (ROOT / "examples/test_latency.py").read_text()
    (tmp_path / "test_latency.py").write_text(example.replace("predict(photo))", "predict(photo), rounds=2)"))
    (tmp_path / "conftest.py").write_text(CLOCK)

    def check(tick, cost, *options, code):
        environment = os.environ | {
            "BUNDLE": str(ROOT / "tests/formats/v1/gated.asd"),
            "TICK": str(tick),
            "COST": str(cost),
        }
        environment.pop("PYTEST_XDIST_WORKER", None)  # pytest-benchmark turns itself off in a worker
        return run("pytest", *options, code=code, cwd=tmp_path, env=environment).stdout

    assert "--asd-save-baseline" in check(1, 1000, code=1)
    check(1, 1000, "--asd-save-baseline", code=0)
    check(2, 2000, code=0)
    assert "30% slower than its baseline" in check(1, 1300, code=1)

    # With pytest-benchmark's options, and without the plugin.
    assert "+0% against the baseline" in check(1, 1000, "-p", "no:benchmark", code=0)
    table = check(1, 2350, "--benchmark-only", "--benchmark-json=run.json", code=1)
    assert "134% slower than its baseline" in table
    assert "Name (time in" in table
    assert "not used" not in table
    (row,) = json.loads((tmp_path / "run.json").read_text())["benchmarks"]
    assert (row["name"], row["stats"]["rounds"]) == ("test_prediction_is_no_slower", 2)
    figures = [row["stats"]["median"], row["extra_info"]["ratio"], row["extra_info"]["baseline_ratio"]]
    assert figures == pytest.approx([2350, 2350, 1000], rel=0.02)
    (tmp_path / "asd-latency.json").unlink()
    check(1, 500, "--benchmark-save=first", code=0)
    compared = check(2, 1306, "--benchmark-compare", code=1)
    assert "30% slower than its baseline" in compared
    assert "(0001_first)" in compared
