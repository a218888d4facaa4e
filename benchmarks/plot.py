"""Accuracy against time and against size, for every recipe and the fine-tuned peer."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from benchmarks import peers
from benchmarks.answers import Accuracy
from benchmarks.builds import Build
from benchmarks.results import Results
from benchmarks.tables import MEGABYTE

_COLOURS = {"compact": "#d55e00", "aff-svm": "#0072b2", "edlm": "#009e73", "dual-stream": "#cc79a7"}


@dataclass(frozen=True)
class Point:
    name: str
    accuracy: Accuracy
    ms: float
    megabytes: float


def points_of(results: Results) -> list[Point]:
    times = results.usual.ms
    points = [
        Point(recipe, built.answers.accuracy, times[Build(recipe).name], built.bytes / MEGABYTE)
        for recipe, built in results.recipes.items()
        if Build(recipe).name in times
    ]
    if (peer := results.peer) and peers.SMALL_PEER in times:
        points.append(Point(peers.SMALL_PEER, peer.answers.accuracy, times[peers.SMALL_PEER], peer.bytes / MEGABYTE))
    return points


def draw(points: list[Point], path: Path) -> None:
    figure = Figure((9, 4), layout="constrained")
    by_time, by_size = figure.subplots(1, 2, sharey=True)
    for point in points:
        accuracy = point.accuracy
        interval = [[accuracy.value - accuracy.low], [accuracy.high - accuracy.value]]
        colour = _COLOURS.get(point.name.removesuffix("-lite"), "#777777")
        shape = "o" if point.name.endswith("-lite") else "s"
        by_time.errorbar(point.ms, accuracy.value, interval, fmt=shape, color=colour, lw=0.7, label=point.name)
        by_size.errorbar(point.megabytes, accuracy.value, interval, fmt=shape, color=colour, lw=0.7)
    by_time.set_xlabel("ms from a 640 x 480 JPEG to the result (TFLite, one thread)")
    by_time.set_ylabel("accuracy, with its 95% interval")
    by_time.yaxis.set_major_formatter(PercentFormatter(1))
    by_size.set_xlabel("file, MB")
    for axes in (by_time, by_size):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.2)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "asd-edge"}):
        figure.savefig(path, metadata={"Date": None})
