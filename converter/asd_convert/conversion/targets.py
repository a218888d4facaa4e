"""The devices that a bundle can be built for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from asd_convert.errors import UsageError, suggestion
from asd_convert.support.checks import Check
from asd_runtime.machine import memory_needed_mib

if TYPE_CHECKING:
    from asd_runtime.bundle import Bundle

_USABLE_MEMORY = 0.7  # the operating system needs the rest


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str = ""  # Debian's name for it
    emulated_processor: str = ""  # QEMU's name for it
    memory_mib: int = 0  # of the smallest model sold; 0 for no check
    formats: tuple[str, ...] = ("tflite", "onnx")
    slow_int8: tuple[str, ...] = ()  # formats whose INT8 kernels do not beat float here
    per_channel_dynamic: bool = True  # tflite-runtime 2.14 computes such layers wrongly
    int8_scores: bool = True  # in attention; XNNPACK runs them from LiteRT 2.0 on

    def precision(self, file_format: str, asked: str | None) -> str:
        """The precision to build: the one asked for, or else the fastest."""
        if file_format not in self.formats:
            raise UsageError(f"{self.name} has no engine for {file_format}: use {' or '.join(self.formats)}")
        if asked not in (None, *PRECISIONS):
            raise UsageError(f"the precision {asked!r} is unknown: {suggestion(asked, PRECISIONS)}")
        return asked or ("fp32" if file_format in self.slow_int8 else "int8")

    def format_check(self, file_format: str) -> Check:
        detail = f"{file_format}; {self.name} runs {' and '.join(self.formats)}"
        return Check("format", file_format in self.formats, detail)

    def checks(self, bundle: Bundle) -> list[Check]:
        """Whether the device has an engine for the bundle, and the memory."""
        checks = [self.format_check(bundle.manifest.graph_format)]
        if self.memory_mib:
            needed = memory_needed_mib(bundle)
            usable = _USABLE_MEMORY * self.memory_mib
            checks.append(Check("memory", needed <= usable, f"about {needed} MiB; {self.name} can spare {usable:.0f}"))
        return checks


PRECISIONS = ("fp32", "fp16", "int8")
DEFAULT_TARGET = "any-64bit"
TARGETS = {
    target.name: target
    for target in (
        Target(DEFAULT_TARGET),
        Target("pi5", "arm64", "cortex-a76", 1024),
        Target("pi4", "arm64", "cortex-a72", 1024),
        Target("pi-zero2", "arm64", "cortex-a53", 512),
        Target(
            "pi-32bit", "armhf", "cortex-a7", 512, formats=("tflite",), per_channel_dynamic=False, int8_scores=False
        ),
        Target("x86-64-vnni", "amd64"),
        Target("x86-64-avx2", "amd64", "Haswell", slow_int8=("tflite",)),
    )
}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise UsageError(f"the target {name!r} is unknown: {suggestion(name, TARGETS)}")
    return TARGETS[name]
