"""Results as sections of plain text and tables, which `render` turns into text, Markdown or HTML."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from asd_convert.reports.verdict import verdict_of
from asd_runtime.about import Check, GateReport
from asd_runtime.console import RANDOM_WEIGHTS

if TYPE_CHECKING:
    from asd_convert.evidence.comparison import Comparison
    from asd_convert.evidence.evaluation import Evaluation
    from asd_convert.evidence.leakage import Leakage
    from asd_convert.evidence.scoring import Metrics
    from asd_convert.evidence.shortcut import Shortcut

Topic = Literal["classes", "confusion", "confidence", "calibration"]

_LISTED = 20  # rows of a list of photos; JSON has them all
_UNLABELLED = "A photo without a label counts as wrong."
INTERVALS = "Brackets hold 95% intervals, from resampling subjects (or, without subjects, groups of related photos)."


@dataclass(frozen=True)
class Section:
    title: str
    notes: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = field(default_factory=list)  # the first is the header
    shows: tuple[Topic, Metrics] | None = None  # what a page may plot beside it


def checks_section(title: str, checks: list[Check], *notes: str) -> Section:
    rows = [(check.name, "pass" if check.passed else "FAIL", check.detail) for check in checks]
    outcome = "passed" if all(check.passed for check in checks) else "FAILED"
    return Section(f"{title}: {outcome}", notes, [("check", "result", "detail"), *rows])


def gate_section(gate: GateReport) -> Section:
    subjects = f"{gate.subjects} distinct subjects" if gate.subjects else "an unknown number of subjects"
    note = f"{gate.photos} photos, varied from {gate.originals} originals of {subjects}, against the float models."
    return checks_section("Gate", gate.checks, note)


def random_weights_sections(flagged: bool) -> list[Section]:
    return [Section("Warning", [RANDOM_WEIGHTS])] if flagged else []


def evaluation_sections(evaluation: Evaluation) -> Iterator[Section]:
    verdict = verdict_of(evaluation)
    figures = [(figure.name, figure.value, figure.detail) for figure in verdict.figures]
    yield Section(f"Verdict: {verdict.headline}", verdict.reasons, [("figure", "value", ""), *figures])
    yield from measured_sections(evaluation)


def measured_sections(evaluation: Evaluation) -> Iterator[Section]:
    """All that follows the verdict."""
    photos = evaluation.photos
    subjects = photos.subjects or "an unknown number of"
    counts = f"{photos.evaluated} were evaluated, of {subjects} subjects, and {photos.scored} got a label."
    yield Section("Photos", [_seen(photos.seen, photos.in_data), counts, INTERVALS])
    if evaluation.metrics:
        yield from _metric_sections("Metrics", evaluation.metrics)
        yield from _score_sections(evaluation.metrics)
    for column, table in evaluation.groups.items():
        groups = [(value, group.photos, group.accuracy) for value, group in table.items()]
        yield Section(f"By {column}", [_UNLABELLED], [(column, "photos", "accuracy"), *groups])
    if evaluation.robustness:
        changes = [
            (name, changed.accuracy, f"{changed.unscored} of {changed.photos}")
            for name, changed in evaluation.robustness.items()
        ]
        yield Section("Robustness", [_UNLABELLED], [("change", "accuracy", "no label"), *changes])
    if folds := evaluation.cross_validation:
        each = ", ".join(f"{value:.3f}" for value in folds.fold_accuracies)
        yield from _metric_sections("Cross-validation", folds, f"Pooled over {folds.photos} photos. Folds: {each}.")
        if not evaluation.metrics:
            yield from _score_sections(folds)
    yield _leakage_section(evaluation.leakage, has_record=photos.seen is not None)
    yield _shortcut_section(evaluation.shortcut)


def comparison_sections(comparison: Comparison) -> Iterator[Section]:
    photos = comparison.photos
    notes = [_seen(photos.seen, photos.in_data), f"{photos.evaluated} were compared.", INTERVALS]
    yield checks_section("Comparison", comparison.checks, *notes)
    rows = [(change.file, change.truth, change.old, change.new) for change in comparison.changed[:_LISTED]]
    table = [("file", "true", "old", "new"), *rows] if rows else []
    yield Section("Changed labels", [f"{len(comparison.changed)} changed."], table)


def _seen(seen: int | None, in_data: int) -> str:
    if seen is None:
        return f"Cannot tell which of the {in_data} photos were fitted on, so the results may be too good."
    return f"{seen} of {in_data} photos, or their subjects, served fitting or calibration and were left out."


def _metric_sections(title: str, metrics: Metrics, *notes: str) -> Iterator[Section]:
    classes = list(metrics.per_class)
    columns = [vars(own) for own in (*metrics.per_class.values(), metrics.macro)]
    rows = [(name, *(column[name] for column in columns)) for name in vars(metrics.macro)]
    accuracies = [
        f"Accuracy {metrics.accuracy_of_all}, if a photo without a label counts as wrong.",
        f"Accuracy {metrics.accuracy} among the photos that got a label. The table is of those.",
    ]
    yield Section(title, [*accuracies, *notes], [("", *classes, "mean"), *rows], ("classes", metrics))
    counts = [(name, *row) for name, row in zip(classes, metrics.confusion, strict=True)]
    note = "A row for each true class, a column for each label."
    yield Section(f"{title}: confusion matrix", [note], [("", *classes), *counts], ("confusion", metrics))


def _score_sections(metrics: Metrics) -> Iterator[Section]:
    levels = [
        (f"{level.min_confidence:g}", f"{level.answered:.1%}", level.photos, level.accuracy)
        for level in metrics.confidence_levels
    ]
    note = 'Below min_confidence, a photo gets the status "unsure" and no label. Confirm your choice on other photos.'
    header = ("min_confidence", "answered", "photos", "accuracy")
    yield Section("Accuracy against the share answered", [note], [header, *levels], ("confidence", metrics))
    calibration = metrics.calibration
    bins = [(f"{own.score:.3f}", f"{own.right:.3f}", own.photos) for own in calibration.bins]
    note = f"Expected calibration error {calibration.expected_error:.3f}, Brier score {calibration.brier:.3f}."
    yield Section("Calibration", [note], [("score", "share right", "photos"), *bins], ("calibration", metrics))
    if metrics.predictive_values:
        rows = [
            (name, f"{values.prevalence:g}", values.positive, values.negative)
            for name, values in metrics.predictive_values.items()
        ]
        yield Section("Predictive values", rows=[("class", "prevalence", "positive", "negative"), *rows])


def _leakage_section(leakage: Leakage, *, has_record: bool) -> Section:
    if leakage.alarm:
        count = f"{len(leakage.findings)} photos are linked across a split."
        rows = [(leak.file, leak.kind, leak.linked_to) for leak in leakage.findings[:_LISTED]]
        remedy = "Keep each subject and its copies on one side."
        return Section("Leakage: ALARM", [f"{count} {remedy}"], [("file", "link", "to"), *rows])
    if not leakage.checked:
        return Section("Leakage: not checked", ["The data has no splits, and there is no record of the fitted photos."])
    if not has_record:
        note = "None was found among the photos at hand, but there is no full record of the fitted ones."
        return Section("Leakage: cannot tell", [note])
    return Section("Leakage: none found", ["No subject, duplicate or near-duplicate stands on both sides of a split."])


def _shortcut_section(shortcut: Shortcut | None) -> Section:
    if shortcut is None:
        return Section("Shortcut: not checked", ["It was skipped, or there are too few photos."])
    found = f"With the face masked out, the balanced accuracy is {shortcut.balanced_accuracy}"
    note = f"{found}; chance is {shortcut.chance:.3f}."
    if not shortcut.alarm:
        return Section("Shortcut: no alarm", [note])
    remedy = "The classes differ in more than the face. Take the photos of all classes in the same way."
    return Section("Shortcut: ALARM", [note, remedy])
