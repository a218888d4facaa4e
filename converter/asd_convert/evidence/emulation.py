"""Run the runtime on a target's processor under QEMU, with its real wheels. This checks answers, never speed."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

import asd_runtime
from asd_convert.conversion.targets import Target
from asd_convert.support.cache import cache_folder
from asd_convert.support.files import sha256
from asd_convert.support.progress import log
from asd_runtime.errors import AsdError

_MACHINES = {"arm64": "aarch64", "armhf": "armv7l", "amd64": "x86_64"}
_EMULATORS = {"arm64": "qemu-aarch64", "armhf": "qemu-arm", "amd64": "qemu-x86_64"}
_FROM_THE_SYSTEM = {"arm64": {}, "armhf": {"numpy": "python3-numpy", "pillow": "python3-pil"}}  # they have no wheels
_PI_FEATURES = "fp asimd evtstrm crc32 cpuid"
# For each emulated core: Arm's part number, and its features as a Pi's kernel lists them.
_CORES = {
    "cortex-a53": ("0xd03", _PI_FEATURES),
    "cortex-a72": ("0xd08", _PI_FEATURES),
    "cortex-a76": ("0xd0b", f"{_PI_FEATURES} aes pmull sha1 sha2 atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"),
    "cortex-a7": ("0xc07", "half thumb fastmult vfp edsp neon vfpv3 tls vfpv4 idiva idivt vfpd32 lpae evtstrm"),
}


class EmulationError(AsdError):
    """The emulated device cannot be set up."""


def run_emulated(
    target: Target, arguments: Sequence[str], *, offline: bool = False
) -> subprocess.CompletedProcess[str]:
    """Run Python with `arguments` on the target, with this installation's `asd_runtime` on its path."""
    emulator = _EMULATORS[target.architecture]
    program = shutil.which(f"{emulator}-static") or shutil.which(emulator)
    if program is None:
        raise EmulationError(f"{emulator} is not installed: on Debian, run apt install qemu-user-static")
    command = [program, "-cpu", target.emulated_processor]
    if target.architecture == "amd64":
        if platform.machine() != "x86_64":
            raise EmulationError(f"{target.name} is emulated with this machine's own Python: run this on x86-64")
        return subprocess.run([*command, sys.executable, *arguments], capture_output=True, text=True)
    system = _system(target.architecture, offline)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name in ("usr", "lib", "etc"):
            (root / name).symlink_to(system / name)
        (root / "proc").mkdir()
        (root / "proc/cpuinfo").write_text(_cpuinfo(target))  # LiteRT crashes on the host's
        (root / "code").mkdir()
        (root / "code/asd_runtime").symlink_to(Path(asd_runtime.__file__).parent)
        libraries = [str(path) for name in ("blas", "lapack") for path in system.glob(f"usr/lib/*/{name}")]
        environment = {
            "PYTHONHOME": str(system / "usr"),
            "PYTHONPATH": f"{root / 'code'}:{system / 'wheels'}",
            "PYTHONPYCACHEPREFIX": str(system / "bytecode"),
            "PYTHONNOUSERSITE": "1",
            "LD_LIBRARY_PATH": ":".join(libraries),  # unpacking sets up no alternatives
            "LANG": "C.UTF-8",
        }
        command += ["-L", str(root), str(system / "usr/bin/python3"), *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=environment)


def requirements(machine: str, python: str, extra: str = "") -> list[Requirement]:
    """What pip would install for the runtime on such a device."""
    environment = {
        "platform_machine": machine,
        "python_version": python,
        "python_full_version": f"{python}.0",
        "extra": extra,
    }
    chosen = [Requirement(line) for line in importlib.metadata.requires("asd-edge") or ()]
    return [
        Requirement(f"{own.name}{own.specifier}")
        for own in chosen
        if not own.marker or own.marker.evaluate(environment)
    ]


def _cpuinfo(target: Target) -> str:
    part, features = _CORES[target.emulated_processor]
    fields = (
        f"Features\t: {features}\nCPU implementer\t: 0x41\nCPU architecture: "
        f"{7 if target.architecture == 'armhf' else 8}\n"
    )
    cores = "".join(
        f"processor\t: {core}\n{fields}CPU variant\t: 0x0\nCPU part\t: {part}\nCPU revision\t: 3\n\n"
        for core in range(os.cpu_count() or 1)
    )
    return f"{cores}Model\t\t: Emulated {target.name}\n"


def _system(architecture: str, offline: bool) -> Path:
    """Debian's Python for the architecture, and the runtime's wheels, unpacked in the cache."""
    wanted = str(requirements(_MACHINES[architecture], "3.11", "onnx"))
    system = cache_folder() / "emulation" / f"{architecture}-{sha256(wanted.encode())[:12]}"
    if system.exists():
        return system
    if offline:
        raise EmulationError(
            f"the {architecture} system is not in {system.parent} yet: run this once without --offline"
        )
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise EmulationError(
            "setting up the emulated system needs Debian's apt: run this on Debian, or in its container"
        )
    log.info("setting up an emulated %s system, once", architecture)
    system.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=system.parent) as folder:
        draft = Path(folder, "system")
        _unpack_packages(architecture, Path(folder), draft)
        _install_wheels(architecture, draft)
        if not system.exists():  # another process may have been quicker
            draft.rename(system)
    return system


def _unpack_packages(architecture: str, scratch: Path, system: Path) -> None:
    """apt works on state of its own here, so it needs no root and changes nothing on this machine."""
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
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    _run([*apt, "update"])
    _run(
        [
            *apt,
            "install",
            "--download-only",
            "--no-install-recommends",
            "python3",
            "libstdc++6",
            *_FROM_THE_SYSTEM[architecture].values(),
        ]
    )
    for package in sorted(scratch.glob("cache/archives/*.deb")):
        _run(["dpkg", "-x", str(package), str(system)])
    if not (system / "lib").exists():  # from Debian 13, packages hold only /usr/lib
        (system / "lib").symlink_to("usr/lib")


def _install_wheels(architecture: str, system: Path) -> None:
    python, machine = (system / "usr/bin/python3").resolve().name.removeprefix("python"), _MACHINES[architecture]
    wanted = [
        str(own)
        for own in requirements(machine, python, "onnx" if architecture == "arm64" else "")
        if own.name not in _FROM_THE_SYSTEM[architecture]
    ]
    platforms = [f"--platform=manylinux_2_{minor}_{machine}" for minor in range(17, 37)] + [
        f"--platform=manylinux2014_{machine}"
    ]
    options = [
        "--only-binary=:all:",
        f"--python-version={python}",
        f"--target={system / 'wheels'}",
        "--no-compile",
        "--quiet",
    ]
    _run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            *options,
            *platforms,
            *(["--no-deps"] if _FROM_THE_SYSTEM[architecture] else []),
            *wanted,
        ]
    )


def _run(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2][:200]
        raise EmulationError(
            f"setting up the emulated system failed ({cause}): it needs the network, and Debian 12's package sources"
        )
