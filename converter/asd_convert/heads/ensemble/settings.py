"""The ensemble's settings."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from asd_convert.heads.base import HeadSettings, require_positive

MemberName = Literal["lstm", "dbn", "hkelm"]


@dataclass(frozen=True)
class EnsembleSettings(HeadSettings):
    members: list[MemberName] = field(default_factory=lambda: ["lstm", "dbn", "hkelm"])
    combine: Literal["vote", "meta"] = "vote"
    search: Literal["cpo", "random"] = "cpo"
    budget: int = 20  # candidates for each member; 0 takes the middle of each range
    population: int = 6
    search_rows: int = 1200  # candidates are trained on at most this many rows
    step_width: int = 128  # features in each of the LSTM's steps
    centres: int = 3000  # with more rows, the HKELM is solved over this many of them

    def __post_init__(self) -> None:
        require_positive(self, "population", "search_rows", "step_width", "centres")
        if self.budget < 0:
            raise ValueError("budget must be 0 or more")
        if self.centres > 8000:
            raise ValueError("centres must be at most 8000")
        if not self.members or len(set(self.members)) < len(self.members):
            raise ValueError("members must name each classifier once")
