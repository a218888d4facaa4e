"""All that has been measured so far: the prepared steps' figures, and the timings in pytest-benchmark's files."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import dacite

from benchmarks import backbones, builds, peers, photos, search
from benchmarks.answers import Accuracy, Trained
from benchmarks.builds import Build, Built, SingleFile
from benchmarks.work import Figures, is_done, read_figures


@dataclass(frozen=True)
class Timing:
    """What one test of `pytest benchmarks` recorded."""

    ms: dict[str, float] = field(default_factory=dict)  # for each contender
    inputs: int = 0
    routes: dict[str, str] = field(default_factory=dict)  # the stock route that the peers took, for each backbone
    stages: dict[str, dict[str, float]] = field(default_factory=dict)
    passed: int | None = None  # of the latency check's runs
    caught: int | None = None


class Results:
    """Whatever was not run is None, or empty."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._timings = {
            run["name"]: dacite.from_dict(Timing, run["extra_info"])
            for path in paths
            for run in json.loads(path.read_bytes())["benchmarks"]
            if run["extra_info"]
        }
        self.usual = self.timing(f"recipes[{photos.USUAL_SIZE}]")
        self.peer = _figures(peers.TRAINING_STEP, Trained)
        self.folds = _figures(builds.FOLDS_STEP, Accuracy)
        self.confidence = _figures(builds.CONFIDENCE_STEP, builds.Confidence)
        self.distilled = _figures(backbones.DISTILLING_STEP, backbones.Distilled)
        self.searches = _figures(search.STEP, search.Searches)
        self.few = self.built(Build("compact", photos=builds.FEW_PHOTOS))
        self.recipes = {recipe: built for recipe in builds.RECIPES if (built := self.built(Build(recipe)))}

    def timing(self, test: str) -> Timing:
        return self._timings.get(f"test_{test}", Timing())

    def agreement(self, single: SingleFile) -> Accuracy:
        return read_figures(single.step, Accuracy)

    def built(self, build: Build) -> Built | None:
        return _figures(build.step, Built)


def _figures(step: str, kind: type[Figures]) -> Figures | None:
    return read_figures(step, kind) if is_done(step) else None
