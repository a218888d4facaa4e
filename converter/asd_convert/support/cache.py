"""Results of slow steps, kept by the content of everything that they depend on."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs

import asd_runtime
from asd_convert.support.files import archived, sha256, write_file
from asd_convert.support.progress import log
from asd_runtime.archive import read_archive
from asd_runtime.errors import AsdError
from asd_runtime.machine import describe_processor

Entry = tuple[dict[str, Any], dict[str, bytes]]  # JSON fields, and files

_MOST_BYTES = 8 * 2**30
_LIBRARIES = "numpy pillow scipy scikit-learn torch timm keras tensorflow ai-edge-litert onnx onnxruntime mtcnn".split()


def cache_folder() -> Path:
    return Path(os.environ.get("ASD_EDGE_CACHE") or platformdirs.user_cache_dir("asd-edge"))


def cached(step: str, inputs: Any, make: Callable[[], Entry]) -> Entry:
    key = sha256(json.dumps([step, inputs, _toolchain()], sort_keys=True).encode())
    path = cache_folder() / "steps" / f"{key}.zip"
    with contextlib.suppress(Exception):  # absent or damaged: make it again
        entry = read_archive(path)
        path.touch()
        log.info("%s: nothing changed, taken from the cache", step)
        return entry
    fields, members = make()
    try:
        write_file(path, archived(fields, members))
        _evict(path.parent)
    except (AsdError, OSError) as error:
        log.warning("not cached: %s", error)
    return json.loads(json.dumps(fields)), members  # the same types as a cache hit gives


@functools.cache
def _toolchain() -> list[str]:
    packages = (Path(__file__).parents[1], Path(asd_runtime.__file__).parent)
    source = b"".join(
        path.read_bytes()
        for package in packages
        for path in sorted(package.rglob("*.*"))
        if path.suffix in (".py", ".j2")
    )
    versions = [package.version for name in _LIBRARIES for package in importlib.metadata.distributions(name=name)]
    return [sha256(source), str(describe_processor()), *versions]


def _evict(folder: Path) -> None:
    total = 0
    for path in sorted(folder.glob("*.zip"), key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)
