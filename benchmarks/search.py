"""Whether edlm's porcupine search finds better hyperparameters than random search does."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from unittest import mock

import asd_convert
from asd_convert.heads.ensemble.settings import EnsembleSettings
from asd_convert.support.lazy import LazyModule
from benchmarks import photos
from benchmarks.work import WORK

if TYPE_CHECKING:
    from asd_convert.heads.ensemble import fitting
else:
    fitting = LazyModule("asd_convert.heads.ensemble.fitting")

STEP = "ours/search"
PHOTOS = 800
SEEDS = 3


@dataclass(frozen=True)
class Fitness:
    """The best that each search found, for each seed."""

    member: str
    porcupine: list[float]
    random: list[float]


@dataclass(frozen=True)
class Searches:
    budget: int
    members: list[Fitness]


def prepare() -> Searches:
    os.environ["ASD_EDGE_CACHE"] = str(WORK / STEP / "cache")
    data = photos.training_set(WORK / STEP, PHOTOS)
    # A fit without any search, only to get the table that a real fit would search on.
    with mock.patch("asd_convert.heads.ensemble.fitting.tune", wraps=fitting.tune) as spy:
        asd_convert.fit("edlm", data, WORK / STEP / "model.ckpt", settings={"budget": 0})
    table = spy.call_args.args[2]
    porcupine = EnsembleSettings()
    random = replace(porcupine, search="random")

    def found(member: str, settings: EnsembleSettings) -> list[float]:
        return [fitting.tune(member, settings, table, seed)[1] for seed in range(SEEDS)]

    members = [Fitness(member, found(member, porcupine), found(member, random)) for member in porcupine.members]
    return Searches(porcupine.budget, members)
