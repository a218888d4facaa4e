"""Run an asd-edge bundle on the CPU: `asd_runtime.load(path).predict(photo)`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from asd_runtime.errors import AsdError, BundleError, CameraError, EngineError, PhotoError, SignatureError
from asd_runtime.version import __version__

if TYPE_CHECKING:
    from asd_runtime.crop import Box
    from asd_runtime.model import Model, load
    from asd_runtime.result import Result

__all__ = [
    "AsdError",
    "Box",
    "BundleError",
    "CameraError",
    "EngineError",
    "Model",
    "PhotoError",
    "Result",
    "SignatureError",
    "__version__",
    "load",
]


def __getattr__(name: str) -> Any:
    """Import numpy only on first use, so that `--help` is instant and `doctor` can report a broken install."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("asd_runtime.model"), name)
