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
    fields = read_fields(cpuinfo)
    flags = (fields.get("flags") or fields.get("Features", "")).split()
    name = fields.get("Model") or fields.get("model name") or platform.machine()
    return Processor(
        name, platform.machine(), 64 if sys.maxsize > 2**32 else 32, tuple(flag for flag in _FEATURES if flag in flags)
    )


def peak_memory_mib() -> float | None:
    """From /proc, since getrusage would also count what the parent process held."""
    peak = read_fields("/proc/self/status").get("VmHWM")
    return round(int(peak.split()[0]) / 1024, 1) if peak else None


def memory_needed_mib(bundle: Bundle) -> int:
    """An estimate for `predict`: engines keep a graph's file, and repack its weights beside it."""
    graphs = sum(map(len, [*bundle.face_graphs.values(), *bundle.backbone_graphs.values()]))
    copies = 4 if bundle.manifest.about.get("precision") == "fp16" or bundle.manifest.graph_format == "onnx" else 2.5
    return _BASE_MIB + round((copies * graphs + 2 * sum(array.nbytes for array in bundle.head.values())) / 2**20)
