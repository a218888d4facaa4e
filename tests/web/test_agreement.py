"""In Chromium, a single file gives the Python runtime's answers on unposed photos."""

import functools

import numpy as np
import pytest
from PIL import Image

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


@pytest.mark.long
@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("recipe", ["compact", *(f"{name}-lite" for name in RECIPES)])
def test_status_and_label_are_the_runtimes(app, exported, recipe, file_format):
    """Both sides get the same letterboxed frames."""
    path = exported(recipe, file_format)
    file = read_single_file(path)
    names = []
    expected = []
    with asd_runtime.load(exported(recipe, "asd"), 1) as model:
        for number, photo in enumerate(sorted(shared("genki/test").glob("*/*.jpg"))):
            frame = as_input(photo, file)
            names.append(f"{number}.png")
            Image.fromarray(frame).save(app.folder / names[-1], compress_level=0)
            result = model.predict(frame)
            expected.append([result.status, result.label])
    app.open({"file": path.read_bytes()})

    found = app.page.evaluate(CLASSIFY, ["file", names])
    for name in names:  # a megabyte each
        (app.folder / name).unlink()

    same = [ours == theirs for ours, theirs in zip(found, expected, strict=True)]
    print(f"{recipe}, {file_format}: {sum(same)} of {len(same)}")
    assert np.mean([status == "ok" for status, _ in expected]) > 0.9
    assert np.mean(same) >= 0.98
