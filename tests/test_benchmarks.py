"""The benchmarks' arithmetic, their choice of steps, and a report from partial results. Nothing here is timed."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from asd_runtime.about import GateReport
from benchmarks import report, work
from benchmarks.answers import Accuracy, Answer, Answers, calibration_error, judge
from benchmarks.builds import Build, Built, Cost
from benchmarks.photos import Labelled
from benchmarks.prepare import chosen_steps
from benchmarks.results import Results
from benchmarks.steps import all_steps


def test_overconfidence_and_underconfidence_do_not_cancel():
    probabilities = np.repeat([0.95, 0.55], 20)
    right = np.tile(np.arange(20) < 15, 2)
    assert calibration_error(probabilities, right) == pytest.approx(0.2)


def test_a_photo_without_a_label_is_wrong_and_a_shift_is_seen(tmp_path):
    photos = []
    for column in range(4):
        image = Image.new("L", (8, 8))
        image.paste(255, (column, 0, column + 1, 8))
        image.save(tmp_path / f"{column}.png")
        photos.append(Labelled(tmp_path / f"{column}.png", "left"))

    def classify(content):
        column = np.asarray(Image.open(io.BytesIO(content)).convert("L"))[0].argmax()
        return Answer("left", 1.0) if column < 3 else Answer()

    answers = judge(classify, photos)
    assert answers.accuracy.value == answers.labelled == 0.75
    assert answers.changed_by_shift == 0.25
    assert answers.changed_by_jpeg == answers.calibration_error == 0


def test_a_step_comes_after_what_it_needs():
    names = [step.name for step in chosen_steps(all_steps(), ["openvino/deit-*", "stock/crops"])]
    assert names == ["stock/crops", "stock/deit-tiny", "openvino/deit-tiny"]


def test_the_report_takes_the_latest_timing_and_names_what_was_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(work, "WORK", tmp_path)
    answers = Answers(Accuracy.of(90, 100), 1, 0, 0, 0.02)
    gate = GateReport([], 300, 20, None, 1, 0.98, {"cnn": 0.05})
    built = Built(Cost(100, 1, 9, 10**9, 1), gate, answers, 10**6, 10**8, 1, "blazeface")
    work.finish(Build("compact").step, built)
    runs = [tmp_path / "first.json", tmp_path / "second.json"]
    for path, ms in zip(runs, (4, 2), strict=True):
        run = {"name": "test_recipes[640 x 480]", "extra_info": {"ms": {"compact tflite": ms, "stock aff-svm": 14}}}
        path.write_text(json.dumps({"benchmarks": [run]}))
    report.write_page(Results(runs), tmp_path)
    figures, _, not_run = (tmp_path / "performance.md").read_text().partition("Not run for this page")
    assert "90.0% (82.6 to 94.5)" in figures
    assert "7.00x / -" in figures
    assert "| `edlm`" not in figures
    assert "`ours/edlm-tflite`" in not_run
    assert "`ours/compact-tflite`" not in not_run
    assert "compact" in (tmp_path / "performance.svg").read_text()
