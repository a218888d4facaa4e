"""The Pi guide's own install lines, on Debian's Python, numpy, Pillow and PyAV for this machine's processor."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from asd_convert.evidence.debian import alternative_libraries, unpack_packages
from asd_convert.support.cache import cache_folder
from tests.support import ROOT, run, tool

PACKAGES = ["python3-venv", "python3-pip", "python3-numpy", "python3-pil", "python3-av"]
# Raspberry Pi's own package is not in Debian. Like it, this imports a simplejpeg that was built for numpy 1.
PICAMERA2 = "import av, simplejpeg\nclass Picamera2:\n    global_camera_info = list\n"


@pytest.fixture(scope="module")
def system():
    folder = cache_folder() / "emulation/native-with-av"
    if not (folder / "ready").exists():
        architecture = subprocess.check_output([tool("dpkg"), "--print-architecture"], text=True).strip()
        unpack_packages(architecture, PACKAGES, folder)
        packages = folder / "usr/lib/python3/dist-packages"
        run(
            "uv",
            "pip",
            "install",
            "--python",
            folder / "usr/bin/python3",
            "--target",
            packages,
            "--no-deps",
            "simplejpeg==1.7.2",
        )
        (folder / "ready").touch()
    (folder / "usr/lib/python3/dist-packages/picamera2.py").write_text(PICAMERA2)
    return folder.resolve()


def test_the_64_bit_install_keeps_the_camera_working(system, face, tmp_path):
    source = tmp_path / "source"
    for name in ("converter", "runtime", "models"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run("uv", "build", "--wheel", source, "-o", tmp_path / "wheels")
    shutil.copy(ROOT / "tests/formats/v1/svm.asd", tmp_path / "model.asd")
    face.save(tmp_path / "photo.jpg")
    venv = tmp_path / "venv"
    libraries = [*alternative_libraries(system), *system.glob("usr/lib/*-linux-gnu/pulseaudio"), tmp_path / "lib"]
    link_libraries(system, tmp_path / "lib")
    environment = os.environ | {
        "PATH": f"{system / 'usr/bin'}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
        "PIP_COMPILE": "0",
    }

    def shell(lines, code=0):
        done = subprocess.run(["bash", "-ec", lines], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    guide = re.search(r"```sh\n(.*?)```", (ROOT / "docs/raspberry-pi.md").read_text(), re.S)[1]
    guide = re.sub(r"sudo apt .*\n|sudo ", "", guide).replace("/opt/asd-edge", str(venv))
    # ensurepip looks for its wheels in the real /usr, so the system's pip is put into the venv instead.
    pip = f"printf '#!/bin/sh\\nexec {venv}/bin/python -m pip \"$@\"' > {venv}/bin/pip; chmod +x {venv}/bin/pip"
    printed = shell(re.sub(r"(.* -m venv .*)", lambda line: f"{line[1]} --without-pip; {pip}", guide))
    assert re.search(r"ok +numpy 1\.", printed)
    assert "picamera2 loads" in printed
    assert re.search(r"photo.jpg: \w+ \(", printed)
    assert "finds no camera" in shell(f"{venv}/bin/asd-run camera model.asd", code=1)

    run("uv", "pip", "install", "--python", sys.executable, "--target", tmp_path / "tools", "pytest")
    tests = " ".join(str(ROOT / f"tests/runtime/test_{name}.py") for name in ("decoding", "video"))
    shell(f"PYTHONPATH=tools {venv}/bin/python -m pytest -q -c /dev/null -p no:cacheprovider --noconftest {tests}")

    # What an install without the constraint leaves behind.
    (site_packages,) = venv.glob("lib/python*/site-packages")
    run("uv", "pip", "install", "--python", system / "usr/bin/python3", "--target", site_packages, "numpy>=2")
    for command in ("doctor", "camera model.asd"):
        remedy = re.search(r"hides the system's numpy.*: (pip .*)", shell(f"{venv}/bin/asd-run {command}", code=1))[1]
    shell(f"{venv}/bin/{remedy}; {venv}/bin/asd-run doctor model.asd")


def link_libraries(system, folder):
    """All but the C library, which has to match this machine's loader."""
    folder.mkdir()
    for library in [*system.glob("lib/*-linux-gnu/lib*.so*"), *system.glob("usr/lib/*-linux-gnu/lib*.so*")]:
        if not re.match(r"lib(c|m|dl|rt|pthread|resolv|mvec)\.so", library.name):
            (folder / library.name).unlink(missing_ok=True)
            (folder / library.name).symlink_to(library)
