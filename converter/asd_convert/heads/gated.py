"""dual-stream's head: a gated two-stream network for each backbone, with a tuned threshold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from asd_convert.errors import RecipeError, suggestion
from asd_convert.heads import Fitted, HeadSettings, Streams, Table, class_weights, require_positive, standardiser
from asd_runtime.arrays import Array, softmax
from asd_runtime.heads import HeadSpec, gated, standardised

_THRESHOLDS = np.arange(5, 96) / 100


@dataclass(frozen=True)
class Settings(HeadSettings):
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


def fit(settings: Settings, table: Table, seed: int) -> Fitted:
    from asd_convert.learn.streams import fit_streams

    arrays = {
        key: array
        for name, values in table.inputs.items()
        for key, array in standardiser(name, values[~table.valid]).items()
    }
    inputs = {name: standardised(arrays, name, values) for name, values in table.inputs.items()}
    valid, opinions = {name: values[table.valid] for name, values in inputs.items()}, []
    for index, role in enumerate(gated.pixel_roles(inputs)):
        arrays |= fit_streams(f"net{index}", inputs, role, table, settings, seed + index)
        opinions.append(softmax(gated.network(arrays, f"net{index}", valid, role)))
    watched = _watched_class(settings, table)
    judged = [np.mean(opinions, 0)] if settings.combine == "mean" else opinions
    thresholds = [_best_threshold(opinion, table.labels[table.valid], watched) for opinion in judged]
    rule = "the likeliest class"
    if watched >= 0:
        levels = " / ".join(map(str, thresholds))
        rule = f"{table.classes[watched]!r} if its probability is at least {levels}, or else the likeliest other class"
    if settings.combine == "vote":
        rule = f"the class with most votes, ties going to the higher mean probability; each network votes for {rule}"
    options: dict[str, str | float | int] = {"combine": settings.combine, "threshold_class": watched}
    spec = HeadSpec("gated", list(inputs), options, "votes" if settings.combine == "vote" else "probabilities", rule)
    return Fitted(spec, arrays | {"thresholds": np.array(thresholds)})


def _watched_class(settings: Settings, table: Table) -> int:
    if settings.threshold_class:
        return table.classes.index(settings.threshold_class)
    # Between two classes the choice only decides how the rule is worded.
    return int(np.bincount(table.labels).argmin()) if len(table.classes) == 2 else -1


def _best_threshold(probabilities: Array, labels: Array, watched: int) -> float:
    """The threshold nearest to 0.5 among those within one standard error of the best balanced accuracy."""
    weights = class_weights(labels, probabilities.shape[1])[labels]
    accuracy = np.array(
        [np.average(gated.decide(probabilities, watched, level) == labels, weights=weights) for level in _THRESHOLDS]
    )
    best = min(accuracy.max(), 1)
    good = _THRESHOLDS[accuracy >= best - np.sqrt(best * (1 - best) / len(labels))]
    return float(good[np.abs(good - 0.5).argmin()])
