"""Repeatable random numbers in torch."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_SEEDING = threading.RLock()  # torch has one generator for the whole process


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with _SEEDING, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield
