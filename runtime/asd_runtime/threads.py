"""Keep the work on the threads that the caller allowed."""

from __future__ import annotations

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _SerialBlas:
    """While any thread is inside, BLAS runs on its caller's thread: its workers would spin, and slow the engine's."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    @functools.cached_property
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limits = self._libraries.limit(limits=1)
                self._hand_over()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limits.restore_original_limits()
                self._hand_over()

    def _hand_over(self) -> None:
        """threadpoolctl 3.8 ignores all other threads until the one that set a limit has left such a block."""
        with self._libraries.limit():
            pass


serial_blas = _SerialBlas()


class Pool(Generic[T]):
    """Lends objects that one thread may use at a time, making up to `most` of them as they are needed."""

    def __init__(self, make: Callable[[], T], most: int) -> None:
        self._make, self._places = make, threading.Semaphore(most)
        self._idle: list[T] = []

    @contextmanager
    def borrow(self) -> Iterator[T]:
        with self._places, serial_blas:
            try:
                item = self._idle.pop()
            except IndexError:
                item = self._make()
            try:
                yield item
            finally:
                self._idle.append(item)


def map_in_order(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`, on several threads, reading only a few items ahead."""
    if threads == 1:
        yield from map(work, items)
        return
    pending: deque[Future[R]] = deque()
    workers = ThreadPoolExecutor(threads, "asd")
    try:
        for item in items:
            pending.append(workers.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        workers.shutdown(cancel_futures=True)
