"""python -m benchmarks.report RUN.json...: write docs/performance.md and its plot. Later files override earlier."""

from __future__ import annotations

import importlib.metadata
import json
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from tabulate import tabulate

from asd_runtime.bench import PAPER_MS
from asd_runtime.machine import describe_processor

DOCS = Path(__file__).parents[1] / "docs"
OURS = ("ours tflite", "ours onnx")
STRICT = "best stock, with our face stage"
USABLE_ERROR = 0.25
Row = Sequence[object]


class Results:
    def __init__(self, paths: Iterable[str]) -> None:
        runs = {run["fullname"]: run for path in paths for run in json.loads(Path(path).read_text())["benchmarks"]}
        self.runs = [run for run in runs.values() if run["extra_info"]]

    def __call__(self, test: str, **wanted: object) -> list[dict[str, Any]]:
        """Each run's parameters and facts, in one dictionary."""
        found = [
            (run["params"] or {}) | run["extra_info"]
            for run in self.runs
            if run["name"].partition("[")[0] == f"test_{test}"
        ]
        return [run for run in found if wanted.items() <= run.items()]


def table(header: str, rows: Iterable[Row]) -> str:
    cells = [[f"{cell:.1f}" if isinstance(cell, float) else cell for cell in row] for row in rows]
    return tabulate(cells, header.split("|"), "github", disable_numparse=True)


def times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"


def ratios(ms: dict[str, float], peer: str) -> str:
    return " / ".join(times(ms[peer] / ms[label]) for label in OURS) if peer in ms else "not run"


def both(values: dict[str, float], unit: float = 1, digits: int = 1) -> str:
    return " / ".join(f"{values[label] / unit:.{digits}f}" for label in OURS)


def recipe_rows(results: Results) -> Iterator[Row]:
    for run in results("recipe"):
        ms = run["ms"]
        peers = (
            f"{ms[peer]:.0f} ms: {ratios(ms, peer)}" if peer in ms else "not run"
            for peer in ("best stock", STRICT, "paper style")
        )
        yield run["name"], run["size"], both(ms), *peers, f"{min(run['same'].values()):.0%}"


def backbone_rows(results: Results) -> Iterator[Row]:
    runs = results("backbone")
    for route in dict.fromkeys(route for run in sorted(runs, key=lambda run: -len(run["ms"])) for route in run["ms"]):
        cells = [
            ""
            if route not in run["ms"]
            else f"{run['ms'][route]:.1f}"
            + ("" if run["random"] or "fp32" in route else f" ({run['errors'][route]:.3f})")
            for run in runs
        ]
        yield route, *cells


def backbone_ratio_rows(results: Results) -> Iterator[Row]:
    for run in results("backbone"):
        ms = run["ms"]
        usable = [
            route
            for route in ms
            if route.startswith(("LiteRT", "ONNX")) and (run["random"] or run["errors"][route] <= USABLE_ERROR)
        ]
        stock, ours = (
            min(usable, key=ms.__getitem__),
            min((route for route in ms if route.startswith("ours")), key=ms.__getitem__),
        )
        pairs = ((stock, ours), ("LiteRT static int8", "ours tflite int8"), ("OpenVINO + NNCF int8", ours))
        yield run["name"], ours, stock, *(times(ms[peer] / ms[own]) for peer, own in pairs)


def small_stage_rows(results: Results) -> Iterator[Row]:
    for run in results("decoding_filters_and_head"):
        ms = run["ms"]
        ours, stock = (ms[f"{side} pixels"] + ms[f"{side} head"] for side in ("ours", "stock"))
        parts = (f"{ms[f'ours {part}']:.2f} / {ms[f'stock {part}']:.2f}" for part in ("pixels", "head"))
        yield run["name"], run["size"], run["rows"], *parts, times(stock / ours)


def build_rows(results: Results) -> Iterator[Row]:
    for run in sorted(results("build"), key=lambda run: run["photos"]):
        first, second = run["first"]["seconds"], run["ms"]["second build"] / 1000
        yield (
            run["name"],
            run["photos"] or "the set itself",
            run["rows"],
            round(first),
            round(run["first"]["peak_mib"]),
            second,
            times(first / second),
        )


def command_rows(results: Results) -> Iterator[Row]:
    for run in sorted(results("command"), key=lambda run: (run["command"], run["photos"])):
        yield run["command"], run["photos"], *(ms / 1000 for ms in run["ms"].values())


def gate_rows(results: Results) -> Iterator[Row]:
    for run in results("accuracy"):
        for form, gate in run["gates"].items():
            errors = ", ".join(
                f"{role} {error:.3f}" for role, error in gate["feature_errors"].items() if role in ("cnn", "vit")
            )
            yield (
                run["name"],
                form,
                gate["bytes"] / 2**20,
                f"{gate['int8_share']:.0%}",
                f"{gate['agreement']:.1%} of {gate['photos']}",
                errors,
            )


def search_rows(run: dict[str, Any]) -> Iterator[Row]:
    for member, found in run["fitness"].items():
        wins = sum(ours < blind for ours, blind in zip(found["cpo"], found["random"], strict=True))
        yield (
            member.upper(),
            *(f"{statistics.mean(own):.4f}" for own in found.values()),
            f"{wins} of {len(found['cpo'])}",
        )


def tables(results: Results) -> dict[str, str]:
    usual = results("recipe", size="640 x 480")
    stages = ("decode", "face", "crop", "filters", "cnn", "vit", "head", "total")
    many = [(run["name"], run["photos"], run["ms"]) for run in results("many_photos")]
    ways = ("one core", "two cores", "predict, two threads", "command line")
    return {
        "recipes": table(f"recipe|photo|ours, ms|best stock|{STRICT}|paper style|same labels", recipe_rows(results)),
        "claim": table(
            "recipe|ours, s|0.85 s is",
            ((run["name"], both(run["ms"], 1000, 3), ratios(run["ms"] | {"": PAPER_MS}, "")) for run in usual),
        ),
        "stages": table(
            "|".join(("recipe", *stages)),
            ((run["name"], *(run["stages"].get(stage, "") for stage in stages)) for run in usual),
        ),
        "backbones": table("|".join(("route", *(run["name"] for run in results("backbone")))), backbone_rows(results)),
        "backbone_ratios": table(
            "backbone|our fastest|fastest usable stock|against it|our TFLite INT8 against stock's|against OpenVINO",
            backbone_ratio_rows(results),
        ),
        "faces": table(
            "stage|route|ms", ((run["stage"], *pair) for run in results("face_stage") for pair in run["ms"].items())
        ),
        "small_stages": table(
            "recipe|photo|training rows|decoding to filters, ms|head, ms|together", small_stage_rows(results)
        ),
        "cold": table(
            "recipe|ours, s|paper style, s|ratio|peak MiB",
            (
                (
                    run["name"],
                    both(run["ms"], 1000, 2),
                    run["ms"]["paper style"] / 1000,
                    ratios(run["ms"], "paper style"),
                    both(run["peak_mib"], 1, 0),
                )
                for run in results("cold_start")
            ),
        ),
        "many": table(
            "|".join(("recipe", *ways, "two cores against one")),
            (
                (name, *(ms[way] / photos for way in ways), times(ms["one core"] / ms["two cores"]))
                for name, photos, ms in many
            ),
        ),
        "commands": table("command|photos|command line, s|Python, s", command_rows(results)),
        "builds": table("recipe|photos|training rows|first, s|peak MiB|second, s|ratio", build_rows(results)),
        "gates": table("recipe|format|MiB|multiply-adds in INT8|agreement|feature error", gate_rows(results)),
        "accuracy": table(
            "recipe|photos|accuracy|95% interval",
            (
                (
                    run["name"],
                    run["photos"],
                    "{value:.1%}".format(**run["accuracy"]),
                    "{low:.1%} to {high:.1%}".format(**run["accuracy"]),
                )
                for run in results("accuracy")
            ),
        ),
        "search": table(
            "classifier|porcupine|random|porcupine wins", (row for run in results("search") for row in search_rows(run))
        ),
    }


def plot(results: Results) -> None:
    runs, colours = results("recipe", size="640 x 480"), ("#2166ac", "#67a9cf", "#878787", "#b0b0b0", "#d9d9d9")
    figure = Figure((8, 5), layout="constrained")
    axes = figure.subplots()
    for place, (label, colour) in enumerate(zip((*OURS, STRICT, "best stock", "paper style"), colours, strict=True)):
        bars = axes.barh(
            [6 * row + place for row in range(len(runs))],
            [run["ms"][label] for run in runs],
            1,
            color=colour,
            label=label,
        )
        axes.bar_label(bars, fmt=" %.0f", fontsize=8)
    axes.set_yticks([6 * row + 2 for row in range(len(runs))], [run["name"] for run in runs])
    axes.set_xlabel("ms from a 640 x 480 JPEG to the result, on one thread")
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "asd-edge"}):
        figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


def main(paths: list[str]) -> None:
    results, libraries = (
        Results(paths),
        "ai-edge-litert onnxruntime openvino nncf torch tensorflow scikit-learn opencv-python-headless pillow".split(),
    )
    template = jinja2.Template(
        Path(__file__).with_name("performance.md.j2").read_text(),
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in libraries)
    routes = {name: route for run in results("recipe") for name, route in run["routes"].items()}
    page = template.render(
        tables(results), results=results, processor=describe_processor(), versions=versions, routes=routes
    )
    (DOCS / "performance.md").write_text(page)
    plot(results)


if __name__ == "__main__":
    main(sys.argv[1:])
