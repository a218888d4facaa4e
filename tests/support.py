"""Helpers that several test files use."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from asd_convert.support.files import archived

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared/data"
BIN = Path(sys.executable).parent
RECIPES = ("aff-svm", "edlm", "dual-stream")
FORMATS = ("tflite", "onnx")
# Small crops and short searches keep builds quick; the weights are the real pretrained ones.
SMALL = {
    "compact": {"augment_to": 150, "fine_tune_epochs": 8},
    "aff-svm": {"cnn": "mobilenetv2", "size": 96, "augment_to": 150},
    "edlm": {"size": 96, "augment_to": 150, "budget": 3, "population": 2},
    "dual-stream": {"size": 64, "augment_to": 150, "epochs": 40, "rate": 1e-3},
}
SMALL |= {
    f"{name}-lite": {key: own for key, own in SMALL[name].items() if key not in ("cnn", "size")} for name in RECIPES
}


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared(name):
    if not (SHARED / name).exists():
        unavailable(f"the test data {name} is not on this machine")
    return SHARED / name


def tool(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def run(program, *arguments, code=0, **options):
    """Run an installed command as a user would, and check its exit code."""
    command = [str(BIN / program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def set_options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def json_lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def unpacked(bundle):
    """The manifest's fields and the other members, ready to be changed."""
    with zipfile.ZipFile(bundle) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    fields = json.loads(members.pop("manifest.json"))
    del fields["members"]
    return fields, members


def repacked(path, fields, members):
    """A bundle with fresh checksums, so that the checks behind them are reached."""
    path.write_bytes(archived(fields, members))
    return path
