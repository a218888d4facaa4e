"""The recipes at full size and with their defaults, on real photos."""

import pytest

import asd_convert
from tests.support import FORMATS, RECIPES, shared

LEAST_ACCURACY = {"aff-svm": 0.75, "edlm": 0.75, "dual-stream": 0.82}
# CI has time for these.
QUICK = {("aff-svm", "tflite"), ("edlm", "tflite")}


@pytest.fixture(scope="session")
def london(once):
    def bundle(recipe, file_format):
        data, settings = shared("london/labels.csv"), {"cnn": "mobilenetv2"} if recipe == "aff-svm" else {}
        options = asd_convert.ExportOptions(file_format)
        return once(
            f"london-{recipe}-{file_format}.asd",
            lambda path: asd_convert.build(recipe, data, path, options, settings=settings),
        )

    return bundle


@pytest.mark.parametrize(
    ("recipe", "file_format"),
    [
        pytest.param(name, form, marks=() if (name, form) in QUICK else pytest.mark.long)
        for name in RECIPES
        for form in FORMATS
    ],
)
def test_the_default_gate_passes_in_int8(london, recipe, file_format):
    facts = asd_convert.inspect(london(recipe, file_format))
    assert facts["int8_share"] >= 0.8
    assert facts["about"]["gate"]["agreement"] >= 0.98
    result = asd_convert.evaluate(
        london(recipe, file_format), shared("london/labels.csv"), quick=recipe != "edlm", by=["gender"]
    )
    assert result.metrics["accuracy"].high >= LEAST_ACCURACY[recipe]
    assert result.leakage["checked"]
    assert bool(result.shortcut) == (recipe == "edlm")
    assert not result.alarms


@pytest.mark.long
@pytest.mark.parametrize("recipe", RECIPES)
def test_accuracy_over_five_folds_by_subject(london, recipe):
    folds = asd_convert.evaluate(
        london(recipe, "tflite"), shared("london/labels.csv"), folds=5, quick=True
    ).cross_validation
    assert folds["accuracy"].value >= LEAST_ACCURACY[recipe]
