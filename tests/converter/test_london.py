"""The recipes at full size and with their defaults, on real photos."""

import math

import pytest

import asd_convert
from tests.support import FORMATS, shared

# Over five folds, which score all 204 photos.
LEAST_ACCURACY = {"compact": 0.90, "aff-svm": 0.80, "edlm": 0.78, "dual-stream": 0.84}
MISSED = {"compact": pytest.mark.xfail(reason="it misses 90%: see docs/performance.md", raises=AssertionError)}
# The weaker classifiers flip about as many labels as the gate allows, so they may need its second attempt.
LEAST_INT8 = {"compact": 0.8, "aff-svm": 0.3, "edlm": 0.3, "dual-stream": 0.8}
CHANCE = 0.5
# CI has time for this one.
QUICK = ("compact", "tflite")


@pytest.fixture(scope="session")
def london(once):
    def bundle(recipe, file_format):
        def build(path):
            settings = {"cnn": "mobilenetv2"} if recipe == "aff-svm" else {}
            options = asd_convert.ExportOptions(file_format)
            asd_convert.build(recipe, shared("london/labels.csv"), path, options, settings=settings)

        return once(f"london-{recipe}-{file_format}.asd", build)

    return bundle


@pytest.mark.parametrize(
    ("recipe", "file_format"),
    [
        pytest.param(name, form, marks=() if (name, form) == QUICK else pytest.mark.long)
        for name in LEAST_ACCURACY
        for form in FORMATS
    ],
)
def test_the_default_gate_passes_in_int8(london, recipe, file_format):
    bundle = london(recipe, file_format)
    facts = asd_convert.inspect(bundle)
    assert facts["int8_share"] >= LEAST_INT8[recipe]
    assert facts["about"]["gate"]["agreement"] >= (0.99 if recipe == "compact" else 0.98)
    result = asd_convert.evaluate(bundle, shared("london/labels.csv"), quick=recipe != "compact", by=["gender"])
    # Only a fifth of the photos is held out, so their accuracy may lie one standard error under the floor.
    floor = LEAST_ACCURACY[recipe]
    standard_error = math.sqrt(floor * (1 - floor) / facts["about"]["gate"]["originals"])
    assert result.metrics.accuracy_of_all.value >= floor - standard_error
    assert result.metrics.accuracy_of_all.low > CHANCE
    assert result.leakage.checked
    assert bool(result.shortcut) == (recipe == "compact")
    assert not result.alarms


def test_compact_is_small_and_keeps_its_reduced_decoding(london):
    facts = asd_convert.inspect(london("compact", "tflite"))
    assert facts["bytes"] < 1_500_000
    assert facts["reduced_decoding"]


@pytest.mark.long
@pytest.mark.parametrize("recipe", [pytest.param(name, marks=MISSED.get(name, ())) for name in LEAST_ACCURACY])
def test_accuracy_over_five_folds_by_subject(london, recipe):
    result = asd_convert.evaluate(london(recipe, "tflite"), shared("london/labels.csv"), folds=5, quick=True)
    assert result.cross_validation.accuracy.value >= LEAST_ACCURACY[recipe]
