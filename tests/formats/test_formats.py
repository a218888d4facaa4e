"""Files of every released format version open whole."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import asd_convert
import asd_runtime
from asd_convert.data.seen import read_seen
from asd_convert.pictures.synthetic import EXPRESSIONS, draw_face, write_faces
from asd_convert.workflows.checkpoint import CHECKPOINT_VERSION
from asd_runtime.manifest import FORMAT_VERSION
from tests.support import unpacked

HERE = Path(__file__).parent
KEPT = [path.relative_to(HERE).as_posix() for path in sorted(HERE.glob("v*/*.asd"))]


def check_answers(bundle, kept):
    expected = json.loads(kept.with_name("answers.json").read_text())[kept.stem]
    with asd_runtime.load(bundle) as model:
        for expression, scores in zip(EXPRESSIONS, expected, strict=True):
            assert model.predict(draw_face(5, expression)).scores == pytest.approx(scores, abs=0.02)


def test_the_current_versions_have_kept_files():
    assert list(HERE.glob(f"v{FORMAT_VERSION}/*.asd"))
    assert list(HERE.glob(f"v{CHECKPOINT_VERSION}/*.ckpt"))


@pytest.mark.parametrize("name", KEPT)
def test_a_kept_bundle_gives_its_answers(name):
    check_answers(HERE / name, HERE / name)
    assert asd_convert.inspect(HERE / name)["about"]["gate"]["photos"] >= 300
    assert read_seen(HERE / name)[1]


@pytest.mark.parametrize("name", [name for name in KEPT if (HERE / name).with_suffix(".ckpt").exists()])
def test_a_kept_checkpoint_exports_to_the_same_answers(name, tmp_path):
    options = asd_convert.ExportOptions(precision="fp32", keep_training_vectors=True)
    asd_convert.export(
        (HERE / name).with_suffix(".ckpt"), write_faces(tmp_path, range(20)), tmp_path / "new.asd", options
    )
    check_answers(tmp_path / "new.asd", HERE / name)
    card = unpacked(tmp_path / "new.asd")[1]["MODEL_CARD.md"]
    assert (b"can tell whether that photo was trained on" in card) == (name in ("v1/svm.asd", "v1/ensemble.asd"))


@pytest.mark.parametrize("name", ["svm.asd", "svm.ckpt", "ensemble.asd", "ensemble.ckpt"])
def test_an_old_head_is_written_without_its_training_rows_unless_they_are_asked_for(name, tmp_path):
    vectors = "svm.support_vectors.npy" if name.startswith("svm") else "hkelm.centres.npy"
    asd_convert.export_head(HERE / "v1" / name, tmp_path / "default")
    asd_convert.export_head(HERE / "v1" / name, tmp_path / "kept", keep_training_vectors=True)
    rows = np.load(tmp_path / "kept" / vectors)
    assert (tmp_path / "kept" / vectors).read_bytes() == unpacked(HERE / "v1" / name)[1][f"head/{vectors}"]
    assert (tmp_path / "kept" / vectors).stat().st_mode & 0o077 == 0
    assert cdist(rows, np.load(tmp_path / "default" / vectors)).min() > 0.01 * np.median(pdist(rows))


def test_an_old_checkpoint_ships_no_training_row_and_the_gate_would_see_one(tmp_path, monkeypatch):
    data = write_faces(tmp_path, range(20))
    options = asd_convert.ExportOptions(precision="fp32")
    with monkeypatch.context() as patch:
        patch.setattr("asd_convert.workflows.drafting.without_training_rows", lambda head, _: copy.copy(head))
        with pytest.raises(asd_convert.GateError, match=r"the head stores .* --keep-training-vectors"):
            asd_convert.export(HERE / "v1/ensemble.ckpt", data, tmp_path / "new.asd", options)
    gate = asd_convert.export(HERE / "v1/ensemble.ckpt", data, tmp_path / "new.asd", options).gate
    assert gate.leak_auc < 0.7
    assert b"synthetic" in unpacked(tmp_path / "new.asd")[1]["MODEL_CARD.md"]
