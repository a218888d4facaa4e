"""The package as users get it: a wheel or a git URL, used outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import BIN, ROOT, json_lines, run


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
    assert "[convert]" in run(asd_convert, "demo", code=1, cwd=tmp_path).stderr


def test_the_demo_runs_from_the_wheel(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "ASD_EDGE_ASSETS": ""}
    assert (
        str(tmp_path) in run("python", "-c", "import asd_convert; print(asd_convert.__file__)", env=environment).stdout
    )
    done = run(BIN / "asd-convert", "demo", "--json", cwd=tmp_path, env=environment)
    report = json.loads(done.stdout)
    assert "synthetic" in done.stderr
    assert report["accuracy"] > 0.8
    assert report["build"]["int8_share"] > 0.5
    assert not report["build"]["random_weights"]


def test_the_demo_overwrites_no_file_of_the_users(tmp_path):
    (tmp_path / "model.asd").write_text("mine")
    assert "would overwrite" in run("asd-convert", "demo", "-o", tmp_path, code=1).stderr


def test_the_runtime_never_imports_the_converter():
    assert not [path for path in (ROOT / "runtime").rglob("*.py") if "asd_convert" in path.read_text()]
