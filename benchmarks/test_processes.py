"""What a user waits for: starting, batches, the command line, and builds."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

import pytest

import asd_runtime
from benchmarks import recipes
from benchmarks.conftest import ASD_RUN, Race, output
from benchmarks.photos import jpegs
from benchmarks.recipes import Built


@pytest.mark.parametrize("name", recipes.PRETRAINED)
@pytest.mark.usefixtures("one_core")
def test_cold_start(race: Race, name: str, tmp_path: Path) -> None:
    (photo := tmp_path / "photo.jpg").write_bytes(jpegs("640 x 480")[0])
    paths = {f"ours {form}": Built(name).path(form) for form in ("tflite", "onnx")}
    peaks = {
        label: json.loads(output(*ASD_RUN, "bench", path, photo, "--runs=3", "--json"))["peak_memory_mib"]
        for label, path in paths.items()
    }
    commands = {label: [*ASD_RUN, "predict", path, photo] for label, path in paths.items()}
    commands["paper style"] = [sys.executable, "-m", "benchmarks.recipes", name, photo]
    race({label: lambda own=own: output(*own) for label, own in commands.items()}, 1, warm_up=False, peak_mib=peaks)


@pytest.mark.parametrize("name", recipes.PRETRAINED)
def test_many_photos(race: Race, name: str, tmp_path: Path) -> None:
    assert len(os.sched_getaffinity(0)) >= 2
    path, photos = Built(name).path(), jpegs("640 x 480") * 4
    for index, jpeg in enumerate(photos):
        (tmp_path / f"{index}.jpg").write_bytes(jpeg)
    one, two = asd_runtime.load(path, 1), asd_runtime.load(path, 2)
    calls = {
        "two cores": lambda: list(two.predict_many(photos)),
        "one core": lambda: list(one.predict_many(photos)),
        "predict, two threads": lambda: [two.predict(jpeg) for jpeg in photos],
        "command line": lambda: output(*ASD_RUN, "predict", path, tmp_path, "--threads=2"),
    }
    race(calls, 3, photos=len(photos))


@pytest.mark.parametrize("name", recipes.PRETRAINED)
@pytest.mark.parametrize("photos", [0, 2536, 25360])
def test_build(race: Race, name: str, photos: int) -> None:
    """The first build, from an empty cache, is timed when the bundle is made."""
    built = Built(name, photos)
    first = json.loads(built.path().with_name("build.json").read_text())
    about = asd_runtime.load(built.path()).manifest.about
    race(
        {"second build": built.rebuild},
        1,
        warm_up=False,
        first=first,
        rows=about["training"]["rows"],
        gate=about["gate"],
    )
