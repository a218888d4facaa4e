"""The fixture's decisions, with a stand-in for the clock. benchmarks/test_latency_check.py uses the real one."""

import os
import shutil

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
    shutil.copy(ROOT / "examples/test_latency.py", tmp_path)
    (tmp_path / "conftest.py").write_text(CLOCK)

    def check(tick, cost, *options, code):
        environment = os.environ | {
            "BUNDLE": str(ROOT / "tests/formats/v1/gated.asd"),
            "TICK": str(tick),
            "COST": str(cost),
        }
        return run("pytest", *options, code=code, cwd=tmp_path, env=environment).stdout

    assert "--asd-save-baseline" in check(1, 1000, code=1)
    check(1, 1000, "--asd-save-baseline", code=0)
    check(2, 2000, code=0)
    assert "30% slower than its baseline" in check(1, 1300, code=1)
