"""Debian's packages for any architecture, unpacked in a folder without root."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from asd_runtime.errors import AsdError


class EmulationError(AsdError):
    """The emulated device cannot be set up."""


def unpack_packages(architecture: str, packages: Sequence[str], system: Path) -> None:
    """Unpack `packages` for `architecture`, and all that they depend on, into the folder `system`."""
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise EmulationError(
            "setting up the emulated system needs Debian's apt: run this on Debian, or in its container"
        )
    with tempfile.TemporaryDirectory(dir=system.parent) as folder:
        scratch = Path(folder)
        apt = _private_apt(architecture, scratch)
        run_setup([*apt, "update"])
        run_setup([*apt, "install", "--download-only", "--no-install-recommends", *packages])
        for package in sorted(scratch.glob("cache/archives/*.deb")):
            run_setup(["dpkg", "-x", str(package), str(system)])
    if not (system / "lib").exists():  # from Debian 13, packages hold only /usr/lib
        (system / "lib").symlink_to("usr/lib")


def alternative_libraries(system: Path) -> list[Path]:
    """The folders of `system` that the loader must be told of, because unpacking sets up no alternatives."""
    return [path for name in ("blas", "lapack") for path in system.glob(f"usr/lib/*/{name}")]


def run_setup(command: Sequence[str]) -> None:
    """Run a `command` that downloads or unpacks, and explain a failure."""
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise EmulationError(
            f"setting up the emulated system failed ({last_line(done.stderr)}): "
            "it needs the network, and Debian 12's package sources"
        )


def last_line(errors: str) -> str:
    """Where a program's `errors` usually name the cause."""
    return errors.strip().rpartition("\n")[2][:400]


def _private_apt(architecture: str, scratch: Path) -> list[str]:
    """With state of its own, apt needs no root and changes nothing on this machine."""
    for name in ("state/lists/partial", "cache/archives/partial"):
        (scratch / name).mkdir(parents=True)
    (scratch / "status").touch()
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures::": architecture,
        "Dir::State": scratch / "state",
        "Dir::State::status": scratch / "status",
        "Dir::Cache": scratch / "cache",
        "Debug::NoLocking": 1,
    }
    return ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
