"""Heads: pure functions from named arrays and feature vectors to scores.

They are plain array arithmetic. Nothing is updated in place, and no branch or index depends on a photo's features, so
each formula can also be traced into a graph.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from asd_runtime.heads import blend, ensemble, gated, softmax, svm
from asd_runtime.heads.base import Arrays, Options, Verdict, dense, standardised

__all__ = ["HEADS", "KINDS", "Arrays", "HeadSpec", "Options", "Verdict", "dense", "standardised"]

# Each takes the head's arrays, its inputs and its options.
HEADS: dict[str, Callable[[Arrays, Arrays, Options], Verdict]] = {
    "blend": blend.score,
    "ensemble": ensemble.score,
    "gated": gated.score,
    "softmax": softmax.score,
    "svm": svm.score,
}
KINDS = tuple(HEADS)


@dataclass(frozen=True)
class HeadSpec:
    kind: str
    inputs: list[str]  # backbone roles and face-stage features, in order
    options: dict[str, str | float | int]
    scores: str  # "votes" or "probabilities"
    rule: str  # how the label follows from the scores, in words

    def __post_init__(self) -> None:
        if self.kind not in HEADS:
            raise ValueError(f"the head {self.kind!r} is unknown to this release")

    def score(self, arrays: Arrays, features: Arrays) -> Verdict:
        """`arrays` are the head's own. `features` holds a [photos, width] array for each input."""
        return HEADS[self.kind](arrays, {name: features[name] for name in self.inputs}, self.options)
