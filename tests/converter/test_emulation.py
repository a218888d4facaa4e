"""Real Arm wheels, and x86 without VNNI, under QEMU."""

import json

import pytest

import asd_convert
from asd_convert.conversion.targets import TARGETS
from asd_convert.evidence.debian import EmulationError
from asd_convert.evidence.emulation import requirements, run_emulated
from tests.support import RECIPES, tool

CASES = [
    *((recipe, "tflite", target) for recipe in RECIPES for target in ("pi4", "pi-32bit")),
    ("aff-svm", "onnx", "pi5"),
    ("edlm", "tflite", "pi-zero2"),
    ("aff-svm", "onnx", "x86-64-avx2"),
]


@pytest.fixture(autouse=True)
def qemu():
    tool("qemu-aarch64-static")


@pytest.mark.parametrize(("recipe", "file_format", "target"), CASES)
def test_the_target_gives_this_machines_labels(bundles, drawn, recipe, file_format, target):
    # Only dynamic layers, which DeiT alone has, are written differently for 32 bits.
    built_for = target if (recipe, target) == ("aff-svm", "pi-32bit") else "any-64bit"
    result = asd_convert.verify(bundles(recipe, file_format, built_for), drawn, target=target, photos=4)
    assert result.passed, result.checks
    assert result.checks[-1].detail.startswith("4 of 4")


def test_tflite_runtime_refuses_a_per_channel_dynamic_deit(bundle):
    result = asd_convert.verify(bundle, target="pi-32bit")
    assert not result.passed
    assert "--target" in result.checks[-1].detail


def test_the_32_bit_system_is_what_it_claims():
    done = run_emulated(TARGETS["pi-32bit"], ["-m", "asd_runtime.cli", "doctor", "--json"])
    texts = " ".join(finding["text"] for finding in json.loads(done.stdout)["findings"])
    assert done.returncode == 0
    assert all(fact in texts for fact in ("32-bit", "tflite-runtime 2.14", "numpy 1."))


@pytest.mark.parametrize(
    ("machine", "engine"), [("aarch64", "ai-edge-litert"), ("armv7l", "tflite-runtime"), ("armv8l", "tflite-runtime")]
)
def test_markers_choose_an_engine_and_a_numpy_that_suits_it(machine, engine):
    chosen = requirements(machine, "3.11")
    assert {own.name for own in chosen} == {engine, "numpy", "pillow", "dacite", "threadpoolctl"}
    assert all("2.1" in own.specifier for own in chosen if own.name == "numpy") == (engine == "ai-edge-litert")


def test_a_missing_qemu_says_how_to_install_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(EmulationError, match="apt install qemu-user-static"):
        run_emulated(TARGETS["pi4"], [])
