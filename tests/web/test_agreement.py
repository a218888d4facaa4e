"""In Chromium, a single file gives the Python runtime's answers on unposed photos."""

import functools

import numpy as np
import pytest

import asd_convert
import asd_runtime
from asd_convert.evidence.frames import as_input
from asd_convert.single_file.contents import read_single_file
from tests.support import FORMATS, RECIPES, shared

CLASSIFY = """
async ([file, photos]) => {
  const { openModel } = await import("./model.js");
  const model = await openModel(await (await fetch(file)).bytes());
  const answers = [];
  for (const photo of photos) {
    const picture = await createImageBitmap(await (await fetch(photo)).blob());
    const { status, label } = await model.classify(picture);
    answers.push([status, label]);
    picture.close();
  }
  return answers;
}
"""


@pytest.fixture(scope="module")
def exported(once):
    def export(recipe, suffix):
        data = shared("genki/train")
        checkpoint = once(f"genki-{recipe}.ckpt", functools.partial(asd_convert.fit, recipe, data))
        return once(f"genki-{recipe}.{suffix}", functools.partial(asd_convert.export, checkpoint, data))

    return export


@pytest.fixture(scope="module")
def runtime_answers():
    @functools.cache
    def answers(bundle, file, photos):
        frames = map(functools.partial(as_input, file=read_single_file(file)), photos)
        with asd_runtime.load(bundle, 1) as model:
            return [[result.status, result.label] for result in map(model.predict, frames)]

    return answers


@pytest.mark.long
@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("recipe", ["compact", *(f"{name}-lite" for name in RECIPES)])
def test_status_and_label_are_the_runtimes(app, exported, runtime_answers, recipe, file_format):
    """Each side decodes and letterboxes the photos by its own means."""
    folder = shared("genki/test")
    photos = tuple(sorted(folder.glob("*/*.jpg")))
    expected = runtime_answers(exported(recipe, "asd"), exported(recipe, "tflite"), photos)
    (app.folder / "photos").symlink_to(folder)
    (app.folder / "file").symlink_to(exported(recipe, file_format))
    app.open({})

    found = app.page.evaluate(CLASSIFY, ["file", [f"photos/{photo.relative_to(folder)}" for photo in photos]])

    same = [ours == theirs for ours, theirs in zip(found, expected, strict=True)]
    print(f"{recipe}, {file_format}: {sum(same)} of {len(same)}")
    assert np.mean([status == "ok" for status, _ in expected]) > 0.9
    assert np.mean(same) >= 0.98
