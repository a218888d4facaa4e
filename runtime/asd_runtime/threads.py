"""Keep the work on the threads that the caller allowed, also in a forked process."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _HoldsThreads(Protocol):
    def after_fork(self) -> None: ...


_holders: weakref.WeakSet[_HoldsThreads] = weakref.WeakSet()


def watch_for_fork(holder: _HoldsThreads) -> None:
    """Call `holder.after_fork()` in each forked child, where all other threads are gone and their locks stay held."""
    _holders.add(holder)


def _after_fork() -> None:
    for holder in list(_holders):
        holder.after_fork()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_after_fork)


class _SerialBlas:
    """While any thread is inside, BLAS runs on its caller's thread: its workers would spin, and slow the engine's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._limited: list[tuple[Any, int]] = []  # each library that was held back, and its former threads
        watch_for_fork(self)

    @functools.cached_property
    def _libraries(self) -> list[Any]:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                for library in self._libraries:
                    if (threads := library.get_num_threads() or 1) > 1:
                        self._limited.append((library, threads))
                        _set_threads(library, 1)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside = max(self._inside - 1, 0)
            while self._limited and not self._inside:
                _set_threads(*self._limited.pop())

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0


def _set_threads(library: Any, threads: int) -> None:
    """Not through `limit()`, which describes every library anew on each call."""
    library.set_num_threads(threads)
    if hasattr(library, "clear_controlling_thread"):  # or threadpoolctl 3.8 would ignore all other threads
        library.clear_controlling_thread()


serial_blas = _SerialBlas()


class Pool(Generic[T]):
    """Lends objects that one thread may use at a time, making up to `most` of them as they are needed."""

    def __init__(self, make: Callable[[], T], most: int) -> None:
        self._make = make
        self._most = most
        self._idle: list[T] = []
        self.after_fork()
        watch_for_fork(self)

    def borrow(self) -> _Loan[T]:
        """A context that waits for a free object, and holds BLAS to one thread while it is out."""
        return _Loan(self._make, self._idle, self._places)

    def after_fork(self) -> None:
        self._places: SimpleQueue[None] = SimpleQueue()  # a semaphore, but written in C
        for _ in range(self._most):
            self._places.put(None)


class _Loan(Generic[T]):
    def __init__(self, make: Callable[[], T], idle: list[T], places: SimpleQueue[None]) -> None:
        self._make = make
        self._idle = idle
        self._places = places

    def __enter__(self) -> T:
        self._places.get()
        try:
            serial_blas.__enter__()
            self._item = self._take()
        except BaseException:
            self._leave()
            raise
        return self._item

    def __exit__(self, *_: object) -> None:
        self._idle.append(self._item)
        self._leave()

    def _take(self) -> T:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        return self._make()

    def _leave(self) -> None:
        self._places.put(None)
        serial_blas.__exit__()


def map_in_order(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map(work, items)`, on several `threads`, reading only a few items ahead."""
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
