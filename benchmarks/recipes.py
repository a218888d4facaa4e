"""Each recipe as a bundle, in paper style, and from the best stock parts."""

from __future__ import annotations

import functools
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from asd_convert.backbones.source import Normalisation
from asd_runtime.arrays import Array
from asd_runtime.bundle import Bundle, read_bundle
from asd_runtime.latency import interleaved
from asd_runtime.photo import Photo
from asd_runtime.pipeline import Pipeline
from benchmarks import backbones, build, stock_stages
from benchmarks.photos import WORK, crops, labels, varied_data

CORES = os.sched_getaffinity(0)
RECIPES = {
    "aff-svm (NASNetMobile)": ("aff-svm", "nasnet-mobile"),
    "aff-svm (MobileNetV2)": ("aff-svm", "mobilenetv2"),
    "edlm": ("edlm", ""),
    "dual-stream": ("dual-stream", ""),
}
PRETRAINED = list(RECIPES)[1:]


@dataclass(frozen=True)
class Built:
    """A recipe built on the benchmark's photos, or on `photos` varied ones, with a cache of its own."""

    name: str
    photos: int = 0

    @property
    def folder(self) -> Path:
        return WORK / "ours" / "-".join(filter(None, (*RECIPES[self.name], str(self.photos))))

    def path(self, file_format: str = "tflite") -> Path:
        if not (self.folder / "build.json").exists():
            self._run("benchmarks.build", str(self.folder), *self._options())
        if not (path := self.folder / f"{file_format}.asd").exists():
            self.rebuild("--format", file_format, "-o", str(path))
        return path

    def rebuild(self, *extra: str) -> None:
        self._run("asd_convert.cli", *build.command(self.folder, *self._options()), *extra)

    def bag(self) -> Any:
        return joblib.load(self.path().with_name("bag.joblib"))

    def _options(self) -> tuple[str, ...]:
        return str(varied_data(self.photos) if self.photos else labels()), *RECIPES[self.name]

    def _run(self, *arguments: str) -> None:
        environment = {key: value for key, value in os.environ.items() if not key.endswith("_THREADS")}
        environment["ASD_EDGE_CACHE"] = str(self.folder / "cache")
        subprocess.run(
            [sys.executable, "-m", *arguments],
            check=True,
            env=environment,
            preexec_fn=lambda: os.sched_setaffinity(0, CORES),
        )


@functools.cache
def package_finder(stage: str, tuned: bool) -> stock_stages.Finder:
    return stock_stages.mtcnn_package(tuned=tuned) if stage == "mtcnn" else stock_stages.mediapipe_package(WORK)


@functools.cache
def best_stock_route(name: str) -> str:
    """The fastest of all stock routes whose feature error is usable. Random weights cannot disqualify one."""
    routes, picture = backbones.stock(name), crops(held_out=True)[:1]
    errors = backbones.stock_errors(name)
    usable = {
        label: route
        for label, route in routes.items()
        if name in backbones.RANDOM_WEIGHTS or errors[label] <= backbones.USABLE_ERROR
    }
    seconds = interleaved({label: functools.partial(route, picture) for label, route in usable.items()}, 7)
    return min(seconds, key=lambda label: statistics.median(seconds[label]))


def paper_style(built: Built) -> Callable[[bytes], str]:
    bundle = read_bundle(built.path())
    routes = {
        role: _renormalised(bundle, role, backbones.source(name).features)
        for role, name in bundle.manifest.backbones.items()
    }
    return stock_stages.pipeline(
        bundle, package_finder(bundle.manifest.face.stage, False), routes, stock_stages.head(bundle, built.bag())
    )


def best_stock(built: Built, *, reduction: int, our_faces: bool) -> Callable[[bytes], str]:
    bundle = read_bundle(built.path())
    routes = {
        role: _renormalised(bundle, role, backbones.stock(name)[best_stock_route(name)])
        for role, name in bundle.manifest.backbones.items()
    }
    stage = Pipeline.open(replace(bundle, backbone_graphs={})).faces
    find = (
        (lambda image: stage.find(Photo(image))[0]) if our_faces else package_finder(bundle.manifest.face.stage, True)
    )
    return stock_stages.pipeline(bundle, find, routes, stock_stages.head(bundle, built.bag()), reduction)


def _renormalised(bundle: Bundle, role: str, route: backbones.Route) -> backbones.Route:
    """The stock files hold the backbone's own normalisation, so edlm's z-score is applied as a correction before it."""
    wanted = Normalisation(**bundle.manifest.about["backbones"][role]["normalisation"])
    own = backbones.source(bundle.manifest.backbones[role]).info.normalisation
    if wanted == own:
        return route
    gain = np.tile(np.divide(own.std, wanted.std), (bundle.manifest.crop.size, 1)).astype(np.float32)
    shift = (own.mean - gain * wanted.mean).astype(np.float32)

    def corrected(pixels: Array) -> Array:
        return route(pixels * gain + shift)

    return corrected


if __name__ == "__main__":  # a new process to its first result, in paper style
    print(paper_style(Built(sys.argv[1]))(Path(sys.argv[2]).read_bytes()))
