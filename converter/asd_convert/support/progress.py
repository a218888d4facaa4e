"""Progress, through the `asd_convert` logger at INFO. The command line adds bars and a heartbeat."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from typing import TextIO, TypeVar

from asd_runtime.console import printable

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

    depth = len(_counts)
    total = len(items) if isinstance(items, Sized) else total
    bar = tqdm(items, f"  {label}", total, leave=False, file=_streams[-1], delay=0.5, disable=None)
    try:
        for done, item in enumerate(bar):
            _counts[depth:] = [f"{label} {done}/{total}"]
            yield item
    finally:
        del _counts[depth:]


@contextmanager
def _shown_on(stream: TextIO) -> Iterator[None]:
    """Bars at a terminal; and a line every few seconds in a log, or inside another library's long call."""
    finished = threading.Event()
    start = time.monotonic()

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


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(record.getMessage())


@contextmanager
def only_our_messages(verbose: bool) -> Iterator[None]:
    """Show progress on stderr, and hide what frameworks print: it would spoil JSON on stdout."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Printable())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    nowhere = open(os.devnull, "w")  # noqa: SIM115 (libraries keep the stream that they saw at import)
    try:
        with (
            _shown_on(sys.stderr),
            redirect_stdout(sys.stderr if verbose else nowhere),
            nullcontext() if verbose else redirect_stderr(nowhere),
        ):
            yield
    finally:
        log.removeHandler(handler)
