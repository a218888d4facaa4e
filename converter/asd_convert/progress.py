"""Progress, through the `asd_convert` logger at INFO. The command line adds bars and a heartbeat."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TextIO, TypeVar

T = TypeVar("T")
log = logging.getLogger("asd_convert")

_QUIET_SECONDS = 4
_streams: list[TextIO] = []  # where progress is shown, if anywhere
_counts: list[str] = []  # of the loops under way, the outermost first


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    if not _streams or threading.current_thread() is not threading.main_thread():
        yield from items
        return
    from tqdm import tqdm

    depth, total = len(_counts), len(items) if isinstance(items, Sized) else total
    try:
        for done, item in enumerate(
            tqdm(items, f"  {label}", total, leave=False, file=_streams[-1], delay=0.5, disable=None)
        ):
            _counts[depth:] = [f"{label} {done}/{total}"]
            yield item
    finally:
        del _counts[depth:]


@contextmanager
def show_progress(stream: TextIO) -> Iterator[None]:
    """Bars at a terminal; and a line every few seconds in a log, or inside another library's long call."""
    finished, start = threading.Event(), time.monotonic()

    def beat() -> None:
        while not finished.wait(_QUIET_SECONDS):
            if not (_counts and stream.isatty()):
                log.info("  %s (%.0f s)", ", ".join(_counts) or "working", time.monotonic() - start)

    _streams.append(stream)
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
        _streams.pop()
