"""Facts about the machine that the program runs on."""

from __future__ import annotations

import platform
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asd_runtime.bundle import Bundle

_FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "neon", "asimd", "asimddp", "i8mm")
_INT8_DOT_PRODUCTS = ("avx_vnni", "avx512_vnni", "asimddp")
_BASE_MIB = 90  # Python, numpy, Pillow, an engine, and a decoded photo


@dataclass(frozen=True)
class Processor:
    name: str
    machine: str  # as the kernel reports it
    bits: int  # of this Python, which may be fewer than the kernel's
    features: tuple[str, ...]

    @property
    def has_int8_dot_product(self) -> bool:
        return any(feature in self.features for feature in _INT8_DOT_PRODUCTS)


def read_fields(path: str | Path) -> dict[str, str]:
    """The `name: value` lines of a file in /proc. Empty where there is none."""
    try:
        lines = Path(path).read_text(errors="replace").splitlines()
    except OSError:
        return {}
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


def describe_processor(cpuinfo: str | Path = "/proc/cpuinfo") -> Processor:
    """This machine's processor, from the file `cpuinfo`. Without one, as outside Linux, no features are known."""
    fields = read_fields(cpuinfo)
    flags = (fields.get("flags") or fields.get("Features", "")).split()
    name = fields.get("Model") or fields.get("model name") or platform.machine()
    bits = 64 if sys.maxsize > 2**32 else 32
    return Processor(name, platform.machine(), bits, tuple(flag for flag in _FEATURES if flag in flags))


def peak_memory_mib() -> float | None:
    """None except on Linux. It comes from /proc, since getrusage would also count what the parent process held."""
    return _mib(read_fields("/proc/self/status").get("VmHWM"))


def available_memory_mib() -> float | None:
    """None except on Linux."""
    return _mib(read_fields("/proc/meminfo").get("MemAvailable"))


def memory_needed_mib(bundle: Bundle) -> int:
    """An estimate for `predict` with `bundle`: engines keep a graph's file, and repack its weights beside it."""
    manifest = bundle.manifest
    graph_bytes = sum(map(len, [*bundle.face_graphs.values(), *bundle.backbone_graphs.values()]))
    head_bytes = sum(array.nbytes for array in bundle.head.values())
    copies = 4 if manifest.about.precision == "fp16" or manifest.graph_format == "onnx" else 2.5
    return _BASE_MIB + round((copies * graph_bytes + 2 * head_bytes) / 2**20)


def _mib(field: str | None) -> float | None:
    return round(int(field.removesuffix("kB")) / 1024, 1) if field else None
