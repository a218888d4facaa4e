"""Files of every released format version open whole."""

import json
from pathlib import Path

import pytest

import asd_convert
import asd_runtime
from asd_convert.data.seen import read_seen
from asd_convert.pictures.synthetic import EXPRESSIONS, draw_face, write_faces

HERE = Path(__file__).parent
KEPT = [path.relative_to(HERE).as_posix() for path in sorted(HERE.glob("v*/*.asd"))]


def check_answers(bundle, kept):
    expected = json.loads(kept.with_name("answers.json").read_text())[kept.stem]
    with asd_runtime.load(bundle) as model:
        for expression, scores in zip(EXPRESSIONS, expected, strict=True):
            assert model.predict(draw_face(5, expression)).scores == pytest.approx(scores, abs=0.02)


@pytest.mark.parametrize("name", KEPT)
def test_a_kept_bundle_gives_its_answers(name):
    check_answers(HERE / name, HERE / name)
    assert asd_convert.inspect(HERE / name)["about"]["gate"]["photos"] >= 300
    assert read_seen(HERE / name)[1]


@pytest.mark.parametrize("name", KEPT)
def test_a_kept_checkpoint_exports_to_the_same_answers(name, tmp_path):
    options = asd_convert.ExportOptions(precision="fp32")
    asd_convert.export(
        (HERE / name).with_suffix(".ckpt"), write_faces(tmp_path, range(20)), tmp_path / "new.asd", options
    )
    check_answers(tmp_path / "new.asd", HERE / name)
