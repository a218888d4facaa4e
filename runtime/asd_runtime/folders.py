"""Finding the photos in a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from asd_runtime.decoding import holds_photo
from asd_runtime.errors import PhotoError, brief

_SUFFIXES = frozenset(".jpg .jpeg .jpe .jfif .mpo .png .webp .bmp .tif .tiff .gif .ppm .pgm .heic .heif .avif".split())


def find_photos(folder: Path) -> Iterator[Path]:
    """The photos below a folder, in order of name: known by their suffix, or else by their content."""
    visited = set()

    def unreadable(error: OSError) -> None:
        raise PhotoError(f"cannot list {error.filename} ({brief(error)}): check its permissions") from error

    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        visited.add(os.path.realpath(parent))
        unvisited = (name for name in folders if os.path.realpath(Path(parent, name)) not in visited)
        folders[:] = sorted(name for name in unvisited if not is_clutter(name))
        for name in sorted(names):
            path = Path(parent, name)
            if not is_clutter(name) and (path.suffix.lower() in _SUFFIXES or holds_photo(path)):
                yield path


def is_clutter(name: str) -> bool:
    """Whether an operating system left this file or folder behind."""
    return name.startswith(".") or name.lower() in ("thumbs.db", "__macosx", "@eadir")
