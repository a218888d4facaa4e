"""Whole recipes beside their stock peers, from JPEG bytes to the result. What is not prepared is left out."""

from __future__ import annotations

import io
import statistics
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytest
from PIL import Image

import asd_runtime
from asd_convert.single_file import bare_engine
from asd_runtime.arrays import Array
from asd_runtime.bundle import read_bundle
from benchmarks import photos
from benchmarks.builds import FORMATS, SMALLEST_FACES, Build, SingleFile, prepared_builds
from benchmarks.conftest import Race
from benchmarks.peers import all_peers, fastest_route
from benchmarks.work import is_done

FRAMES = {photos.USUAL_SIZE: 24, "320 x 240": 10, "12 MP": 4}


@pytest.fixture(scope="module")
def models() -> dict[str, asd_runtime.Model]:
    if not prepared_builds():
        pytest.skip("no recipe is prepared")
    return {build.name: asd_runtime.load(build.bundle, 1) for build in prepared_builds()}


@pytest.mark.parametrize("size", photos.SIZES)
def test_recipes(race: Race, benchmark: Any, models: dict[str, asd_runtime.Model], size: str) -> None:
    frames = photos.frames(size, FRAMES[size])
    peers = {name: peer for name, peer in all_peers().items() if peer.prepared}
    pipelines = {name: peer.open(frames) for name, peer in peers.items()}
    # A contender that finds no face would skip the rest of its work.
    scored = [
        frame
        for frame in frames
        if all(run(frame) for run in pipelines.values()) and all(own.predict(frame).label for own in models.values())
    ]
    assert len(scored) >= len(frames) / 2, "a contender misses most faces"
    race({name: model.predict for name, model in models.items()} | pipelines, scored, 5 if len(frames) > 10 else 3)
    benchmark.extra_info["routes"] = {
        backbone.key: fastest_route(backbone, True).name for peer in peers.values() for backbone in peer.backbones
    }
    if size == photos.USUAL_SIZE:
        benchmark.extra_info["stages"] = {name: _stage_times(model, scored) for name, model in models.items()}


@pytest.mark.parametrize("smallest", SMALLEST_FACES)
def test_frames_without_a_face(race: Race, models: dict[str, asd_runtime.Model], smallest: float) -> None:
    """Beside frames with a face, in the same race."""
    faces = photos.frames(photos.USUAL_SIZE, 8)
    contenders: dict[str, Callable[..., object]] = {}
    for build in _one_for_each_face_stage(models):
        bundle = read_bundle(build.bundle)
        settings = replace(bundle.manifest.face, smallest=smallest)
        model = asd_runtime.Model(replace(bundle, manifest=replace(bundle.manifest, face=settings)), 1)
        contenders[f"{build.name}, face"] = model.predict
        for scene, frame in photos.empty_frames().items():
            assert model.predict(frame).status == "no_face"
            contenders[f"{build.name}, {scene}"] = lambda _, model=model, frame=frame: model.predict(frame)
    race(contenders, faces, 3)


@pytest.mark.parametrize("motion", ["moving", "still"])
def test_video(race: Race, models: dict[str, asd_runtime.Model], motion: str) -> None:
    """Whole clips are timed, so that `track` pays for its full searches."""
    clips = photos.clips(5, moving=motion == "moving")
    contenders = {}
    for name, model in models.items():
        if name.startswith("compact"):
            scored = [result.status == "ok" for clip in clips for result in model.track(clip)]
            assert statistics.mean(scored) > 0.9, "track loses the face"
            contenders[f"{name}, predict"] = lambda clip, model=model: list(map(model.predict, clip))
            contenders[f"{name}, track"] = lambda clip, model=model: list(model.track(clip))
    race(contenders, clips, 3)


def test_single_files(race: Race, models: dict[str, asd_runtime.Model]) -> None:
    """The whole pipeline as one graph on a bare engine, beside the runtime, on decoded frames."""
    frames = [np.asarray(Image.open(io.BytesIO(jpeg))) for jpeg in photos.frames(photos.USUAL_SIZE, 24)]
    contenders: dict[str, Callable[[Array], object]] = {}
    for single in map(SingleFile, FORMATS):
        name = Build("compact", single.file_format).name
        if is_done(single.step) and name in models:
            run = bare_engine.open_file(single.path.read_bytes(), single.file_format)
            frames = [frame for frame in frames if run(frame)["status"] == 0 and models[name].predict(frame).label]
            contenders[f"{name}, one file"] = run
            contenders[f"{name}, predict"] = models[name].predict
    if not contenders:
        pytest.skip("no single file is prepared")
    assert len(frames) >= 12, "a contender misses most faces"
    race(contenders, frames, 5)


def _one_for_each_face_stage(models: dict[str, asd_runtime.Model]) -> list[Build]:
    first: dict[str, Build] = {}
    for build in prepared_builds():
        first.setdefault(models[build.name].manifest.face.stage, build)
    return list(first.values())


def _stage_times(model: asd_runtime.Model, frames: list[bytes]) -> dict[str, float]:
    timings = [model.predict(frame).timings_ms for frame in frames]
    return {stage: statistics.median(own[stage] for own in timings) for stage in timings[0]}
