"""The commands that read many photos, through the command line and through Python, at one size and at ten times it."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import pytest

import asd_convert
import asd_runtime
from asd_runtime.camera import open_frames
from asd_runtime.photo import find_photos
from benchmarks import stock_stages
from benchmarks.conftest import ASD_RUN, Race, output
from benchmarks.photos import jpegs, varied_data
from benchmarks.recipes import Built

ASD_CONVERT = [sys.executable, "-m", "asd_convert.cli"]


@pytest.mark.parametrize("photos", [200, 2000])
@pytest.mark.parametrize("command", ["predict", "camera", "verify", "evaluate", "compare"])
def test_command(race: Race, command: str, photos: int, tmp_path: Path) -> None:
    # Without the record beside it, no photo is left out as seen.
    bundle, data, video = shutil.copy(Built("edlm").path(), tmp_path), varied_data(photos), tmp_path / "video.mp4"
    if command == "camera":
        _write_video(video, photos)
    frames = (frame.pixels for frame in open_frames(str(video))) if video.exists() else ()
    ways: dict[str, tuple[list[object], Callable[[], object]]] = {
        "predict": ([data.parent], lambda: list(asd_runtime.load(bundle).predict_many(find_photos(data.parent)))),
        "camera": (["--source", video], lambda: list(asd_runtime.load(bundle).track(frames, channels="bgr"))),
        "verify": (["--data", data], lambda: asd_convert.verify(bundle, data)),
        "evaluate": (["--data", data], lambda: asd_convert.evaluate(bundle, data)),
        "compare": ([bundle, "--data", data], lambda: asd_convert.compare(bundle, bundle, data)),
    }
    arguments, call = ways[command]
    program = ASD_RUN if command in ("predict", "camera") else ASD_CONVERT
    race({"command line": lambda: output(*program, command, bundle, *arguments), "Python": call}, 1, warm_up=False)


def _write_video(path: Path, count: int) -> None:
    """Another person every 50 frames."""
    pictures = [stock_stages.decode(jpeg)[..., ::-1].copy() for jpeg in jpegs("640 x 480")]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, (640, 480))
    for index in range(count):
        writer.write(pictures[index // 50 % len(pictures)])
    writer.release()
