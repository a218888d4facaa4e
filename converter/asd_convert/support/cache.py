"""Results of slow steps, kept by the content of everything that they depend on."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import json
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs

import asd_runtime
from asd_convert.support.files import archived, sha256, write_file
from asd_convert.support.progress import log
from asd_runtime.archive import read_archive
from asd_runtime.decoding import optional_formats
from asd_runtime.errors import AsdError
from asd_runtime.machine import describe_processor

Entry = tuple[dict[str, Any], dict[str, bytes]]  # JSON fields, and files

_MOST_BYTES = 8 * 2**30
_LIBRARIES = (
    "numpy scipy pillow pillow-heif simplejpeg scikit-learn torch timm keras tensorflow "
    "ai-edge-litert ai-edge-quantizer litert-torch onnx onnxruntime tf2onnx mtcnn"
).split()
_OWN_FOLDERS = {"steps", "emulation"}


def cache_folder() -> Path:
    """The cache's folder, made if need be. Only its owner can enter it, unless it also serves something else."""
    folder = Path(os.environ.get("ASD_EDGE_CACHE") or platformdirs.user_cache_dir("asd-edge"))
    with contextlib.suppress(OSError):  # whoever writes to it reports that
        folder.mkdir(0o700, parents=True, exist_ok=True)
        _close_steps(folder / "steps")
        if not _serves_others(folder):
            folder.chmod(0o700)
    return folder


def cached(step: str, inputs: Any, make: Callable[[], Entry]) -> Entry:
    """A step's result, from the cache if it is there.

    Args:
        step: The step's name, as the log shows it.
        inputs: All that the result depends on, as JSON values. Our code, the libraries and the photo formats
            that can be decoded are added here.
        make: Computes the result.
    """
    key = sha256(json.dumps([step, inputs, _toolchain(), optional_formats()], sort_keys=True).encode())
    path = cache_folder() / "steps" / f"{key}.zip"
    with contextlib.suppress(Exception):  # absent or damaged: make it again
        entry = read_archive(path)
        path.touch()
        log.info("%s: nothing changed, taken from the cache", step)
        return entry
    fields, members = make()
    try:
        write_file(path, archived(fields, members), private=True)
        _evict(path.parent)
    except (AsdError, OSError) as error:
        log.warning("not cached: %s", error)
    return json.loads(json.dumps(fields)), members  # the same types as a cache hit gives


def _close_steps(steps: Path) -> None:
    """Steps hold checkpoints and records. An earlier release, or a restored CI cache, may have left them open."""
    steps.mkdir(0o700, exist_ok=True)
    if steps.stat().st_mode & 0o077:
        steps.chmod(0o700)
        for entry in steps.iterdir():
            entry.chmod(0o600)


def _serves_others(folder: Path) -> bool:
    """Such as /tmp or a project's folder, which must not be locked."""
    subfolders = {path.name for path in folder.iterdir() if path.is_dir()}
    return bool(folder.stat().st_mode & stat.S_ISVTX or subfolders - _OWN_FOLDERS)


@functools.cache
def _toolchain() -> list[str]:
    packages = (Path(__file__).parents[1], Path(asd_runtime.__file__).parent)
    source = b"".join(
        path.read_bytes()
        for package in packages
        for path in sorted(package.rglob("*.*"))
        if path.suffix in (".py", ".j2")
    )
    versions = [
        f"{name} {package.version}" for name in _LIBRARIES for package in importlib.metadata.distributions(name=name)
    ]
    return [sha256(source), str(describe_processor()), *versions]


def _evict(folder: Path) -> None:
    total = 0
    for path in sorted(folder.glob("*.zip"), key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)
