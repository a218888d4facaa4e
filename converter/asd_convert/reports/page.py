"""One self-contained HTML report: the verdict, then each table beside its plot, then the model card."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from dataclasses import dataclass

import jinja2

from asd_convert.evidence.evaluation import Evaluation
from asd_convert.evidence.scoring import Metrics
from asd_convert.pictures.augment import as_jpeg
from asd_convert.reports import plots
from asd_convert.reports.card import card_sections
from asd_convert.reports.sections import Section, Topic, measured_sections
from asd_convert.reports.verdict import verdict_of
from asd_convert.support.files import PathLike, write_file
from asd_convert.support.outputs import check_output
from asd_runtime.bundle import read_bundle
from asd_runtime.console import NOT_A_DIAGNOSIS, printable
from asd_runtime.manifest import Manifest
from asd_runtime.photo import Photo

_MOST_PHOTOS = 48


@dataclass(frozen=True)
class _Panel:
    section: Section
    caption: str = ""
    svg: bytes = b""


def write_report(bundle: PathLike, evaluation: Evaluation, output: PathLike, *, photos: bool = False) -> None:
    """Write an evaluation as one HTML file that loads nothing else.

    Args:
        bundle: The bundle that was evaluated. Its version, hash and model card are shown.
        evaluation: From `evaluate`.
        output: The file to write.
        photos: Also show up to 48 photos that got a wrong label.
    """
    check_output(output, "report", bundle)
    opened = read_bundle(bundle)
    wrong = [row for row in evaluation.predictions if photos and row.label not in (None, row.truth)]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asd_convert.reports", ""),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"base64": lambda content: base64.b64encode(content).decode(), "printable": printable}
    page = environment.get_template("page.html.j2").render(
        bundle=opened,
        notice=NOT_A_DIAGNOSIS,
        verdict=verdict_of(evaluation),
        parts={"Evaluation": _evaluation_panels(evaluation), "Model card": _card_panels(opened.manifest)},
        mistakes=[(row, _thumbnail(row.file)) for row in wrong[:_MOST_PHOTOS]],
    )
    write_file(output, page.encode())


def _evaluation_panels(evaluation: Evaluation) -> Iterator[_Panel]:
    for section in measured_sections(evaluation):
        yield _with_plot(section, *section.shows) if section.shows else _Panel(section)
    if evaluation.latency_ms:
        rows = [(stage, f"{ms:.2f}") for stage, ms in evaluation.latency_ms.items()]
        section = Section("Latency", ["On one thread of the evaluating machine."], [("stage", "median ms"), *rows])
        stages = {stage: ms for stage, ms in evaluation.latency_ms.items() if stage != "total"}
        yield _Panel(section, "Latency by stage", plots.latency(stages))


def _with_plot(section: Section, topic: Topic, metrics: Metrics) -> _Panel:
    match topic:
        case "classes":
            return _Panel(section, "ROC, each class against the rest", plots.roc(metrics.roc))
        case "confusion":
            return _Panel(section, "Confusion matrix", plots.confusion(metrics.confusion, list(metrics.per_class)))
        case "confidence":
            caption = "Accuracy against the share answered, with min_confidence at the points"
            return _Panel(section, caption, plots.confidence(metrics.confidence_levels))
        case "calibration":
            return _Panel(section, "Honest scores lie on the dotted line", plots.calibration(metrics.calibration))


def _card_panels(manifest: Manifest) -> Iterator[_Panel]:
    yield from map(_Panel, card_sections(manifest))
    for role, backbone in manifest.about.backbones.items():
        if backbone.layers:
            rows = [(own.layer, f"{own.error:.3f}", "INT8" if own.int8 else "float") for own in backbone.layers]
            note = "The feature error that each layer alone would cause in INT8."
            section = Section(f"Error by layer in {role}", [note], [("layer", "error", "runs in"), *rows])
            yield _Panel(section, "Orange layers stay in float", plots.layer_errors(backbone.layers))


def _thumbnail(path: str) -> bytes:
    image = Photo(path).overview()[0]
    image.thumbnail((160, 160))
    return as_jpeg(image, 80)
