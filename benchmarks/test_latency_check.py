"""The shipped latency check must pass ten unchanged runs, and catch a 30% slowdown."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from benchmarks import photos
from benchmarks.builds import Build
from benchmarks.work import is_done

SLOWER = """
import time
from asd_runtime import Model

def slower(self, *arguments, predict=Model.predict, **options):
    start = time.perf_counter()
    result = predict(self, *arguments, **options)
    until = start + 1.3 * (time.perf_counter() - start)
    while time.perf_counter() < until:
        pass
    return result

Model.predict = slower
"""


@pytest.mark.skipif(not is_done(Build("compact").step), reason="compact is not prepared")
def test_latency_check(benchmark: Any, tmp_path: Path) -> None:
    (tmp_path / "photo.jpg").write_bytes(photos.frames(photos.USUAL_SIZE, 1)[0])
    (tmp_path / "test_latency.py").write_bytes((Path(__file__).parents[1] / "examples/test_latency.py").read_bytes())
    environment = os.environ | {"BUNDLE": str(Build("compact").bundle)}

    def check(*options: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [sys.executable, "-m", "pytest", *options], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert benchmark.pedantic(check, ("--asd-save-baseline",), rounds=1).returncode == 0
    passed = sum(check().returncode == 0 for _ in range(10))
    (tmp_path / "conftest.py").write_text(SLOWER)
    caught = sum("slower than its baseline" in check().stdout for _ in range(3))
    benchmark.extra_info.update(passed=passed, caught=caught)
    assert (passed, caught) == (10, 3)
