"""The gated head's settings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from asd_convert.errors import RecipeError, suggestion
from asd_convert.heads.base import HeadSettings, Streams, require_positive


@dataclass(frozen=True)
class GatedSettings(HeadSettings):
    streams: Streams = "both"
    combine: Literal["mean", "vote"] = "mean"
    threshold_class: str = ""  # without one: the rarer of two classes, and no threshold for more
    epochs: int = 100
    rate: float = 1e-4
    batch: int = 32
    dropout: float = 0.3

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "rate", "batch")
        if not 0 <= self.dropout < 1:
            raise ValueError("dropout must be at least 0 and below 1")

    def check_classes(self, classes: list[str]) -> None:
        if self.threshold_class not in ("", *classes):
            raise RecipeError(
                f"threshold_class {self.threshold_class!r} is not a class: {suggestion(self.threshold_class, classes)}"
            )
