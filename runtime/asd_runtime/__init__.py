"""Run an asd-edge bundle on the CPU: `asd_runtime.load(path).predict(photo)`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from asd_runtime.errors import AsdError, BundleError, CameraError, EngineError, PhotoError, SignatureError
from asd_runtime.version import __version__

if TYPE_CHECKING:
    from asd_runtime.geometry import Box
    from asd_runtime.model import Model, load
    from asd_runtime.result import Result
    from asd_runtime.stream import Stream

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
    "Stream",
    "__version__",
    "load",
]
_MODULES = {"Box": "geometry", "Model": "model", "Result": "result", "Stream": "stream", "load": "model"}


def __getattr__(name: str) -> Any:
    """Import numpy only on first use, so that `--help` is instant and `doctor` can report a broken install."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"asd_runtime.{_MODULES[name]}"), name)
