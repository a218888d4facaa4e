"""What a reader of an evaluation needs first: whether to believe it, and its few main figures."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from asd_runtime.console import RANDOM_WEIGHTS

if TYPE_CHECKING:
    from asd_convert.evidence.evaluation import Evaluation
    from asd_convert.evidence.intervals import Estimate
    from asd_convert.evidence.scoring import Metrics


@dataclass(frozen=True)
class KeyFigure:
    name: str
    value: str
    detail: str


@dataclass(frozen=True)
class Verdict:
    level: Literal["sound", "unchecked", "alarm"]
    headline: str
    reasons: list[str]
    figures: list[KeyFigure]


def verdict_of(evaluation: Evaluation) -> Verdict:
    metrics = evaluation.metrics or evaluation.cross_validation
    assert metrics  # evaluate gives one or the other
    figures = list(_figures(evaluation, metrics))
    doubts = [f"{check.name.capitalize()}: {check.detail}." for check in evaluation.checks if not check.passed]
    faults = list(_faults(evaluation, metrics))
    if evaluation.alarms:
        return Verdict("alarm", "the data raises an alarm, so do not trust these figures", doubts + faults, figures)
    if faults:
        return Verdict("alarm", "the model is not shown to work", faults + doubts, figures)
    if doubts:
        return Verdict("unchecked", "better than chance, but not every check could be made", doubts, figures)
    return Verdict("sound", "better than chance, with no leak or shortcut found", [], figures)


def _faults(evaluation: Evaluation, metrics: Metrics) -> Iterator[str]:
    if evaluation.random_weights:
        yield RANDOM_WEIGHTS
    recalls = _recalls(metrics)
    balanced = metrics.balanced_accuracy_of_all
    chance = 1 / max(len(recalls), 2)
    if (balanced.low or 0) <= chance:
        yield f"The balanced accuracy is {balanced}, and guessing gets {chance:.3f}."
    for name, recall in recalls.items():
        if recall.value == 0:
            yield f"No photo of the class {name!r} was recognised."


def _figures(evaluation: Evaluation, metrics: Metrics) -> Iterator[KeyFigure]:
    photos = evaluation.photos.evaluated if evaluation.metrics else evaluation.photos.in_data
    scored = sum(map(sum, metrics.confusion))
    source = "" if evaluation.metrics else ", by cross-validation"
    yield _share(f"accuracy on all {photos:,} photos{source}", metrics.accuracy_of_all)
    if scored < photos:
        yield _share(f"accuracy on the {scored:,} that got a label", metrics.accuracy)
    name, recall = min(_recalls(metrics).items(), key=lambda pair: pair[1].value or 0)
    yield _share(f"lowest recall: {name}", recall)
    yield KeyFigure("calibration error", f"{metrics.calibration.expected_error:.3f}", "0 is best")
    if evaluation.latency_ms:
        yield KeyFigure("time for a photo", f"{evaluation.latency_ms['total']:.1f} ms", "median, on this machine")


def _recalls(metrics: Metrics) -> dict[str, Estimate]:
    """Of the classes that have photos."""
    return {name: own.recall for name, own in metrics.per_class.items() if own.recall.value is not None}


def _share(name: str, estimate: Estimate) -> KeyFigure:
    interval = "" if estimate.low is None else f"{estimate.low:.1%} to {estimate.high:.1%}"
    return KeyFigure(name, f"{estimate.value:.1%}", interval)
