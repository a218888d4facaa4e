"""Build what the timings need, and measure everything but speed. Steps that are done are not run again.

Each step runs in a process of its own, on a core of its own, and a failure stops only the steps that need it.
"""

from __future__ import annotations

import argparse
import fnmatch
import math
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.steps import Step, all_steps
from benchmarks.work import WORK, is_done


@dataclass(frozen=True)
class Running:
    step: Step
    cores: set[int]
    process: subprocess.Popen[bytes]
    start: float


def chosen_steps(steps: list[Step], patterns: list[str]) -> list[Step]:
    """Those that match, in the patterns' order, each after what it needs. Without a pattern, all but the optional."""
    by_name = {step.name: step for step in steps}
    names = [] if patterns else [step.name for step in steps if not step.optional]
    for pattern in patterns:
        matches = fnmatch.filter(by_name, pattern)
        if not matches:
            raise SystemExit(f"no step is called {pattern}: --list names them")
        names += matches

    def with_needs(name: str) -> list[str]:
        return [*(earlier for need in by_name[name].needs for earlier in with_needs(need)), name]

    return [by_name[name] for name in dict.fromkeys(own for name in names for own in with_needs(name))]


def run(steps: list[Step], minutes: float) -> None:
    deadline = time.monotonic() + 60 * minutes
    every_core = os.sched_getaffinity(0)
    waiting = [step for step in steps if not is_done(step.name)]
    running: list[Running] = []
    while True:
        free = every_core.difference(*(job.cores for job in running))
        ready = [step for step in waiting if all(map(is_done, step.needs)) and time.monotonic() < deadline]
        if ready and (free == every_core if ready[0].alone else free):
            waiting.remove(ready[0])
            running.append(_start(ready[0], free if ready[0].alone else {min(free)}))
        elif running:
            running.remove(_wait_for_one(running))
        else:
            return


def _start(step: Step, cores: set[int]) -> Running:
    shutil.rmtree(WORK / step.name, ignore_errors=True)  # a cache from an interrupted run would falsify a build's time
    (WORK / step.name).mkdir(parents=True)
    with _log_of(step).open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.steps", step.name],
            stdout=log,
            stderr=log,
            env={name: value for name, value in os.environ.items() if not name.endswith("_THREADS")},
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
    return Running(step, cores, process, time.monotonic())


def _wait_for_one(running: list[Running]) -> Running:
    while not (ended := [job for job in running if job.process.poll() is not None]):
        time.sleep(0.2)
    job = ended[0]
    outcome = "done" if is_done(job.step.name) else f"FAILED, see {_log_of(job.step)}"
    print(f"{job.step.name}: {outcome} ({time.monotonic() - job.start:.0f} s)", flush=True)
    return job


def _log_of(step: Step) -> Path:
    return WORK / step.name / "log.txt"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.prepare", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="STEP", help="such as 'stock/*'; default: all but the optional")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no step after this time")
    parser.add_argument("--list", action="store_true", help="only name the steps")
    options = parser.parse_args()
    if options.list:
        for step in all_steps():
            print(step.name, "(done)" if is_done(step.name) else "(optional)" if step.optional else "")
        return 0
    steps = chosen_steps(all_steps(), options.patterns)
    run(steps, options.minutes)
    missing = [step.name for step in steps if not is_done(step.name)]
    if missing:
        print("not done:", *missing)
    return int(bool(missing))


if __name__ == "__main__":
    sys.exit(main())
