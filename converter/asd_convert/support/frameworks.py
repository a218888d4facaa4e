"""The frameworks' defaults that do not suit a build, and what to install when a framework is missing."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from asd_convert.errors import MissingPackageError

# Read when the frameworks load. Huge pages spare torch a page fault for each 4 KiB of a large tensor.
_DEFAULTS = {"THP_MEM_ALLOC_ENABLE": "1", "ORT_DISABLE_TELEMETRY": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
_ONLY_IN_CONVERT = "ai_edge_quantizer h5py keras litert_torch onnxscript tensorflow tf2onnx".split()
_ENOUGH_FOR_ALL_THREADS = 2**20  # values; torch fills a small tensor on one thread

# OpenMP reads this once, as torch loads. Its idle threads otherwise spin, which on a busy machine takes the cores from
# the threads that they wait for, and makes a build about three times slower.
_TORCH_SPINS = "torch" in sys.modules and "OMP_WAIT_POLICY" not in os.environ
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def set_defaults() -> None:
    """Call before a framework loads. Whatever the user has set stays."""
    for variable, value in _DEFAULTS.items():
        os.environ.setdefault(variable, value)
    if _TORCH_SPINS and sys.platform == "linux":
        _stop_spinning()


@contextmanager
def naming_extras() -> Iterator[None]:
    """Turn a missing package into an error that names the extra with it."""
    try:
        yield
    except MissingPackageError:
        raise
    except ModuleNotFoundError as error:
        package = (error.name or "a package").partition(".")[0]
        extra = "convert" if package in _ONLY_IN_CONVERT else "build"
        raise MissingPackageError(
            f"{package} is not installed: install this project with its extra, as in pip install '.[{extra}]'"
        ) from error


@functools.cache
def _stop_spinning() -> None:
    """GNU OpenMP all but stops spinning while it has more threads than there are cores: give it sleeping ones.

    Each thread that has run a parallel operator keeps a team of its own for as long as it lives.
    """
    torch = sys.modules["torch"]
    helpers = torch.get_num_threads() - 1  # in each team
    if not helpers:
        return

    def hold_a_team(ready: threading.Event) -> None:
        torch.ones(_ENOUGH_FOR_ALL_THREADS)
        ready.set()
        threading.Event().wait()

    for _ in range((os.cpu_count() or 1) // helpers):
        ready = threading.Event()
        threading.Thread(target=hold_a_team, args=(ready,), daemon=True).start()
        ready.wait()
