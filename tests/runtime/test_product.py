"""`unsure`, which model answered, drawing, and reloading."""

import hashlib
import json
import os
import signal
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from PIL import Image

import asd_convert
import asd_runtime
from asd_runtime import AsdError, Box, Result, Stream
from asd_runtime.camera import open_frames
from asd_runtime.drawing import drawn
from asd_runtime.machine import read_fields
from tests.runtime.test_video import write_video
from tests.support import BIN, ROOT, json_lines, repacked, run, unpacked

WITH_FACE_STAGE = ROOT / "tests/formats/v1/svm.asd"
WHOLE_PHOTO = ROOT / "tests/formats/v1/gated.asd"


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def pair(face):
    image = Image.new("RGB", (801, 321))
    for left in (0, 400):
        image.paste(face, (left, 0))
    return image


def test_a_score_below_the_minimum_is_unsure(face, photo):
    sure = asd_runtime.load(WHOLE_PHOTO).predict(face)
    level = sure.scores[sure.label]
    assert asd_runtime.load(WHOLE_PHOTO, min_confidence=level).predict(face).label == sure.label
    model = asd_runtime.load(WHOLE_PHOTO, min_confidence=(level + 1) / 2)
    results = [model.predict(face), *model.predict_faces(face), *model.predict_many([face]), *model.track([face] * 2)]
    for result in results:
        assert (result.status, result.label, result.face) == ("unsure", None, sure.face)
        assert result.scores == pytest.approx(sure.scores)
    assert ": unsure (" in run("asd-run", "predict", WHOLE_PHOTO, photo, "--min-confidence=1").stdout
    for wrong in (90, -1, float("nan")):
        with pytest.raises(AsdError, match="from 0 to 1"):
            asd_runtime.load(WHOLE_PHOTO, min_confidence=wrong)


def test_inspect_and_every_line_name_the_model(photo, tmp_path):
    fields, members = unpacked(WHOLE_PHOTO)
    bundle = repacked(tmp_path / "model.asd", fields | {"model_version": "2027.1"}, members)
    facts = json.loads(run("asd-run", "inspect", bundle, "--json").stdout)
    assert (facts["model_version"], facts["sha256"], facts["signed"]) == ("2027.1", sha256(bundle), False)
    assert sha256(bundle) in run("asd-run", "inspect", bundle).stdout
    for line in json_lines(run("asd-run", "predict", bundle, photo, "missing.jpg", "--json", code=1)):
        assert (line["model_version"], line["bundle_sha256"]) == ("2027.1", sha256(bundle))


def is_outlined(pixels, box):
    left, _, _, bottom = map(round, box)
    edge = pixels[bottom - 20, left - 1 : left + 3].astype(int)
    return (edge[:, 1] - edge[:, [0, 2]].max(1)).max() > 40


def test_predict_draws_every_face_and_loses_no_file(pair, tmp_path):
    photos = [tmp_path / "a/pair.png", tmp_path / "b/pair.png"]
    for path, image in zip(photos, (pair, Image.new("RGB", (64, 64))), strict=True):
        path.parent.mkdir()
        image.save(path)
    command = ["asd-run", "predict", WITH_FACE_STAGE]
    lines = json_lines(run(*command, *photos, "--all-faces", "--json", "--draw", tmp_path / "out"))
    assert [line["status"] for line in lines] == ["ok", "ok", "no_face"]
    assert sorted(os.listdir(tmp_path / "out")) == ["pair-2.drawn.jpg", "pair.drawn.jpg"]
    for line in lines[:2]:
        assert is_outlined(np.asarray(Image.open(tmp_path / "out/pair.drawn.jpg")), line["face"])
        assert not is_outlined(np.asarray(pair), line["face"])
    assert "would be lost" in run(*command, photos[0], "--draw", photos[0], code=1).stderr


def test_any_label_can_be_drawn(face):
    result = Result("ok", None, "笑顔\n", {"笑顔\n": 1.0}, Box(0, 0, 400, 320))
    assert drawn(face, [result]) != face


def test_camera_draws_a_video_and_gives_ids_and_times(pair, tmp_path):
    video = write_video(tmp_path / "pair.mp4", [np.asarray(pair)[:320, :800]] * 3 + [np.zeros((320, 800, 3), np.uint8)])
    command = ["asd-run", "camera", WITH_FACE_STAGE, "--source", video, "--all-faces", "--draw"]
    lines = json_lines(run(*command, tmp_path / "out.mp4"))
    expected = [(time, face_id) for time in (0, 0.04, 0.08) for face_id in (1, 2)] + [(0.12, None)]
    assert [(line["time"], line.get("face_id")) for line in lines] == expected
    frames = list(open_frames(str(tmp_path / "out.mp4")))
    assert [frame.time for frame in frames] == [0, 0.04, 0.08, 0.12]
    assert all(is_outlined(frames[0].pixels, line["face"]) for line in lines[:2])
    assert "would be lost" in run(*command, video, code=1).stderr


def test_a_stream_keeps_its_ids_but_not_its_answers_when_the_model_changes(pair):
    old = asd_runtime.load(WITH_FACE_STAGE)
    new = asd_runtime.load(WITH_FACE_STAGE)
    new.sha256 = "another"
    with new._pools["one"].borrow() as pipeline:
        pipeline.manifest = replace(pipeline.manifest, classes=["a", "b"])
    stream = Stream(all_faces=True)
    assert [result.face_id for result in old.predict_frame(pair, stream)] == [1, 2]
    after = new.predict_frame(pair, stream)
    assert [(result.face_id, *result.scores) for result in after] == [(1, "a", "b"), (2, "a", "b")]


@pytest.mark.parametrize("name", ["gated", "ensemble"])  # TFLite and ONNX
def test_a_hundred_reloads_during_a_stream(name, tmp_path):
    key = Ed25519PrivateKey.generate()
    (tmp_path / "key.pub").write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    fields, members = unpacked(WHOLE_PHOTO.with_stem(name))

    def release(version, signed=True, **changes):
        path = repacked(tmp_path / f"{version}.asd", fields | {"model_version": version} | changes, members)
        if signed:
            asd_convert.sign(path, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return path.read_bytes()

    good = {version: release(version) for version in ("one", "two")}
    wrong = release("wrong", tolerances=dict.fromkeys(fields["tolerances"], -1.0))
    refused = {"not signed": release("unsigned", signed=False), "damaged": good["one"][:9999], "fails its probe": wrong}
    updates = [*good.items(), *refused.items()]
    bundle = tmp_path / "model.asd"
    bundle.write_bytes(good["two"])
    video = write_video(tmp_path / "video.mp4", [np.zeros((32, 32, 3), np.uint8)] * 3000)
    command = [
        BIN / "asd-run",
        "camera",
        bundle,
        "--source",
        video,
        "--realtime",
        "--trusted-key",
        tmp_path / "key.pub",
    ]
    memory = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = [json.loads(process.stdout.readline())]
            for update, content in updates * 20:
                bundle.write_bytes(content)
                process.send_signal(signal.SIGHUP)
                report = process.stderr.readline()
                assert update in report
                assert ("reloaded" if update in good else "kept two") in report
                lines.append(json.loads(process.stdout.readline()))
                while update in good and lines[-1]["model_version"] != update:
                    lines.append(json.loads(process.stdout.readline()))
                memory.append(int(read_fields(f"/proc/{process.pid}/status")["VmRSS"].split()[0]) / 1024)
        finally:
            process.terminate()
        lines += map(json.loads, process.stdout)
    assert process.returncode == 0
    hashes = {(version, hashlib.sha256(content).hexdigest()) for version, content in good.items()}
    assert {(line["model_version"], line["bundle_sha256"]) for line in lines} == hashes
    assert {(line["status"], line["face_id"]) for line in lines} == {("ok", 1)}
    assert max(memory[80:]) - max(memory[20:40]) < 2
