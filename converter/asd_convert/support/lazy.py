"""Modules that need a heavy framework load on first use, so that `--help` and a cached build load none."""

from __future__ import annotations

import importlib
from typing import Any


class LazyModule:
    """Stands for a module. Import the real one under `TYPE_CHECKING`, so that mypy and the layer check see it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)
