"""Heads: pure functions from named arrays and feature vectors to scores.

A head is a module here with a function `score(arrays, inputs, options) -> Verdict`. Its name is its kind.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from asd_runtime.arrays import Array

Arrays = Mapping[str, Array]
Options = Mapping[str, str | float | int]
KINDS = tuple(module.name for module in pkgutil.iter_modules(__path__))


class Verdict(NamedTuple):
    scores: Array  # [photos, classes]
    labels: Array  # [photos], as class indices
    evidence: Array  # [photos, any]: the continuous values behind the scores


@dataclass(frozen=True)
class HeadSpec:
    kind: str
    inputs: list[str]  # backbone roles and face-stage features, in order
    options: dict[str, str | float | int]
    scores: str  # "votes" or "probabilities"
    rule: str  # how the label follows from the scores, in words

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"the head {self.kind!r} is unknown to this release")

    def score(self, arrays: Arrays, features: Arrays) -> Verdict:
        """`features` holds a [photos, width] array for each input."""
        module = importlib.import_module(f"{__name__}.{self.kind}")
        verdict: Verdict = module.score(arrays, {name: features[name] for name in self.inputs}, self.options)
        return verdict


def dense(arrays: Arrays, name: str, values: Array) -> Array:
    return values @ arrays[f"{name}.weight"].T + arrays[f"{name}.bias"]


def standardised(arrays: Arrays, name: str, values: Array) -> Array:
    return (values - arrays[f"{name}.mean"]) / arrays[f"{name}.scale"]


def whole_power(values: Array, degree: int) -> Array:
    """`values ** degree` by squaring, which is far faster than numpy's general power."""
    if degree <= 2:
        return values**degree
    half = whole_power(values * values, degree // 2)
    return half * values if degree % 2 else half
