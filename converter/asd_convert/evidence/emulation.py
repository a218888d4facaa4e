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
from asd_convert.evidence.debian import EmulationError, alternative_libraries, run_setup, unpack_packages
from asd_convert.support.cache import cache_folder
from asd_convert.support.files import sha256
from asd_convert.support.progress import log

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


def run_emulated(
    target: Target, arguments: Sequence[str], *, offline: bool = False
) -> subprocess.CompletedProcess[str]:
    """Run Python on a target, with this installation's `asd_runtime` on its path. This works only on Linux.

    Args:
        target: The device to emulate.
        arguments: Python's command line.
        offline: Fail instead of downloading the device's system.
    """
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
        environment = {
            "PYTHONHOME": str(system / "usr"),
            "PYTHONPATH": f"{root / 'code'}:{system / 'wheels'}",
            "PYTHONPYCACHEPREFIX": str(system / "bytecode"),
            "PYTHONNOUSERSITE": "1",
            "LD_LIBRARY_PATH": ":".join(map(str, alternative_libraries(system))),
            "LANG": "C.UTF-8",
        }
        command += ["-L", str(root), str(system / "usr/bin/python3"), *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=environment)


def requirements(machine: str, python: str, extra: str = "") -> list[Requirement]:
    """What pip would install for the runtime and its `extra`, on Linux with that `machine` and `python` version."""
    environment = {
        "platform_machine": machine,
        "python_version": python,
        "python_full_version": f"{python}.0",
        "sys_platform": "linux",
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
    core = {
        "Features": features,
        "CPU implementer": "0x41",
        "CPU architecture": 7 if target.architecture == "armhf" else 8,
        "CPU variant": "0x0",
        "CPU part": part,
        "CPU revision": 3,
    }
    fields = "".join(f"{name}\t: {value}\n" for name, value in core.items())
    fields = fields.replace("architecture\t", "architecture")  # as the kernel prints it
    cores = "".join(f"processor\t: {number}\n{fields}\n" for number in range(os.cpu_count() or 1))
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
    log.info("setting up an emulated %s system, once", architecture)
    system.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=system.parent) as folder:
        draft = Path(folder, "system")
        unpack_packages(architecture, ["python3", "libstdc++6", *_FROM_THE_SYSTEM[architecture].values()], draft)
        _install_wheels(architecture, draft)
        if not system.exists():  # another process may have been quicker
            draft.rename(system)
    return system


def _install_wheels(architecture: str, system: Path) -> None:
    python = (system / "usr/bin/python3").resolve().name.removeprefix("python")
    machine = _MACHINES[architecture]
    from_the_system = _FROM_THE_SYSTEM[architecture]
    needed = requirements(machine, python, "onnx" if architecture == "arm64" else "")
    wanted = [str(requirement) for requirement in needed if requirement.name not in from_the_system]
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 37))]
    options = [
        "--only-binary=:all:",
        f"--python-version={python}",
        f"--target={system / 'wheels'}",
        "--no-compile",
        "--quiet",
        *(f"--platform={name}_{machine}" for name in platforms),
    ]
    if from_the_system:
        options.append("--no-deps")  # or pip would look for a wheel of numpy
    run_setup([sys.executable, "-m", "pip", "install", *options, *wanted])
