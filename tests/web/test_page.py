"""The web example in headless Chromium, at the size of a phone."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image

import asd_runtime
from asd_convert.pictures.synthetic import draw_face
from asd_convert.single_file.contents import SingleFile, with_texts
from asd_convert.single_file.interface import Interface
from asd_convert.single_file.stages.pipeline import pipeline_graph
from asd_runtime.bundle import read_bundle
from asd_runtime.console import RANDOM_WEIGHTS
from benchmarks.chromium import serving
from tests.support import FORMATS, ROOT
from tests.web.app import ENGINES, encoded

FRAMES = Interface("frame", 640, 480, smallest_face=0.1, min_confidence=0.0)
MARKUP = '<img src=x onerror="alert(1)"> \\ sourire é 笑 }'
PACKAGES = {
    '"@litertjs/core"': '"./node_modules/@litertjs/core/dist/index.js"',
    '"onnxruntime-web/wasm"': '"./node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs"',
}
KEEP_CAMERA_TRACKS = """
const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
window.tracks = [];
navigator.mediaDevices.getUserMedia = async (wanted) => {
  const stream = await open(wanted);
  tracks.push(...stream.getTracks());
  return stream;
};
"""


@pytest.fixture(scope="module")
def compact(bundles):
    """The content of a single file. The gate has its own tests, and is left out."""

    @functools.cache
    def bare(file_format, interface):
        bundle = read_bundle(bundles("compact", file_format))
        return SingleFile(pipeline_graph(bundle, interface), bundle.manifest, interface, {})

    def content(file_format="tflite", interface=FRAMES, smiling="smiling", card=""):
        file = bare(file_format, interface)
        classes = [smiling if name == "smiling" else name for name in file.manifest.classes]
        return with_texts(replace(file, manifest=replace(file.manifest, classes=classes)), card, "")

    return content


@pytest.fixture(scope="module")
def runtime(bundles):
    with asd_runtime.load(bundles("compact")) as model:
        yield model


def assert_shows(app, runtime, image):
    """The runtime's label and box, with a score and a time."""
    result = runtime.predict(image)
    assert app.text("label") == result.label
    assert re.fullmatch(r"\d+%", app.text("score"))
    assert re.fullmatch(r"\d+ ms", app.text("time"))
    np.testing.assert_allclose(app.box(), np.divide(result.face, image.size * 2), atol=0.04)


def scene(size, corner, expression="smiling"):
    image = Image.new("RGB", size, "gray")
    side = min(size) * 2 // 3
    image.paste(draw_face(200, expression).resize((side, side)), corner)
    return image


@pytest.mark.parametrize("file_format", FORMATS)
def test_the_camera(app, compact, face, file_format):
    app.page.context.grant_permissions(["camera"])
    app.page.add_init_script(KEEP_CAMERA_TRACKS)
    app.open({f"model.{file_format}": compact(file_format)})
    assert app.text("model") == f"model.{file_format} on {ENGINES[file_format]}"
    assert "no diagnosis" in app.page.locator("footer").inner_text()

    app.press("Start camera")
    for label in ("smiling", "neutral", "No face"):
        app.wait_for("label", label)
    assert re.fullmatch(r"\d+ ms", app.text("time"))
    assert app.fits_the_screen()

    app.press("Stop camera")
    assert app.text("label") == ""
    app.press("Start camera")
    app.wait_for("label", "neutral")
    assert app.choose(encoded(face)) == "smiling"
    assert app.page.evaluate("tracks.map((track) => track.readyState)") == ["ended", "ended"]

    app.press("Start camera")
    app.wait_for("label", "neutral")
    app.page.evaluate("tracks.at(-1).dispatchEvent(new Event('ended'))")
    assert "camera has stopped" in app.text("problem")


@pytest.mark.parametrize("file_format", FORMATS)
def test_chosen_photos(app, compact, runtime, file_format):
    app.open({f"model.{file_format}": compact(file_format)})
    for image in (scene((900, 300), (650, 20)), scene((150, 260), (40, 150), "neutral")):
        app.choose(encoded(image))
        assert_shows(app, runtime, image)

    pair = Image.new("RGB", (640, 320))
    for left in (0, 320):
        pair.paste(draw_face(200, "smiling"), (left, 0))
    assert app.choose(encoded(pair)) == "Several faces"
    assert app.box() is None
    assert app.choose(encoded(Image.new("L", (1, 2000), "white"), "PNG")) == "No face"


def test_photos_as_phones_and_editors_write_them(app, compact, runtime):
    app.open({"model.tflite": compact()})
    upright = scene((3000, 4000), (900, 100))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    app.choose(encoded(upright.transpose(Image.Transpose.ROTATE_90), exif=exif))
    assert_shows(app, runtime, upright)
    assert app.fits_the_screen()
    app.page.set_viewport_size({"width": 640, "height": 360})
    assert app.fits_the_screen()

    small = scene((300, 300), (50, 50))
    assert app.choose(encoded(small, "WEBP")) == "smiling"
    small.putalpha(0)
    assert app.choose(encoded(small, "PNG")) == "No face"  # nothing of the photo before shows through


def test_the_frame_size_and_the_doubt_come_from_the_file(app, compact, face):
    doubtful = replace(FRAMES, width=240, height=320, min_confidence=2.0)  # above every score
    app.open({"model.tflite": compact(interface=doubtful, card=RANDOM_WEIGHTS)})
    assert app.choose(encoded(face)) == "Not sure"
    assert app.box() is not None
    assert app.text("warning") == RANDOM_WEIGHTS


def test_names_stay_text_and_problems_leave_the_page_working(app, compact, face):
    app.open({"<b>#1 100%.bin": compact(smiling=MARKUP)}, "?model=%3Cb%3E%231%20100%25.bin")
    assert app.text("model") == "<b>#1 100%.bin on LiteRT.js"

    app.press("Start camera")
    app.page.wait_for_selector("#problem:not(:empty)")
    assert "camera was refused" in app.text("problem")
    assert app.text("camera") == "Start camera"

    app.choose(b"no picture", "<b>notes.jpg")
    assert "cannot read <b>notes.jpg" in app.text("problem")

    assert app.choose(encoded(face)) == MARKUP
    assert app.text("problem") == ""
    assert app.page.locator("img, b").count() == 0
    assert app.fits_the_screen()


def test_a_model_that_is_missing_or_unfit_is_explained(app, compact, runtime):
    def problem(name, content):
        app.open({name: content}, f"?model={name}")
        assert app.page.get_by_role("button", name="Choose photo").is_disabled()
        return app.text("problem")

    app.open({})
    assert "no model.tflite or model.onnx" in app.text("problem")
    flipped = bytearray(compact())
    flipped[len(flipped) // 2] ^= 1
    for name, content in {"empty": b"", "cut": compact()[:-100], "flipped": flipped}.items():
        assert f"{name} cannot be used. It is damaged" in problem(name, content)
    faces = Interface("face", *runtime.manifest.crop.pixels, smallest_face=None, min_confidence=0.0)
    assert "without --input face" in problem("faces", compact(interface=faces))
    (app.folder / "node_modules").unlink()
    assert "Run npm install" in problem("whole", compact())


def test_the_policy_blocks_other_origins(app, tmp_path):
    app.open({})
    with serving(tmp_path) as other:
        outcome = app.page.evaluate("url => fetch(url, {mode: 'no-cors'}).then(() => 'sent', () => 'refused')", other)
    assert outcome == "refused"
    app.page.wait_for_timeout(100)  # the event follows in a task of its own
    assert app.blocked() == [other]


@pytest.mark.parametrize("file_format", FORMATS)
def test_the_lines_in_the_docs(app, compact, face, file_format):
    *engines, common = re.findall(r"```js\n(.*?)```", (ROOT / "docs/mobile.md").read_text(), re.S)
    script = engines[FORMATS.index(file_format)] + common
    for package, path in PACKAGES.items():  # as a bundler would
        script = script.replace(package, path)
    app.open({"lines.js": script.encode(), "photo.jpg": encoded(face)})
    (app.folder / f"model.{file_format}").write_bytes(compact(file_format))
    label = app.page.evaluate("""async () => {
        const { labelOf } = await import("./lines.js");
        return labelOf(await createImageBitmap(await (await fetch("photo.jpg")).blob()));
    }""")
    assert label == "smiling"


def test_how_a_picture_fills_the_frame(app):
    app.open({})
    script = """async (fit) => {
        const { Frame } = await import("./frame.js");
        return new Frame(100, 100, fit).boxIn(new OffscreenCanvas(400, 200), [0, 0, 100, 100]);
    }"""
    assert app.page.evaluate(script, "letterbox") == [0, -100, 400, 300]
    assert app.page.evaluate(script, "stretch") == [0, 0, 400, 200]
    assert app.page.evaluate(script, "cover") == [100, 0, 300, 200]
