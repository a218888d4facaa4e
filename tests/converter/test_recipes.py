"""compact and the lite recipes, from photos to a device."""

import numpy as np
import pytest
from PIL import Image

import asd_convert
import asd_runtime
from asd_convert.pictures.synthetic import EXPRESSIONS, draw_face
from asd_convert.recipes.recipe_file import load_recipe
from tests.support import FORMATS, RECIPES, SMALL, shared, tool

LITE = [pytest.param(f"{name}-lite", marks=pytest.mark.long) for name in RECIPES]


@pytest.mark.parametrize("name", RECIPES)
def test_a_lite_recipe_keeps_its_papers_filters_and_head(name):
    paper = load_recipe(name)
    lite = load_recipe(f"{name}-lite")
    assert (lite.filters.chain, lite.head, lite.inputs) == (paper.filters.chain, paper.head, paper.inputs)
    assert all("@" in backbone for backbone in lite.backbones.values())


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("recipe", ["compact", *LITE])
def test_it_takes_the_tuned_route_and_labels_new_faces(bundles, recipe, file_format):
    with asd_runtime.load(bundles(recipe, file_format)) as model:
        assert {own.route for own in model.manifest.about.backbones.values()} == {"tuned"}
        faces = [
            draw_face(subject, expression, (640, 480)) for subject in range(210, 214) for expression in EXPRESSIONS
        ]
        assert np.mean(np.array([model.predict(face).label for face in faces]) == EXPRESSIONS * 4) > 0.9
        assert model.predict(faces[1].rotate(25)).label == "smiling"
        assert model.predict(faces[1].rotate(90, expand=True)).status == "no_face"
        assert model.predict(Image.new("RGB", (640, 480))).status == "no_face"


def test_compact_is_small(bundles):
    assert bundles("compact").stat().st_size < 1.5e6


@pytest.mark.parametrize("target", ["pi4", "pi-32bit"])
@pytest.mark.parametrize("recipe", ["compact", *LITE])
def test_an_emulated_pi_gives_this_machines_labels(bundles, drawn, recipe, target):
    tool("qemu-aarch64-static")
    built_for = target if (recipe, target) == ("aff-svm-lite", "pi-32bit") else "any-64bit"  # DeiT's layers differ
    result = asd_convert.verify(bundles(recipe, "tflite", built_for), drawn, target=target, photos=4)
    assert result.passed, result.checks


@pytest.mark.long
def test_compact_learns_three_uneven_classes_in_grey_and_cross_validates(tmp_path):
    for expression, count in zip(EXPRESSIONS, (90, 35, 15), strict=True):
        (tmp_path / "data" / expression).mkdir(parents=True)
        for number in range(count):
            face = draw_face(100 * EXPRESSIONS.index(expression) + number, expression)
            face.convert("L").save(tmp_path / "data" / expression / f"{number}.png")
    asd_convert.build("compact", tmp_path / "data", tmp_path / "model.asd", settings=SMALL["compact"])
    folds = asd_convert.evaluate(tmp_path / "model.asd", tmp_path / "data", folds=3, quick=True).cross_validation
    assert min(own.recall.value for own in folds.per_class.values()) > 0.85


@pytest.mark.long
def test_compact_on_unposed_photos(tmp_path):
    asd_convert.build("compact", shared("genki/train"), tmp_path / "model.asd")
    metrics = asd_convert.evaluate(tmp_path / "model.asd", shared("genki/test"), quick=True).metrics
    assert metrics.accuracy_of_all.value >= 0.92
    assert metrics.calibration.expected_error <= 0.05
