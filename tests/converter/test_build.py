"""Fitting, exporting and the gate."""

import dataclasses
import json
import os
import re
import shutil
import signal
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import asd_convert
import asd_runtime
from asd_convert import CheckpointError, DataError, cli
from asd_convert.conversion.targets import TARGETS
from asd_convert.data.dataset import read_samples
from asd_convert.data.identity import identify, related
from asd_convert.data.seen import read_seen
from asd_convert.support.files import file_sha256, write_file
from asd_runtime.bundle import read_bundle
from tests.support import BIN, ROOT, SMALL, run, set_options, shared, unpacked


@pytest.fixture
def cold(tmp_path, monkeypatch):
    monkeypatch.setenv("ASD_EDGE_CACHE", str(tmp_path / "cache"))


def test_the_same_inputs_give_the_same_bytes_from_another_folder_and_a_cold_cache(bundles, drawn, tmp_path, request):
    expected = file_sha256(bundles("edlm"))
    request.getfixturevalue("cold")
    shutil.copytree(drawn.parent, tmp_path / "elsewhere")
    command = ["build", "edlm", "--data=elsewhere/labels.csv", "-omodel.asd", "--json", *set_options(SMALL["edlm"])]
    report = json.loads(run("asd-convert", *command, "--junit=gate.xml", "--summary=gate.md", cwd=tmp_path).stdout)
    assert file_sha256(tmp_path / "model.asd") == expected
    assert report["gate"]["photos"] >= 300
    assert (report["gate"]["subjects"], report["photos"]) == (4, {"fitted": 48, "calibration": 48, "gate": 12})
    assert ElementTree.parse(tmp_path / "gate.xml").find("testsuite").attrib["failures"] == "0"
    assert "Gate: passed" in (tmp_path / "gate.md").read_text()
    imports = run("python", "-X", "importtime", "-m", "asd_convert.cli", *command, cwd=tmp_path).stderr
    assert not re.search(r"\| +(torch|tensorflow|sklearn)$", imports, re.M)
    assert file_sha256(tmp_path / "model.asd") == expected


def test_the_gate_sees_no_subject_that_the_bundle_has_seen(bundle, drawn):
    samples = read_samples(drawn)
    seen, complete = read_seen(bundle)
    known = related(identify(samples), seen)
    subjects = np.array([sample.subject for sample in samples])
    assert complete
    assert len(set(subjects[~known])) == read_bundle(bundle).manifest.about.gate.subjects
    assert not set(subjects[known]) & set(subjects[~known])


def test_photos_without_a_face_are_listed_and_an_empty_class_is_an_error(drawn, tmp_path):
    shutil.copytree(drawn.parent, tmp_path / "data")
    Image.new("RGB", (99, 99)).save(tmp_path / "data/neutral/blank.png")
    (tmp_path / "data/neutral/empty.jpg").touch()
    settings = {"cnn": "timm:test_resnet", "size": 32, "augment_to": 0, "face": "mtcnn"}
    result = asd_convert.fit("plain-svm", tmp_path / "data", settings=settings, weights={"cnn": "random"})
    assert sorted(reason.split(" (")[0] for reason in result.skipped.values()) == [
        "no face was found",
        "the photo is empty",
    ]
    assert result.summary()["random_weights"]
    (tmp_path / "data/walls").mkdir()
    shutil.move(tmp_path / "data/neutral/blank.png", tmp_path / "data/walls")
    with pytest.raises(DataError, match="class 'walls' has no usable photo"):
        asd_convert.fit("plain-svm", tmp_path / "data", settings=settings, weights={"cnn": "random"})


def test_random_weights_are_flagged_wherever_the_bundle_is_described(drawn, photo, tmp_path, capsys):
    path = tmp_path / "model.asd"
    settings = set_options({"cnn": "timm:test_resnet", "size": 32, "augment_to": 0})
    command = ["build", "plain-svm", f"--data={drawn}", f"-o{path}", "--weights=cnn=random", "--precision=fp32"]
    for arguments in ([*command, *settings], ["inspect", str(path)]):
        assert cli.main(arguments) == 0
        printed = capsys.readouterr().out
        assert "RANDOM WEIGHTS" in printed
        assert re.search(r"Held-out accuracy: .*% to .*%\).*class +recall\s+neutral", printed, re.S)
    for command in (["bench", "--runs=1"], ["doctor"]):
        assert "RANDOM WEIGHTS" in run("asd-run", *command, path).stdout
    assert "RANDOM WEIGHTS" in run("asd-run", "predict", path, photo).stderr


@pytest.mark.long
def test_the_example_recipe_mixes_stages(drawn, face, tmp_path):
    shared("mediapipe")
    options = asd_convert.ExportOptions(precision="fp16")
    settings = {"augment_to": 120, "size": 96}
    asd_convert.build(ROOT / "examples/custom-recipe.toml", drawn, tmp_path / "model.asd", options, settings=settings)
    assert asd_runtime.load(tmp_path / "model.asd").predict(face).label == "smiling"


def test_the_landmark_stream_runs_alone(drawn, face, tmp_path):
    shared("mediapipe")
    asd_convert.build(
        "dual-stream",
        drawn,
        tmp_path / "model.asd",
        settings=SMALL["dual-stream"] | {"streams": "landmarks", "augment_to": 0},
    )
    result = asd_runtime.load(tmp_path / "model.asd").predict(face)
    assert (result.label, list(result.timings_ms)) == ("smiling", ["decode", "face", "head", "total"])


def test_an_interrupted_build_leaves_the_earlier_bundle_whole(drawn, tmp_path, cold):
    (tmp_path / "model.asd").write_bytes(b"earlier")
    command = [BIN / "asd-convert", "build", "edlm", "--data", drawn, "-o", tmp_path / "model.asd"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline()
        process.send_signal(signal.SIGTERM)
        assert process.stderr.read().endswith("asd-convert: interrupted\n")
    assert (tmp_path / "model.asd").read_bytes() == b"earlier"


def test_an_interrupted_write_leaves_the_earlier_file_and_nothing_else(tmp_path, monkeypatch):
    write_file(tmp_path / "file", b"earlier")
    monkeypatch.setattr(os, "fsync", lambda _: signal.default_int_handler(0, None))
    with pytest.raises(KeyboardInterrupt):
        write_file(tmp_path / "file", b"later")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"earlier"}


def test_mixed_up_files_are_named_and_no_input_is_overwritten(bundle, checkpoints, drawn, tmp_path):
    with pytest.raises(CheckpointError, match="not a checkpoint"):
        asd_convert.export(bundle, drawn, tmp_path / "model.asd")
    with pytest.raises(asd_runtime.BundleError, match="is a checkpoint"):
        asd_runtime.load(checkpoints("aff-svm"))
    assert "also an input" in run("asd-convert", "build", "edlm", "--data", drawn, "-o", drawn, code=1).stderr
    assert "also an input" in run("asd-convert", "evaluate", bundle, "--data", drawn, "--report", bundle, code=1).stderr


def test_a_bundle_too_large_for_the_target_is_refused(bundle):
    opened = read_bundle(bundle)
    large = dataclasses.replace(opened, backbone_graphs={"vit": bytes(150 * 2**20)})
    for name, own, fits in (("pi-zero2", opened, True), ("pi-zero2", large, False), ("pi4", large, True)):
        assert all(check.passed for check in TARGETS[name].checks(own)) == fits


def test_inspect_verify_and_head(bundle, drawn, tmp_path):
    facts = json.loads(run("asd-convert", "inspect", bundle, "--json").stdout)
    assert [facts["graphs"][name]["scheme"] for name in ("pnet", "cnn", "vit")] == [
        "float",
        "int8 static",
        "int8 dynamic",
    ]
    members = unpacked(bundle)[1]
    assert b"Permission is hereby granted" in members["NOTICES.txt"]
    assert "Verification: passed" in run("asd-convert", "verify", bundle, "--data", drawn).stdout
    run("asd-convert", "head", bundle, "-o", tmp_path / "head")
    for name, array in read_bundle(bundle).head.items():
        assert np.array_equal(np.load(tmp_path / f"head/{name}.npy"), array)
    assert json.loads((tmp_path / "head/head.json").read_text())["options"]["kernel"] == "poly"
