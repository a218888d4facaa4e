"""`compact` as a single file on both web engines, beside MediaPipe Tasks, in one run of headless Chromium."""

from __future__ import annotations

import shutil
import statistics
import subprocess
import zipfile
from pathlib import Path
from typing import Any

import pytest

import asd_convert
from asd_convert.faces.landmarker import landmarker_task
from benchmarks import mediapipe_stage, photos
from benchmarks.backbones import MOBILENET_V3
from benchmarks.builds import FORMATS, Build
from benchmarks.chromium import install_example, launched, serving
from benchmarks.work import WORK, is_done

SITE = WORK / "browser"
FRAMES = 12
ROUNDS = 5
NEEDED_STEPS = (Build("compact").step, MOBILENET_V3.stock_step, mediapipe_stage.STEP)
# ImageClassifier takes a float model only with the metadata that MediaPipe's own writer adds.
ADD_METADATA = """
import pathlib, sys
from mediapipe.tasks.python.metadata.metadata_writers import image_classifier, metadata_writer

source, output = map(pathlib.Path, sys.argv[1:])
labels = metadata_writer.Labels().add([str(number) for number in range(1024)])
writer = image_classifier.MetadataWriter.create(bytearray(source.read_bytes()), [0.0], [1.0], labels)
output.write_bytes(writer.populate()[0])
"""


@pytest.fixture
def site(monkeypatch: pytest.MonkeyPatch) -> Path:
    """The example, whose policy keeps MediaPipe off the network too, with every contender's files."""
    if not all(map(is_done, NEEDED_STEPS)):
        pytest.skip(f"it needs the steps {', '.join(NEEDED_STEPS)}")
    if not (shutil.which("chromium") and shutil.which("npm")):
        pytest.skip("it needs chromium and npm")
    install_example(SITE, f"@mediapipe/tasks-vision@{mediapipe_stage.VERSION}")
    shutil.copy(Path(__file__).with_name("browser.js"), SITE)
    monkeypatch.setenv("ASD_EDGE_CACHE", str(WORK / Build("compact").step / "cache"))  # it holds the fit
    for file in (SITE / f"compact.{file_format}" for file_format in FORMATS):
        if not file.exists():
            asd_convert.build("compact", photos.folder_of("train"), file)
    with zipfile.ZipFile(landmarker_task()) as task:
        (SITE / "detector.tflite").write_bytes(task.read("face_detector.tflite"))
    if not (classifier := SITE / "classifier.tflite").exists():
        python = WORK / mediapipe_stage.STEP / "venv/bin/python"
        stock = WORK / MOBILENET_V3.stock_step / "float.tflite"
        subprocess.run([python, "-c", ADD_METADATA, stock, classifier], check=True)
    return SITE


def test_browser(benchmark: Any, site: Path) -> None:
    """Every engine computes on one thread. The peer's network has no head, which favours it."""
    names = [f"{number}.jpg" for number in range(FRAMES)]
    for name, frame in zip(names, photos.frames(photos.USUAL_SIZE, FRAMES), strict=True):
        (site / name).write_bytes(frame)
    with serving(site) as url, launched(str(shutil.which("chromium"))) as browser:
        page = browser.new_page()
        page.goto(url)
        script = "async (given) => (await import('./browser.js')).race(...given)"
        outcome = benchmark.pedantic(page.evaluate, (script, [names, ROUNDS]), rounds=1)
    assert outcome["frames"] >= FRAMES / 2, "a contender misses most faces"
    benchmark.extra_info["ms"] = {name: statistics.median(own) for name, own in outcome["times"].items()}
    benchmark.extra_info["inputs"] = outcome["frames"]
