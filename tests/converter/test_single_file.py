"""The whole pipeline as one file, run by the bare engines."""

import dataclasses
import functools
import json
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from ai_edge_litert.tools import flatbuffer_utils
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from PIL import Image, ImageOps

import asd_convert
from asd_convert import ExportOptions, GateError, UsageError, cli
from asd_convert.data.dataset import read_samples
from asd_convert.faces import face_graphs
from asd_convert.pictures.synthetic import draw_face
from asd_convert.single_file.bare_engine import open_file
from asd_convert.single_file.contents import read_single_file
from asd_convert.single_file.interface import STATUSES, Interface
from asd_convert.single_file.stages import pipeline
from asd_convert.single_file.stages.frame import Frame
from asd_convert.single_file.stages.landmarker import LandmarkerSearch
from asd_convert.single_file.tracing.program import placeholder
from asd_convert.single_file.tracing.writing import write_traced
from asd_convert.workflows import drafting, file_releasing
from asd_convert.workflows.packing import with_probes
from asd_runtime import BundleError, Model
from asd_runtime.bundle import read_bundle
from asd_runtime.faces import FaceSettings, open_stage
from asd_runtime.photo import Photo
from tests.support import FORMATS, ROOT, run, shared, tool

TINY = {"cnn": "mobilenetv2@blocks.1", "size": 32, "augment_to": 0, "fine_tune": 0}
SIZE = (320, 240)
OPTIONS = ExportOptions(precision="fp32", frame=SIZE, min_agreement=0.9)
# What the package imports for vision tasks. Its other requirements, such as jax, would only cost time.
MEDIAPIPE = ["mediapipe==0.10.21", "--no-deps"]
MEDIAPIPE_NEEDS = ["numpy<2", "protobuf<5", "absl-py", "attrs", "flatbuffers", "matplotlib", "opencv-python-headless"]
CLASSIFY = """
import json, sys, mediapipe
with mediapipe.tasks.vision.ImageClassifier.create_from_model_path(sys.argv[1]) as classifier:
    result = classifier.classify(mediapipe.Image.create_from_file(sys.argv[2]))
print(json.dumps({own.category_name: own.score for own in result.classifications[0].categories}))
"""


@pytest.fixture(scope="module")
def tiny(once, drawn):
    return once("single.ckpt", lambda path: asd_convert.fit("compact", drawn, path, settings=TINY))


@pytest.fixture(scope="module")
def files(once, tiny, drawn):
    def file(name, options=OPTIONS):
        return once(name, lambda path: asd_convert.export(tiny, drawn, path, options))

    return file


@pytest.fixture(scope="module", params=FORMATS)
def file(request, files):
    return files(f"single.{request.param}")


@pytest.fixture(scope="module")
def bundle(tiny, drawn):
    """The same model for the runtime, without the cost of its gate."""
    options = ExportOptions("tflite", "fp32")
    draft = drafting.draft_bundle(asd_convert.load_checkpoint(tiny), read_samples(drawn), options, offline=False)
    return with_probes(draft.bundle, draft.reference.sources)


@functools.cache
def runner(path):
    return open_file(path.read_bytes(), path.suffix[1:])


def frame(*placed, size=SIZE):
    canvas = Image.new("RGB", size, (120, 130, 140))
    for picture, corner in placed:
        canvas.paste(picture, corner)
    return np.asarray(canvas)


def drawn_face(side, expression="smiling"):
    return draw_face(201, expression, (side, side))


def london(side):
    with Image.open(min(shared("london").rglob("*.jpg"))) as photo:
        return photo.resize((side, side))


def test_the_interface_and_only_built_in_operators(file):
    outputs = runner(file)(frame((drawn_face(240), (40, 0))))
    described = {name: (values.dtype.name, values.shape) for name, values in outputs.items()}
    assert described == {
        "status": ("int32", (1,)),
        "label": ("int32", (1,)),
        "scores": ("float32", (1, 3)),
        "face": ("float32", (1, 4)),
    }
    if file.suffix == ".onnx":
        model = onnx.load(file)
        onnx.checker.check_model(model, full_check=True)
        assert [opset.domain for opset in model.opset_import] == [""]
    else:
        assert not any(code.customCode for code in flatbuffer_utils.read_model(str(file)).operatorCodes)


def test_status_label_and_box_are_the_runtimes(file, bundle):
    frames = {
        "ok": [
            frame((drawn_face(240, "neutral"), (40, 0))),
            frame((drawn_face(200).rotate(15), (100, 20))),
            frame((drawn_face(90), (200, 120))),  # for a finer scan
            frame((drawn_face(220), (0, 0)), (drawn_face(100), (220, 100))),  # too small to be a rival
        ],
        "multiple_faces": [
            frame((drawn_face(160), (0, 40)), (drawn_face(160), (160, 40))),
            frame((drawn_face(80), (10, 10)), (drawn_face(80), (200, 140))),
        ],
        "no_face": [frame(), frame((london(240).rotate(180), (40, 0))), frame((london(240).rotate(90), (40, 0)))],
    }
    with Model(bundle) as model:
        for status, pictures in frames.items():
            for picture in pictures:
                expected = model.predict(picture)
                found = runner(file)(picture)
                assert STATUSES[found["status"][0]] == expected.status == status
                assert found["label"][0] == (bundle.manifest.classes.index(expected.label) if expected.label else -1)
                np.testing.assert_allclose(found["face"][0], expected.face or 0, atol=3)


def test_no_frame_gives_nan_or_an_index_out_of_range(file):
    random = np.random.default_rng(0)
    shape = (SIZE[1], SIZE[0], 3)
    frames = [np.full(shape, value, np.uint8) for value in (0, 255)]
    frames += [random.integers(0, 256, shape, np.uint8), 255 * random.integers(0, 2, shape, np.uint8)]
    for side in (100, 240, 600):
        corners = random.integers(-side // 2, np.array(SIZE) - side // 2, (8, 2)).tolist()
        frames += [frame((drawn_face(side), tuple(corner))) for corner in corners]
    outputs = [runner(file)(picture) for picture in frames]
    for found in outputs:
        assert np.isfinite(found["scores"]).all()
        assert (found["face"] >= 0).all() and (found["face"] <= SIZE * 2).all()
        assert found["label"][0] in (range(3) if found["status"][0] == 0 else [-1])
    assert [found["status"][0] for found in outputs[:2]] == [1, 1]
    assert any(found["status"][0] == 0 and (found["face"] == 0).any() for found in outputs)


def test_a_low_score_is_unsure_at_any_frame_size(bundle):
    picture = frame((drawn_face(120), (0, 50)), size=(125, 203))
    with Model(bundle) as model:
        score = max(model.predict(picture).scores.values())
    for least, status in ((score / 2, "ok"), (1.0, "unsure")):
        found = open_file(pipeline.pipeline_graph(bundle, Interface("frame", 125, 203, 0.3, least)), "tflite")(picture)
        assert STATUSES[found["status"][0]] == status
        assert (found["label"][0] == -1) == (status == "unsure")
        assert found["scores"].max() == pytest.approx(score, abs=0.05)


def test_without_a_face_stage_the_frame_is_the_photo():
    bundle = read_bundle(ROOT / "tests/formats/v1/svm.asd")
    bundle = dataclasses.replace(bundle, manifest=dataclasses.replace(bundle.manifest, face=FaceSettings("none")))
    run_file = open_file(pipeline.pipeline_graph(bundle, Interface("frame", 128, 96, None, 0)), "tflite")
    picture = np.asarray(draw_face(5, "smiling", (128, 96)))
    found = run_file(picture)
    assert found["status"][0] == 0
    assert found["face"].tolist() == [[0, 0, 128, 96]]


@pytest.mark.parametrize("file_format", FORMATS)
def test_the_landmarker_gives_the_runtimes_features(file_format):
    shared("mediapipe")
    graphs = face_graphs("landmarker", file_format)
    image = placeholder((1, 480, 640, 3), "uint8")
    finding = LandmarkerSearch(Frame(image[0]), 0.1, graphs).find(rival=0.7)
    outputs = {"rivals": finding.rivals, "box": finding.box, **finding.features}
    run_file = open_file(write_traced({"image": image}, outputs, file_format), file_format)
    stage = open_stage(FaceSettings("landmarker"), graphs, file_format)
    for placed in ([(london(480).rotate(12), (90, 0))], [(london(180), (400, 250))]):
        picture = frame(*placed, size=(640, 480))
        (expected,) = stage.find(Photo(picture))
        found = run_file(picture)
        assert found["rivals"] == 1
        np.testing.assert_allclose(found["box"], expected.box, atol=1)
        for name, values in expected.features.items():
            assert np.percentile(np.abs(found[name] - values), 95) < 0.02
    two = [(london(320), (0, 80)), (london(320), (320, 80))]
    for placed, count in (([], 0), (two, 2), ([(london(480).rotate(180), (80, 0))], 0)):
        assert run_file(frame(*placed, size=(640, 480)))["rivals"] == count


@pytest.fixture(scope="module")
def face_file(files):
    return files("single-face.tflite", dataclasses.replace(OPTIONS, frame=None, input="face"))


def test_a_file_for_faces_returns_only_scores(face_file, bundle):
    photo = Photo(drawn_face(240))
    (face,) = open_stage(bundle.manifest.face, bundle.face_graphs, "tflite").find(photo)
    found = runner(face_file)(bundle.manifest.crop.cut(photo, face.box, face.pose))
    assert list(found) == ["scores"]
    with Model(bundle) as model:
        np.testing.assert_allclose(found["scores"][0], list(model.predict(drawn_face(240)).scores.values()), atol=1e-3)


def test_mediapipe_returns_our_class_names(face_file, once, tmp_path):
    def install(folder):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
        for packages in (MEDIAPIPE_NEEDS, MEDIAPIPE):
            subprocess.run([*uv, "pip", "install", "--python", folder, *packages], check=True)

    crop = drawn_face(200).crop((45, 45, 155, 155)).resize((32, 32))
    crop.save(tmp_path / "crop.png")
    command = [once("mediapipe", install) / "bin/python", "-c", CLASSIFY, face_file, tmp_path / "crop.png"]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    classes = asd_convert.inspect(face_file)["classes"]
    expected = dict(zip(classes, runner(face_file)(np.asarray(crop))["scores"][0].tolist(), strict=True))
    assert found == pytest.approx(expected, abs=1e-3)


def test_its_texts_travel_inside(file, drawn):
    if file.suffix == ".onnx":
        texts = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    else:
        with zipfile.ZipFile(file) as archive:
            texts = {name: archive.read(name).decode() for name in archive.namelist()}
    classes = asd_convert.inspect(file)["classes"]
    assert texts["labels.txt"].splitlines() == classes
    assert "no diagnosis" in texts["MODEL_CARD.md"] and "Gate: passed" in texts["MODEL_CARD.md"]
    assert "Apache License" in texts["NOTICES.txt"]
    line = re.search(rb'\{"asd_interface".*', file.read_bytes())[0]
    assert json.loads(line)["asd_interface"]["classes"] == classes
    assert str(drawn.parent).encode() not in file.read_bytes()


def test_the_graph_is_reproducible(file, tiny, drawn):
    options = dataclasses.replace(OPTIONS, format=file.suffix[1:])
    samples = read_samples(drawn)
    draft = drafting.draft_bundle(asd_convert.load_checkpoint(tiny), samples, options, offline=False)
    assert file.read_bytes().startswith(pipeline.pipeline_graph(draft.bundle, read_single_file(file).interface))


def test_the_gate_runs_the_file_itself(tiny, drawn, tmp_path, monkeypatch):
    def with_swapped_classes(bundle, interface, **options):
        head = {name: values[::-1] for name, values in bundle.head.items()}
        return pipeline.pipeline_graph(dataclasses.replace(bundle, head=head), interface, **options)

    monkeypatch.setattr(file_releasing, "pipeline_graph", with_swapped_classes)
    with pytest.raises(GateError, match="status and label agree"):
        asd_convert.export(tiny, drawn, tmp_path / "wrong.tflite", dataclasses.replace(OPTIONS, frame=(160, 120)))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("recipe", "output", "options", "remedy"),
    [
        ("aff-svm", "m.tflite", {}, "--set face=blazeface"),
        ("dual-stream-lite", "m.onnx", {"input": "face"}, "reads landmarks"),
        ("compact", "m.asd", {"frame": SIZE}, "end the output's name in .tflite"),
        ("compact", "m.onnx", {"format": "tflite"}, "contradicts"),
        ("compact", "m.onnx", {"target": "pi-32bit"}, "no engine for onnx"),
        ("compact", "m.tflite", {"frame": (4096, 4096)}, "out of range"),
        ("compact", "m.tflite", {"smallest_face": 0.9}, "from 0.02 to 0.3"),
        ("compact", "m.tflite", {"input": "face", "min_confidence": 0.9}, "drop --min-confidence"),
    ],
)
def test_what_cannot_work_is_refused_before_fitting(recipe, output, options, remedy, tmp_path):
    with pytest.raises(UsageError, match=re.escape(remedy)):
        asd_convert.build(recipe, tmp_path / "photos that are never read", tmp_path / output, ExportOptions(**options))


def test_the_commands_take_a_file(file, tiny, drawn, tmp_path, capsys):
    path = tmp_path / file.name
    options = ["--frame=320x240", "--precision=fp32", "--min-agreement=0.9"]
    assert cli.main(["export", str(tiny), f"--data={drawn}", f"--output={path}", *options]) == 0
    assert path.read_bytes() == file.read_bytes()
    assert cli.main(["inspect", str(path)]) == 0
    assert cli.main(["verify", str(path), f"--data={drawn}", "--photos=20"]) == 0
    printed = capsys.readouterr().out
    assert "uint8 [1, 240, 320, 3]" in printed and "Verification: passed" in printed


def test_a_signature_is_detached_and_damage_is_refused(file, tmp_path):
    path = shutil.copy(file, tmp_path)
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    public = key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "public.pem").write_bytes(public)
    asd_convert.sign(path, pem)
    assert asd_convert.inspect(path)["signed"]
    check = [tool("openssl"), "pkeyutl", "-verify", "-pubin", "-inkey", "public.pem", "-rawin"]
    check += ["-in", path, "-sigfile", f"{path}.sig"]
    assert subprocess.run(check, cwd=tmp_path).returncode == 0

    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    for damaged in (content, file.read_bytes()[:-100]):
        (tmp_path / file.name).write_bytes(damaged)
        assert subprocess.run(check, cwd=tmp_path).returncode != 0
        for command in (asd_convert.inspect, asd_convert.verify, functools.partial(asd_convert.sign, key=pem)):
            with pytest.raises(BundleError, match="checksum"):
                command(path)


def test_the_documented_script_runs(file, tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/single-file.md").read_text(), re.S)
    (snippet,) = [own for own in snippets if f"model{file.suffix}" in own]
    shutil.copy(file, tmp_path / f"model{file.suffix}")
    ImageOps.pad(drawn_face(300), SIZE).save(tmp_path / "photo.jpg", quality=95)
    assert "smiling" in run("python", "-c", snippet.replace("(640, 480)", str(SIZE)), cwd=tmp_path).stdout


@pytest.mark.long
def test_an_emulated_pi_gives_the_same_labels(file, drawn):
    tool("qemu-aarch64-static")
    result = asd_convert.verify(file, drawn, target="pi4", photos=10)
    assert result.passed and "emulated" in result.ran_on
