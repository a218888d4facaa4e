"""Train a network for each backbone, then choose the threshold and the temperature on the validation rows."""

from __future__ import annotations

import numpy as np

from asd_convert.heads.base import Fitted, Table, row_weights, standardiser
from asd_convert.heads.gated.settings import GatedSettings
from asd_convert.heads.gated.streams import fit_streams
from asd_convert.heads.temperature import temperature_array
from asd_runtime.arrays import Array, softmax
from asd_runtime.heads import HeadSpec, gated
from asd_runtime.heads.base import standardised

_THRESHOLDS = np.arange(5, 96) / 100


def fit(settings: GatedSettings, table: Table, seed: int) -> Fitted:
    arrays: dict[str, Array] = {}
    for name, values in table.inputs.items():
        arrays |= standardiser(name, values[~table.valid])
    inputs = {name: standardised(arrays, name, values) for name, values in table.inputs.items()}
    valid = {name: values[table.valid] for name, values in inputs.items()}
    truth = table.labels[table.valid]
    opinions = []
    for index, role in enumerate(gated.pixel_roles(inputs)):
        arrays |= fit_streams(f"net{index}", inputs, role, table, settings, seed + index)
        opinions.append(softmax(gated.network(arrays, f"net{index}", valid, role)))
    watched = _watched_class(settings, table)
    ballots = gated.ballots_of(np.stack(opinions), settings.combine)
    thresholds = [_best_threshold(ballot, truth, watched) for ballot in ballots]
    arrays["thresholds"] = np.array(thresholds, np.float32)
    originals = table.originals[table.valid]
    ballots = ballots[:, originals]
    labels = gated.count_votes(ballots, watched, arrays["thresholds"])[1]
    arrays |= temperature_array(gated.margins(ballots, watched, arrays["thresholds"]), truth[originals], labels)
    options: dict[str, str | float | int] = {"combine": settings.combine, "threshold_class": watched}
    rule = _rule(settings, table.classes[watched] if watched >= 0 else None, thresholds)
    return Fitted(HeadSpec("gated", list(inputs), options, "probabilities", rule), arrays)


def _rule(settings: GatedSettings, watched: str | None, thresholds: list[float]) -> str:
    rule = "the likeliest class"
    if watched is not None:
        levels = " / ".join(map(str, thresholds))
        rule = f"{watched!r} if its probability before calibration is at least {levels}, or else the likeliest other"
    if settings.combine == "vote":
        rule = f"the class with most votes, ties going to the higher mean probability; each network votes for {rule}"
    return f"{rule}; the label has the highest score"


def _watched_class(settings: GatedSettings, table: Table) -> int:
    if settings.threshold_class:
        return table.classes.index(settings.threshold_class)
    # Between two classes the choice only decides how the rule is worded.
    return int(np.bincount(table.labels).argmin()) if len(table.classes) == 2 else -1


def _best_threshold(probabilities: Array, truth: Array, watched: int) -> float:
    """The threshold nearest to 0.5 among those within one standard error of the best balanced accuracy."""
    right = [gated.decide(probabilities, watched, level) == truth for level in _THRESHOLDS]
    accuracy = np.average(right, 1, row_weights(truth))
    best = min(accuracy.max(), 1)
    standard_error = np.sqrt(best * (1 - best) / len(truth))
    good = _THRESHOLDS[accuracy >= best - standard_error - 1e-9]
    return float(good[np.abs(good - 0.5).argmin()])
