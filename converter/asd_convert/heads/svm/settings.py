"""The SVM head's settings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from asd_convert.heads.base import HeadSettings, require_positive


@dataclass(frozen=True)
class SvmSettings(HeadSettings):
    fusion: Literal["attention", "none"] = "none"
    fusion_width: int = 256
    fusion_epochs: int = 10
    kernel: Literal["poly", "rbf", "linear"] = "poly"
    degree: int = 3
    coef0: float = 1.0
    c: float = 1.0
    members: int = 10
    member_rows: int = 6000  # each member's largest sample, which keeps libsvm's quadratic time in bounds

    def __post_init__(self) -> None:
        require_positive(self, "fusion_width", "fusion_epochs", "degree", "c", "members", "member_rows")

    def check_inputs(self, inputs: list[str]) -> None:
        if self.fusion == "attention" and len(inputs) != 2:
            raise ValueError(f"attentional fusion joins two inputs, but there are {len(inputs)}: set fusion=none")
