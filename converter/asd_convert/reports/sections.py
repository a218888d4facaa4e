"""Results as sections of plain text and tables, which `render` turns into text, Markdown or HTML."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from asd_convert.support.checks import Check
from asd_runtime.console import RANDOM_WEIGHTS

if TYPE_CHECKING:
    from asd_convert.evidence.comparison import Comparison
    from asd_convert.evidence.evaluation import Evaluation
    from asd_convert.evidence.gate import GateReport

_LISTED = 20  # rows of a list of photos; JSON has them all
INTERVALS = "Brackets hold 95% intervals, from resampling subjects (or, without subjects, groups of related photos)."


@dataclass(frozen=True)
class Section:
    title: str
    notes: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = field(default_factory=list)  # the first is the header


def checks_section(title: str, checks: list[Check], *notes: str) -> Section:
    rows = [(check.name, "pass" if check.passed else "FAIL", check.detail) for check in checks]
    return Section(
        f"{title}: {'passed' if all(check.passed for check in checks) else 'FAILED'}",
        notes,
        [("check", "result", "detail"), *rows],
    )


def gate_section(gate: GateReport) -> Section:
    subjects = f"{gate.subjects} distinct subjects" if gate.subjects else "an unknown number of subjects"
    note = f"{gate.photos} photos, varied from {gate.originals} originals of {subjects}, against the float models."
    return checks_section("Gate", gate.checks, note)


def random_weights_sections(flagged: bool) -> list[Section]:
    return [Section("Warning", [RANDOM_WEIGHTS])] if flagged else []


def evaluation_sections(evaluation: Evaluation) -> Iterator[Section]:
    photos = evaluation.photos
    yield from random_weights_sections(evaluation.random_weights)
    counts = (
        f"{photos['evaluated']} were evaluated, of {photos['subjects'] or 'an unknown number of'} "
        f"subjects, and {photos['scored']} got a label."
    )
    yield Section("Photos", [_seen(photos), counts, "Metrics are over the photos that got a label.", INTERVALS])
    if metrics := evaluation.metrics:
        yield from _metric_sections("Metrics", metrics, evaluation.classes)
        calibration = metrics["calibration"]
        yield Section(
            "Calibration",
            [
                f"Expected calibration error {calibration['expected_error']:.3f}, "
                f"Brier score {calibration['brier']:.3f}."
            ],
        )
        if values := metrics["predictive_values"]:
            rows = [(name, f"{own['prevalence']:g}", own["positive"], own["negative"]) for name, own in values.items()]
            yield Section("Predictive values", rows=[("class", "prevalence", "positive", "negative"), *rows])
    for column, table in evaluation.groups.items():
        yield Section(
            f"By {column}",
            rows=[
                (column, "photos", "accuracy"),
                *((key, own["photos"], own["accuracy"]) for key, own in table.items()),
            ],
        )
    if evaluation.robustness:
        changes = [
            (name, own["accuracy"], f"{own['unscored']} of {own['photos']}")
            for name, own in evaluation.robustness.items()
        ]
        yield Section(
            "Robustness",
            ["A photo without a label counts as wrong here."],
            [("change", "accuracy", "no label"), *changes],
        )
    if folds := evaluation.cross_validation:
        each = ", ".join(f"{value:.3f}" for value in folds["fold_accuracies"])
        yield from _metric_sections(
            "Cross-validation", folds, evaluation.classes, f"Pooled over {folds['photos']} photos. Folds: {each}."
        )
    yield _leakage_section(evaluation.leakage)
    yield _shortcut_section(evaluation.shortcut)


def comparison_sections(comparison: Comparison) -> Iterator[Section]:
    yield checks_section(
        "Comparison",
        comparison.checks,
        _seen(comparison.photos),
        f"{comparison.photos['evaluated']} were compared.",
        INTERVALS,
    )
    rows = [(row["file"], row["truth"], row["old"], row["new"]) for row in comparison.changed[:_LISTED]]
    yield Section(
        "Changed labels",
        [f"{len(comparison.changed)} changed."],
        [("file", "true", "old", "new"), *rows] if rows else [],
    )


def _seen(photos: dict[str, int | None]) -> str:
    if photos["seen"] is None:
        return f"Cannot tell which of the {photos['in_data']} photos were fitted on, so the results may be too good."
    return (
        f"{photos['seen']} of {photos['in_data']} photos, or their "
        "subjects, served fitting or calibration and were left out."
    )


def _metric_sections(title: str, metrics: dict[str, Any], classes: list[str], *notes: str) -> Iterator[Section]:
    rows = [
        (metric, *(metrics["per_class"][name][metric] for name in classes), macro)
        for metric, macro in metrics["macro"].items()
    ]
    yield Section(title, [f"Accuracy {metrics['accuracy']}.", *notes], [("", *classes, "mean"), *rows])
    counts = [(name, *row) for name, row in zip(classes, metrics["confusion"], strict=True)]
    yield Section(
        f"{title}: confusion matrix", ["A row for each true class, a column for each label."], [("", *classes), *counts]
    )


def _leakage_section(leakage: dict[str, Any]) -> Section:
    if not leakage["checked"]:
        return Section("Leakage: not checked", ["The data has no splits, and there is no record of the fitted photos."])
    if not leakage["alarm"]:
        return Section(
            "Leakage: none found", ["No subject, duplicate or near-duplicate stands on both sides of a split."]
        )
    note = f"{len(leakage['findings'])} photos are linked across a split. Keep each subject and its copies on one side."
    return Section(
        "Leakage: ALARM",
        [note],
        [("file", "link", "to"), *(tuple(own.values()) for own in leakage["findings"][:_LISTED])],
    )


def _shortcut_section(shortcut: dict[str, Any] | None) -> Section:
    if shortcut is None:
        return Section("Shortcut: not checked", ["It was skipped, or there are too few photos."])
    notes = [
        f"With the face masked out, the balanced accuracy is {shortcut['balanced_accuracy']}; "
        f"chance is {shortcut['chance']:.3f}."
    ]
    if shortcut["alarm"]:
        notes.append("The classes differ in more than the face. Take the photos of all classes in the same way.")
    return Section(f"Shortcut: {'ALARM' if shortcut['alarm'] else 'no alarm'}", notes)
