"""One self-contained HTML report."""

from __future__ import annotations

import base64

import jinja2

from asd_convert.evidence.evaluation import Evaluation
from asd_convert.pictures.augment import as_jpeg
from asd_convert.reports.card import card_sections
from asd_convert.reports.plots import plots
from asd_convert.reports.sections import evaluation_sections
from asd_convert.support.files import PathLike, write_file
from asd_runtime.bundle import read_bundle
from asd_runtime.console import NOT_A_DIAGNOSIS, printable
from asd_runtime.photo import Photo

_MOST_PHOTOS = 48


def write_report(bundle: PathLike, evaluation: Evaluation, output: PathLike, *, photos: bool = False) -> None:
    """With `photos`, the page also shows the photos that got a wrong label."""
    manifest = read_bundle(bundle).manifest
    mistakes = [row for row in evaluation.predictions if photos and row["label"] not in (None, row["truth"])][
        :_MOST_PHOTOS
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asd_convert.reports", ""), autoescape=True, trim_blocks=True
    )
    environment.filters |= {"base64": lambda content: base64.b64encode(content).decode(), "printable": printable}
    sections = {section.title: section for section in (*card_sections(manifest), *evaluation_sections(evaluation))}
    page = environment.get_template("page.html.j2").render(
        recipe=manifest.recipe,
        notice=NOT_A_DIAGNOSIS,
        alarms=evaluation.alarms,
        sections=sections.values(),
        plots=plots(manifest, evaluation),
        mistakes=[(row, _thumbnail(row["file"])) for row in mistakes],
    )
    write_file(output, page.encode())


def _thumbnail(path: str) -> bytes:
    image = Photo(path).overview()[0]
    image.thumbnail((160, 160))
    return as_jpeg(image, 80)
