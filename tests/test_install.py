"""The package as users get it: a wheel or a git URL, used outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distribution, distributions

import pytest
from packaging.requirements import Requirement

from tests.support import FORMATS, ROOT, SMALL, json_lines, run, set_options, shared

PLATFORMS = ("x86_64-manylinux_2_36", "aarch64-manylinux_2_36", "aarch64-apple-darwin", "x86_64-pc-windows-msvc")
MOST_LEAN_PACKAGES = 95


@pytest.fixture(scope="session")
def source(once):
    def copy(folder):
        for name in ("converter", "runtime", "models"):
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, folder)
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "test"],
        ):
            subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)

    return once("source", copy)


@pytest.fixture(scope="session")
def wheel(once, source):
    return next(once("dist", lambda folder: run("uv", "build", "--wheel", source, "-o", folder)).glob("*.whl"))


def needed_by(package, extras, found):
    """Add to `found` each installed package that `package[extras]` depends on, with the extra that it is wanted for."""
    for extra in {"", *extras}:
        if (package.name, extra) in found:
            continue
        found.add((package.name, extra))
        for needed in map(Requirement, package.requires or []):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                other = package if needed.name == package.name else distribution(needed.name)
                needed_by(other, needed.extras, found)
    return found


@pytest.fixture(scope="session")
def lean(once, wheel):
    """Runs a command where only the wheel and `[build]` are installed. Links spare installing torch again."""

    def install(folder):
        run("uv", "venv", "--python", sys.executable, folder)
        run("uv", "pip", "install", "--python", folder, "--no-deps", wheel)
        (site,) = folder.glob("lib/*/site-packages")
        (project,) = distributions(path=[str(site)])
        for name in {name for name, _ in needed_by(project, {"build"}, set())} - {project.name}:
            package = distribution(name)
            for entry in {file.parts[0] for file in package.files}:
                if not (site / entry).exists():
                    (site / entry).symlink_to(package.locate_file(entry))
        assert (site / "torch").exists()
        assert not (site / "tensorflow").exists()

    def lean_run(program, *arguments, assets="", **options):
        folder = once("lean", install)
        environment = os.environ | {"ASD_EDGE_CACHE": str(folder / "cache"), "ASD_EDGE_ASSETS": str(assets)}
        return run(folder / "bin" / program, *arguments, env=environment, **options)

    return lean_run


def test_the_wheel_holds_every_source_file(wheel):
    folders = {
        "asd_runtime": ROOT / "runtime/asd_runtime",
        "asd_convert": ROOT / "converter/asd_convert",
        "asd_convert/models": ROOT / "models",
    }
    files = {
        f"{name}/{path.relative_to(folder)}"
        for name, folder in folders.items()
        for path in folder.rglob("*.*")
        if path.suffix != ".pyc"
    }
    assert files <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_base_install_scores_photos_without_any_framework(route, wheel, source, bundles, photo, tmp_path):
    run("uv", "venv", "--python", sys.executable, tmp_path / "env")
    python = ["--python", tmp_path / "env"]
    run("uv", "pip", "install", *python, wheel if route == "wheel" else f"git+{source.as_uri()}")
    assert not re.search(
        "tensorflow|torch|scikit|scipy|mediapipe|opencv|onnx", run("uv", "pip", "list", *python).stdout
    )
    asd_run, asd_convert = (tmp_path / "env/bin" / name for name in ("asd-run", "asd-convert"))
    for recipe in ("aff-svm", "edlm"):
        assert (
            json_lines(run(asd_run, "predict", bundles(recipe), photo, "--json", cwd=tmp_path))[0]["label"] == "smiling"
        )
    assert "pip install onnxruntime" in run(asd_run, "predict", bundles("edlm", "onnx"), photo, code=1).stderr
    assert "[build]" in run(asd_convert, "demo", code=1, cwd=tmp_path).stderr


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_lean_extra_has_wheels_everywhere(wheel, platform, python, tmp_path):
    (tmp_path / "wanted.txt").write_text(f"asd-edge[build] @ {wheel.as_uri()}")
    target = ["--python-platform", platform, "--python-version", python, "--only-binary", ":all:"]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    done = run("uv", "pip", "compile", tmp_path / "wanted.txt", *target, env=environment)
    packages = set(re.findall(r"^[\w.-]+", done.stdout, re.M))
    assert {"torch", "timm", "ai-edge-litert", "onnxruntime"} <= packages
    assert packages.isdisjoint({"tensorflow", "jax", "transformers"})
    assert len(packages) <= MOST_LEAN_PACKAGES


def test_a_step_that_the_lean_install_lacks_names_its_extra(lean, tmp_path):
    options = ["--weights", "random", "--precision", "fp32", "-o", tmp_path / "file.tflite"]
    assert "[convert]" in lean("asd-convert", "backbone", "nasnet-mobile", *options, code=1).stderr


def test_the_lean_install_writes_onnx(lean, tmp_path):
    lean("asd-convert", "backbone", "mobilenetv2", "--precision", "fp32", "-o", tmp_path / "file.onnx")
    assert (tmp_path / "file.onnx").stat().st_size > 1e6


@pytest.mark.long
@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("recipe", SMALL)
def test_the_lean_install_builds_every_recipe(lean, recipe, file_format, drawn, photo, tmp_path):
    assets = shared("mediapipe") if "dual-stream" in recipe else ""
    bundle = tmp_path / "model.asd"
    options = ["--data", drawn, "--format", file_format, "-o", bundle, *set_options(SMALL[recipe])]
    lean("asd-convert", "build", recipe, *options, assets=assets)
    assert json_lines(lean("asd-run", "predict", bundle, photo, "--json"))[0]["label"] == "smiling"


def test_the_demo_runs_from_the_wheel_on_the_lean_install(lean, tmp_path):
    done = lean("asd-convert", "demo", "--json", cwd=tmp_path)
    report = json.loads(done.stdout)
    assert "synthetic" in done.stderr
    assert report["accuracy"] > 0.8
    assert report["build"]["int8_share"] > 0.5
    assert not report["build"]["random_weights"]


def test_the_demo_overwrites_no_file_of_the_users(tmp_path):
    (tmp_path / "model.asd").write_text("mine")
    assert "would overwrite" in run("asd-convert", "demo", "-o", tmp_path, code=1).stderr
