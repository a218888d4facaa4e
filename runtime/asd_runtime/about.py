"""How a bundle was made: what its model card and `inspect` show. No answer depends on it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class HeldOut:
    """How the float model did on photos of people that it was not fitted on."""

    photos: int
    accuracy: float
    interval: list[float]  # the 95% interval's two ends
    recall: dict[str, float | None]  # None for a class without a held-out photo


@dataclass(frozen=True)
class TrainingRecord:
    """What a model was fitted on. Of an imported model, nothing is known."""

    imported: bool = False
    photos: dict[str, int] = field(default_factory=dict)  # for each class
    subjects: int | None = None  # None if the data does not name them
    rows: int = 0  # the photos and their varied copies
    held_out: int = 0
    left_out: int = 0  # photos without one clear face
    seed: int = 0
    held_out_result: HeldOut | None = None

    @property
    def photo_count(self) -> int | None:
        return sum(self.photos.values()) or None


@dataclass(frozen=True)
class LayerError:
    layer: str
    error: float  # the feature error that this layer alone causes in INT8
    int8: bool


@dataclass(frozen=True)
class ConversionRecord:
    """How a backbone's file was made."""

    scheme: str
    multiply_adds: int
    int8_share: float
    route: str
    plain_error: float | None  # estimated, had every layer stayed in INT8
    float_layers: list[str]
    layers: list[LayerError]


@dataclass(frozen=True)
class BackboneRecord(ConversionRecord):
    """That, and the model that it was made from."""

    name: str
    size: int
    normalisation: dict[str, list[float] | bool]
    origin: str
    licence: str


def is_int8(scheme: str, int8_share: float) -> bool:
    """Whether a file is INT8 in more than name: in a tenth of its multiply-adds, or in its weights."""
    return scheme.startswith("int8") and (int8_share >= 0.1 or "weights" in scheme)


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class GateReport:
    checks: list[Check]
    photos: int  # with the varied copies
    originals: int
    subjects: int | None  # None if the data does not name them
    agreement: float
    min_agreement: float
    feature_errors: dict[str, float]
    # Format 1 has none of these.
    agreement_interval: list[float] | None = None  # 95%; related originals and all their copies count as one
    originals_agreeing: int | None = None
    leak_auc: float | None = None  # of the membership attack, if the head has vectors to attack

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


@dataclass(frozen=True)
class About:
    recipe: dict[str, Any]  # the converter reads this as its `Recipe`, which the runtime does not know
    precision: str
    training: TrainingRecord
    head: dict[str, float | dict[str, float]]  # what fitting found: figures by name, or by classifier and name
    backbones: dict[str, BackboneRecord]
    gate: GateReport | None = None  # None only while the gate runs

    @property
    def int8_share(self) -> float:
        """Of all the backbones' multiply-adds."""
        total = sum(backbone.multiply_adds for backbone in self.backbones.values())
        in_int8 = sum(backbone.int8_share * backbone.multiply_adds for backbone in self.backbones.values())
        return in_int8 / max(total, 1)
