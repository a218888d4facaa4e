import dataclasses
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import asd_runtime
from asd_convert.pictures.synthetic import EXPRESSIONS, draw_face
from asd_runtime import AsdError, PhotoError
from tests.support import FORMATS, RECIPES, ROOT, run


def answer(result):
    return dataclasses.replace(result, timings_ms={}, file=None)


def test_every_kind_of_input_gives_one_result(model, photo):
    image = Image.open(photo)
    expected = model.predict(photo)
    assert (expected.status, expected.label, expected.file) == ("ok", "smiling", str(photo))
    assert list(expected.scores) == list(EXPRESSIONS)
    for source in (str(photo), photo.read_bytes(), image, np.asarray(image)):
        assert answer(model.predict(source)) == answer(expected)
    assert answer(model.predict(np.asarray(image)[..., ::-1], channels="bgr")) == answer(expected)
    assert answer(model.predict(photo, box=expected.face)) == answer(expected)
    with pytest.raises(dataclasses.FrozenInstanceError):
        expected.label = "neutral"


def test_only_one_face_gets_a_label(model, face):
    two = Image.new("RGB", (800, 320))
    for left in (0, 400):
        two.paste(face, (left, 0))
    for image, status in ((two, "multiple_faces"), (Image.new("RGB", (99, 99)), "no_face")):
        result = model.predict(image)
        assert (result.status, result.label, result.scores) == (status, None, None)


@pytest.mark.parametrize("box", [(9, 9, 3, 3), (900, 900, 999, 999), (1, 2, 3), (0, 0, float("nan"), 9)])
def test_a_bad_box_is_refused(model, face, box):
    with pytest.raises(PhotoError, match="left, top, right, bottom"):
        model.predict(face, box=box)


def test_a_batch_keeps_its_order_and_survives_bad_photos(model, photo):
    results = list(model.predict_many([photo, "missing.jpg", b"", photo] * 5))
    assert [result.status for result in results] == ["ok", "error", "error", "ok"] * 5
    assert results[1].file == "missing.jpg"
    assert len(list(itertools.islice(model.predict_many(itertools.repeat(photo)), 3))) == 3


def test_a_batch_may_reuse_its_buffer(model):
    def frames(buffer):
        for expression in EXPRESSIONS * 2:
            buffer[:] = draw_face(201, expression)
            yield buffer

    assert (
        tuple(result.label for result in model.predict_many(frames(np.zeros((320, 320, 3), np.uint8))))
        == EXPRESSIONS * 2
    )


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_three_classes_on_any_number_of_threads(bundles, recipe, file_format):
    faces = [draw_face(subject, expression) for subject in range(210, 214) for expression in EXPRESSIONS]
    with asd_runtime.load(bundles(recipe, file_format), 1) as model:
        serial = [answer(model.predict(face)) for face in faces]
    assert np.mean([result.label == name for result, name in zip(serial, EXPRESSIONS * 4, strict=True)]) > 0.8
    assert all(result.scores[result.label] == max(result.scores.values()) for result in serial)
    with asd_runtime.load(bundles(recipe, file_format), 2) as model, ThreadPoolExecutor(4) as threads:
        for results in (threads.map(model.predict, faces), model.predict_many(faces)):
            for found, expected in zip(results, serial, strict=True):
                assert (found.label, found.face) == (expected.label, expected.face)
                assert found.scores == pytest.approx(expected.scores, abs=1e-5)
        assert model.predict(faces[1], box=serial[1].face).label == serial[1].label


@pytest.mark.parametrize("recipe", ["edlm", "dual-stream"])
def test_tracking_follows_loses_and_finds_the_face(bundles, recipe, face, monkeypatch):
    from asd_runtime.faces import STAGES

    frames = [face.rotate(0, translate=(4 * step, 0)) for step in range(8)] + [Image.new("RGB", face.size), b"", face]
    with asd_runtime.load(bundles(recipe)) as model:
        stage, searches = STAGES[model.manifest.face.stage], []
        monkeypatch.setattr(stage, "find", lambda *arguments, find=stage.find: searches.append(1) or find(*arguments))
        results = list(model.track(frames, detect_every=5))
    assert [result.label or result.status for result in results] == ["smiling"] * 8 + ["no_face", "error", "smiling"]
    assert results[7].face.left - results[0].face.left == pytest.approx(28, abs=5)
    assert len(searches) == 4


def test_workers_hold_blas_to_one_thread_and_give_it_back(bundle, photo):
    script = f"""
import asd_runtime, threadpoolctl
from asd_runtime.pipeline import Pipeline
def threads():
    return threadpoolctl.ThreadpoolController().select(user_api="blas").info()[0]["num_threads"]
seen, decode = set(), Pipeline.decode
Pipeline.decode = lambda *arguments: seen.add(threads()) or decode(*arguments)
before, model = threads(), asd_runtime.load({str(bundle)!r}, 2)
list(model.predict_many([{str(photo)!r}] * 6))
print(before, *seen, threads())"""
    assert run("python", "-c", script, env={"OPENBLAS_NUM_THREADS": "2"}).stdout.split() == ["2", "1", "2"]


def test_a_closed_model_says_so(bundle, face):
    with asd_runtime.load(bundle) as model:
        pass
    with pytest.raises(AsdError, match="closed"):
        model.predict(face)


@pytest.mark.parametrize("file_format", FORMATS)
def test_an_idle_model_uses_no_cpu(bundles, file_format, photo):
    script = f"""
import asd_runtime, time
model = asd_runtime.load({str(bundles("edlm", file_format))!r}, 2)
list(model.predict_many([{str(photo)!r}] * 4)), model.predict({str(photo)!r})
time.sleep(0.3); start = time.process_time(); time.sleep(0.5); print(time.process_time() - start)"""
    assert float(run("python", "-c", script).stdout) < 0.02


@pytest.mark.parametrize("count", [600, pytest.param(100_000, marks=pytest.mark.long)])
@pytest.mark.parametrize("file_format", FORMATS)
def test_many_predictions_leak_nothing(bundles, file_format, count):
    grown_mib, grown_files = run(
        "python", ROOT / "tests/runtime/soak.py", bundles("edlm", file_format), count
    ).stdout.split()
    assert float(grown_mib) < 5
    assert int(grown_files) == 0


@pytest.mark.parametrize("name", ["ensemble", "gated"])  # ONNX and TFLite
def test_a_forked_child_predicts_closes_and_exits(name, photo):
    script = f"""
import asd_runtime, os, signal, sys, threading
asd_runtime.load  # imports the module below
asd_runtime.model.usable_cores = lambda: 2
model = asd_runtime.load({str(ROOT / "tests/formats/v1" / name)!r} + ".asd", 2)
expected = model.predict({str(photo)!r}).scores
inside = threading.Event()
def hold():
    with model._pools["one"].borrow():
        inside.set()
        threading.Event().wait()
for job in ("exit", "close", "predict", "predict while the parent does"):
    if "while" in job:
        threading.Thread(target=hold, daemon=True).start()
        inside.wait()
    if not os.fork():
        signal.alarm(30)
        if "predict" in job:
            assert model.predict({str(photo)!r}).scores == expected
            assert len(list(model.predict_many([{str(photo)!r}] * 3))) == 3
        if job != "exit":
            model.close()
        sys.exit()
    print(os.wait()[1], flush=True)"""
    assert run("python", "-c", script).stdout.split() == ["0"] * 4
