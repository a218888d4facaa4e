"""Our recipes, built by the command line as a user builds them, and judged on the test photos."""

from __future__ import annotations

import json
import math
import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import asd_convert
import asd_runtime
from asd_convert.data.dataset import read_samples
from asd_convert.evidence.frames import answer_of, as_input
from asd_convert.single_file import bare_engine
from asd_convert.single_file.contents import read_single_file
from asd_runtime.about import GateReport
from asd_runtime.faces import FaceSettings
from asd_runtime.threads import usable_cores
from benchmarks import photos
from benchmarks.answers import Accuracy, Answer, Answers, judge
from benchmarks.work import WORK, is_done, named_path

RECIPES = ("compact", "aff-svm-lite", "edlm-lite", "dual-stream-lite", "aff-svm", "edlm", "dual-stream")
FORMATS = ("tflite", "onnx")
FEW_PHOTOS = 200
MANY_PHOTOS = 2536  # the size of the papers' training set
SMALLEST_FACES = (FaceSettings().smallest, 0.1)  # the default, and a setting for faces that are near
FOLDS_STEP = "ours/compact-london"
CONFIDENCE_STEP = "ours/compact-confidence"
LEAST_ANSWERED = 0.8
_SETTINGS = {"aff-svm": ["--set", "cnn=mobilenetv2"]}  # NASNetMobile's pretrained weights are not always in reach


@dataclass(frozen=True)
class Cost:
    photos: int
    cores: int
    seconds: float
    peak_bytes: int
    seconds_again: float  # with nothing changed


@dataclass(frozen=True)
class Built:
    cost: Cost
    gate: GateReport
    answers: Answers
    bytes: int
    resident_bytes: int
    int8_share: float
    face_stage: str


@dataclass(frozen=True)
class Confidence:
    level: float
    answered: float
    accuracy: Accuracy  # among the answered


@dataclass(frozen=True)
class Build:
    recipe: str
    file_format: str = "tflite"
    photos: int | None = None  # None for the training folder as it is

    @property
    def step(self) -> str:
        return f"ours/{self.name.replace(' ', '-')}" + (f"-{self.photos}" if self.photos else "")

    @property
    def name(self) -> str:
        return f"{self.recipe} {self.file_format}"

    @property
    def bundle(self) -> Path:
        return WORK / self.step / "model.asd"

    @property
    def in_tflite(self) -> Build:
        """The build whose cache this one uses, so that the recipe is fitted once."""
        return replace(self, file_format="tflite")

    def prepare(self) -> Built:
        cost = self._build()
        with asd_runtime.load(self.bundle, 1) as model:
            about = model.manifest.about
            assert about.gate is not None
            return Built(
                cost=cost,
                gate=about.gate,
                answers=judge(lambda content: _answer(model, content), photos.labelled("test")),
                bytes=self.bundle.stat().st_size,
                resident_bytes=self._resident_bytes(),
                int8_share=about.int8_share,
                face_stage=model.manifest.face.stage,
            )

    def _build(self) -> Cost:
        data = photos.training_set(WORK / self.step, self.photos) if self.photos else photos.folder_of("train")
        options = ["--data", data, "--format", self.file_format, "-o", self.bundle, *_SETTINGS.get(self.recipe, [])]

        def seconds() -> float:
            start = time.perf_counter()
            _asd_convert(self.in_tflite.step, "build", self.recipe, *options)
            return time.perf_counter() - start

        first = seconds()
        peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        return Cost(self.photos or len(photos.labelled("train")), usable_cores(), first, peak_bytes, seconds())

    def _resident_bytes(self) -> int:
        frame = WORK / self.step / "frame.jpg"
        frame.write_bytes(photos.frames(photos.USUAL_SIZE, 1)[0])
        report = _run("asd_runtime.cli", "bench", self.bundle, frame, "--threads=1", "--runs=20")
        return round(report["peak_memory_mib"] * 2**20)


@dataclass(frozen=True)
class SingleFile:
    """`compact`'s whole pipeline as one graph."""

    file_format: str

    @property
    def step(self) -> str:
        return f"ours/compact-single-{self.file_format}"

    @property
    def path(self) -> Path:
        return WORK / self.step / f"model.{self.file_format}"

    def prepare(self) -> Accuracy:
        """How often the bare engine gives the runtime's status and label, on the letterboxed test photos."""
        _asd_convert(Build("compact").step, "build", "compact", "--data", photos.folder_of("train"), "-o", self.path)
        file = read_single_file(self.path)
        run = bare_engine.open_file(self.path.read_bytes(), self.file_format)
        same = []
        with asd_runtime.load(Build("compact", self.file_format).bundle, 1) as model:
            for photo in photos.labelled("test"):
                frame = as_input(photo.path, file)
                found = answer_of(run(frame), model.manifest.classes)
                expected = model.predict(frame)
                same.append((found.status, found.label) == (expected.status, expected.label))
        return Accuracy.of(sum(same), len(same))


def prepared_builds() -> list[Build]:
    builds = [Build(recipe, file_format) for recipe in RECIPES for file_format in FORMATS]
    return [build for build in builds if is_done(build.step)]


def prepare_folds() -> Accuracy:
    """`compact` on the London photos, pooled over five folds split by subject."""
    data = named_path("ASD_BENCH_LONDON", "a CSV of the London photos, with file, label and subject")
    bundle = WORK / FOLDS_STEP / "model.asd"
    _asd_convert(FOLDS_STEP, "build", "compact", "--data", data, "-o", bundle)
    folds = _asd_convert(FOLDS_STEP, "evaluate", bundle, "--data", data, "--folds=5", "--quick")["cross_validation"]
    return Accuracy.of(round(folds["accuracy"]["value"] * folds["photos"]), len(read_samples(data)))


def prepare_confidence() -> Confidence:
    """The level is chosen on the build's held-out photos, and only then tried on the test photos."""
    bundle = Build("compact").bundle
    held_out = asd_convert.evaluate(bundle, photos.folder_of("train"), quick=True).metrics
    assert held_out is not None
    level = max(own.min_confidence for own in held_out.confidence_levels if own.answered >= LEAST_ANSWERED)
    tested = photos.labelled("test")
    with asd_runtime.load(bundle, min_confidence=level) as model:
        labels = [model.predict(photo.path).label for photo in tested]
    right = [label == photo.label for label, photo in zip(labels, tested, strict=True) if label]
    return Confidence(level, len(right) / len(tested), Accuracy.of(sum(right), len(right)))


def _answer(model: asd_runtime.Model, content: bytes) -> Answer:
    result = model.predict(content)
    if result.label is None or result.scores is None:
        return Answer()
    assert math.isclose(sum(result.scores.values()), 1, abs_tol=1e-3), "the scores are no probabilities"
    return Answer(result.label, result.scores[result.label])


def _asd_convert(cache_step: str, *arguments: object) -> Any:
    return _run("asd_convert.cli", *arguments, environment={"ASD_EDGE_CACHE": str(WORK / cache_step / "cache")})


def _run(module: str, *arguments: object, environment: dict[str, str] | None = None) -> Any:
    command = [sys.executable, "-m", module, *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(command, env=os.environ | (environment or {})))
