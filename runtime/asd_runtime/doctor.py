"""Find out whether this machine can run bundles, and what to do if not. It works without numpy."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import platform
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from asd_runtime.console import RANDOM_WEIGHTS
from asd_runtime.errors import AsdError, brief
from asd_runtime.installation import import_failure
from asd_runtime.machine import Processor, available_memory_mib, describe_processor, memory_needed_mib
from asd_runtime.signature import Key

_ENGINES = ("ai-edge-litert", "tflite-runtime", "onnxruntime")
_LIBRARIES = {"numpy": "numpy", "pillow": "PIL.Image", "dacite": "dacite", "threadpoolctl": "threadpoolctl"}
_THROTTLED_FILE = Path("/sys/devices/platform/soc/soc:firmware/get_throttled")
_CAMERA_LIBRARIES = {
    "picamera2": ("picamera2", "Pi cameras"),
    "cv2": ("OpenCV", "V4L2 cameras"),
    "av": ("PyAV", "video files"),
}
_POWER = "use the official power supply and a short cable"
_COOLING = "add a heat sink or a fan"
_SINCE_BOOT = 16  # each bit stands again this many places higher
# The bits of the firmware's get_throttled.
_THROTTLING = [
    ("under-voltage", _POWER),
    ("frequency capping", _COOLING),
    ("throttling", _COOLING),
    ("the soft temperature limit", _COOLING),
]


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    text: str
    remedy: str = ""


def examine(
    bundle: str | None = None, threads: int | None = None, trusted_key: Sequence[Key] | None = None
) -> list[Finding]:
    """Check this machine.

    Args:
        bundle: The path of a bundle to load and probe as well.
        threads: As for `load`.
        trusted_key: As for `load`.
    """
    versions = {name: _version(name) for name in (*_LIBRARIES, *_ENGINES)}
    imports = list(_import_findings(versions))
    findings = [
        *processor_findings(describe_processor()),
        *imports,
        *engine_findings(versions),
        *_camera_findings(),
        *throttling_findings(_throttled()),
    ]
    if all(finding.level == "ok" for finding in imports):
        findings += _loading_findings(versions)
        if bundle:
            findings += _bundle_findings(bundle, threads, trusted_key)
    return list(dict.fromkeys(findings))


def processor_findings(processor: Processor) -> Iterator[Finding]:
    features = ", ".join(processor.features) or "no known vector instructions"
    yield Finding(
        "ok",
        f"{processor.name} ({processor.machine}; {features}), {processor.bits}-bit Python {platform.python_version()}",
    )
    if processor.bits == 32 and processor.machine == "aarch64":
        remedy = "install tflite-runtime and numpy<2 yourself, then asd-edge with --no-deps (docs/raspberry-pi.md)"
        yield Finding(
            "warning", "a 32-bit system on a 64-bit kernel: pip picks an engine that has no wheel here", remedy
        )
    if processor.machine == "armv6l":
        yield Finding(
            "problem", "no engine has wheels for this processor", "use a Pi Zero 2 W, a Pi 3 or a later model"
        )
    if processor.machine == "x86_64" and not processor.has_int8_dot_product:
        remedy = "for speed, export with --target x86-64-avx2 --format onnx"
        yield Finding("warning", "no VNNI: TFLite INT8 is right here, but hardly faster than float", remedy)


def engine_findings(versions: dict[str, str]) -> Iterator[Finding]:
    """`versions` is empty for a package that is not installed."""
    yield from (Finding("ok", f"{name} {versions[name]}") for name in _ENGINES if versions[name])
    if not any(versions[name] for name in _ENGINES):
        yield Finding(
            "problem", "no inference engine is installed", "pip install ai-edge-litert (tflite-runtime on 32-bit Arm)"
        )
    if versions["tflite-runtime"] and not versions["ai-edge-litert"]:
        yield Finding("warning", "tflite-runtime cannot run every TFLite bundle", "export with --target pi-32bit")
        if not versions["numpy"].startswith("1."):
            yield Finding(
                "problem", f"tflite-runtime cannot work with numpy {versions['numpy']}", "pip install 'numpy<2'"
            )


def throttling_findings(flags: int | None) -> Iterator[Finding]:
    """`flags` are the firmware's, or None where there is no such firmware."""
    if flags is None:
        return
    if flags == 0:
        yield Finding("ok", "no throttling since boot")
    for bit, (cause, remedy) in enumerate(_THROTTLING):
        if flags & (1 << bit):
            yield Finding("warning", f"the firmware reports {cause} now", remedy)
        elif flags & (1 << (bit + _SINCE_BOOT)):
            yield Finding("warning", f"the firmware reports {cause} earlier since boot", remedy)


def _throttled() -> int | None:
    try:
        if tool := shutil.which("vcgencmd"):
            answer = subprocess.run([tool, "get_throttled"], capture_output=True, text=True, timeout=5).stdout
            return int(answer.removeprefix("throttled="), 16)
        return int(_THROTTLED_FILE.read_text(), 16)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None  # not a Pi, or not allowed to ask


def _version(package: str) -> str:
    return next((found.version for found in importlib.metadata.distributions(name=package)), "")


def _camera_findings() -> Iterator[Finding]:
    """The libraries are optional, but one that is installed has to load."""
    for module, (name, purpose) in _CAMERA_LIBRARIES.items():
        if importlib.util.find_spec(module) is None:
            continue
        try:
            importlib.import_module(module)
            yield Finding("ok", f"{name} loads, for {purpose}")
        except Exception as error:  # a clash with numpy raises other kinds too
            yield _problem(import_failure(name, error, "reinstall it"))


def _import_findings(versions: dict[str, str]) -> Iterator[Finding]:
    for name, module in _LIBRARIES.items():
        try:
            importlib.import_module(module)
            yield Finding("ok", f"{name} {versions[name]}")
        except ImportError as error:
            yield Finding("problem", f"{name} does not load ({brief(error)})", f"pip install --force-reinstall {name}")


def _problem(error: AsdError | str) -> Finding:
    cause, _, remedy = str(error).rpartition(": ")
    return Finding("problem", cause, remedy)


def _loading_findings(versions: dict[str, str]) -> Iterator[Finding]:
    from asd_runtime.engines import import_engine  # needs numpy

    for file_format, names in (("tflite", _ENGINES[:2]), ("onnx", _ENGINES[2:])):
        try:
            if any(versions[name] for name in names):
                import_engine(file_format)
        except AsdError as error:
            yield _problem(error)


def _bundle_findings(path: str, threads: int | None, trusted_key: Sequence[Key] | None) -> Iterator[Finding]:
    from asd_runtime.bundle import read_bundle  # these need numpy
    from asd_runtime.model import Model

    try:
        bundle = read_bundle(path, trusted_key)
        needed = memory_needed_mib(bundle)
        free = available_memory_mib()
        if free is not None and needed > free:
            text = f"the bundle needs about {needed} MiB, and {free:.0f} are free"
            yield Finding("warning", text, "use INT8 or smaller backbones")
        Model(bundle, threads).close()
    except AsdError as error:
        yield _problem(error)
        return
    yield Finding(
        "ok", f"{path} ({bundle.manifest.recipe}, built for {bundle.manifest.target}) runs here and passes its probes"
    )
    if bundle.manifest.random_weights:
        yield Finding("warning", RANDOM_WEIGHTS, "fit it again with pretrained weights")
