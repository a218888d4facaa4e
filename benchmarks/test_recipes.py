"""Whole recipes beside their stock peers, from JPEG bytes to the result. What is not prepared is left out."""

from __future__ import annotations

import statistics
from typing import Any

import pytest

import asd_runtime
from benchmarks import photos
from benchmarks.builds import prepared_builds
from benchmarks.conftest import Race
from benchmarks.peers import all_peers, fastest_route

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
        backbone.key: fastest_route(backbone).name for peer in peers.values() for backbone in peer.backbones
    }
    if size == photos.USUAL_SIZE:
        benchmark.extra_info["stages"] = {name: _stage_times(model, scored) for name, model in models.items()}


def test_frames_without_a_face(race: Race, models: dict[str, asd_runtime.Model]) -> None:
    """Beside frames with a face, in the same race."""
    empty = photos.empty_frames()
    faces = photos.frames(photos.USUAL_SIZE, 8)
    contenders = {}
    for name, model in _one_for_each_face_stage(models).items():
        assert {model.predict(frame).status for frame in empty} == {"no_face"}
        contenders[f"{name}, face"] = lambda index, model=model: model.predict(faces[index])
        contenders[f"{name}, none"] = lambda index, model=model: model.predict(empty[index % len(empty)])
    race(contenders, range(len(faces)), 3)


def test_video(race: Race, models: dict[str, asd_runtime.Model]) -> None:
    """Whole clips are timed, so that `track` pays for its full searches."""
    clips = photos.clips(5)
    contenders = {}
    for name, model in models.items():
        if name.startswith("compact"):
            scored = [result.status == "ok" for clip in clips for result in model.track(clip)]
            assert statistics.mean(scored) > 0.9, "track loses the face"
            contenders[f"{name}, predict"] = lambda clip, model=model: list(map(model.predict, clip))
            contenders[f"{name}, track"] = lambda clip, model=model: list(model.track(clip))
    race(contenders, clips, 5)


def _one_for_each_face_stage(models: dict[str, asd_runtime.Model]) -> dict[str, asd_runtime.Model]:
    first = {model.manifest.face.stage: name for name, model in reversed(models.items())}
    return {name: model for name, model in models.items() if name in first.values()}


def _stage_times(model: asd_runtime.Model, frames: list[bytes]) -> dict[str, float]:
    timings = [model.predict(frame).timings_ms for frame in frames]
    return {stage: statistics.median(own[stage] for own in timings) for stage in timings[0]}
