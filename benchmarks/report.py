"""Write docs/performance.md and its plot from the prepared steps and the timings. What was not run is named."""

from __future__ import annotations

import argparse
import importlib.metadata
from pathlib import Path

import jinja2

from asd_runtime.machine import describe_processor
from asd_runtime.threads import usable_cores
from benchmarks import builds, crops, mediapipe_stage, plot, search
from benchmarks.results import Results
from benchmarks.steps import all_steps
from benchmarks.tables import TABLES, with_interval
from benchmarks.work import is_done

_LIBRARIES = ("ai-edge-litert", "onnxruntime", "opencv-python-headless", "pillow", "torch", "timm")


def write_page(results: Results, folder: Path) -> None:
    points = plot.points_of(results)
    if points:
        plot.draw(points, folder / "performance.svg")
    template = jinja2.Template(
        Path(__file__).with_name("performance.md.j2").read_text(encoding="utf-8"),
        keep_trailing_newline=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES} | {"mediapipe": mediapipe_stage.VERSION}
    page = template.render(
        {name: render(results) or "Not run." for name, render in TABLES.items()},
        results=results,
        plotted=bool(points),
        with_interval=with_interval,
        processor=describe_processor(),
        cores=usable_cores(),
        versions=", ".join(f"{name} {version}" for name, version in versions.items()),
        builds=builds,
        crops=crops,
        search=search,
        not_run=list(dict.fromkeys(step.topic or f"`{step.name}`" for step in all_steps() if not is_done(step.name))),
    )
    (folder / "performance.md").write_text(page, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN.json", help="later files override earlier ones")
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parents[1] / "docs", metavar="DIR")
    options = parser.parse_args()
    write_page(Results(options.runs), options.output)


if __name__ == "__main__":
    main()
