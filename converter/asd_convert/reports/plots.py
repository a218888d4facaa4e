"""The report's plots, as SVG."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from asd_convert.evidence.confidence import Calibration, ConfidenceLevel
from asd_runtime.about import LayerError
from asd_runtime.console import printable

P = ParamSpec("P")

_BLUE = "#2166ac"
_ORANGE = "#e08214"
_MOST_COUNTED_CLASSES = 12  # more leave no room for a number in each cell
# Names are drawn by the browser, in any script, and are never read as formulas.
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "asd-edge",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _as_svg(draw: Callable[P, Axes]) -> Callable[P, bytes]:
    def drawn(*arguments: P.args, **options: P.kwargs) -> bytes:
        stream = io.BytesIO()
        with matplotlib.rc_context(_STYLE):
            figure = draw(*arguments, **options).figure
            assert isinstance(figure, Figure)
            figure.savefig(stream, format="svg", metadata={"Date": None})
        return stream.getvalue()

    return drawn


@_as_svg
def confidence(levels: list[ConfidenceLevel]) -> Axes:
    axes = _axes("share of photos answered", "accuracy of the answers")
    answered = [level.answered for level in levels]
    accuracies = [level.accuracy.value or 0 for level in levels]
    lows = [level.accuracy.low or 0 for level in levels]
    highs = [level.accuracy.high or 1 for level in levels]
    axes.fill_between(answered, lows, highs, color=_BLUE, alpha=0.12, linewidth=0)
    axes.plot(answered, accuracies, "o-", color=_BLUE)
    room = max((answered[0] - answered[-1]) / 12, 1e-3)
    last_named = 2.0
    for level, share, accuracy in zip(levels, answered, accuracies, strict=True):
        if last_named - share >= room:
            axes.annotate(f"{level.min_confidence:g}", (share, accuracy), (0, 7), textcoords="offset points")
            last_named = share
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


@_as_svg
def calibration(found: Calibration) -> Axes:
    axes = _axes("the label's score", "share of labels that are right", diagonal=True)
    axes.plot([own.score for own in found.bins], [own.right for own in found.bins], "o-", color=_BLUE)
    return axes


@_as_svg
def roc(curves: dict[str, list[list[float]]]) -> Axes:
    axes = _axes("false positive rate", "true positive rate", diagonal=True)
    lines = [axes.plot(*curve)[0] for curve in curves.values()]
    axes.legend(lines, _short(list(curves)), loc="lower right", ncols=1 + len(curves) // 11, fontsize=8)
    return axes


@_as_svg
def confusion(matrix: list[list[int]], classes: list[str]) -> Axes:
    axes = _axes("label", "true class")
    axes.pcolormesh(matrix, cmap="Blues", vmin=0)
    middles = [index + 0.5 for index in range(len(classes))]
    axes.set_xticks(middles, _short(classes), rotation=20, ha="right")
    axes.set_yticks(middles, _short(classes))
    axes.invert_yaxis()
    if len(classes) <= _MOST_COUNTED_CLASSES:
        dark = max(map(max, matrix)) / 2
        for y, row in zip(middles, matrix, strict=True):
            for x, count in zip(middles, row, strict=True):
                axes.text(x, y, str(count), ha="center", va="center", color="white" if count > dark else "black")
    return axes


@_as_svg
def latency(stages: dict[str, float]) -> Axes:
    axes = _axes("median ms", "")
    axes.bar_label(axes.barh(list(stages), list(stages.values()), color=_BLUE), fmt=" %.1f")
    axes.invert_yaxis()
    return axes


@_as_svg
def layer_errors(layers: list[LayerError]) -> Axes:
    axes = _axes("estimated feature error in INT8", "")
    colours = [_BLUE if layer.int8 else _ORANGE for layer in layers]
    axes.barh([layer.layer for layer in layers], [layer.error for layer in layers], color=colours)
    axes.tick_params("y", labelsize=8)
    axes.invert_yaxis()
    return axes


def _axes(across: str, up: str, *, diagonal: bool = False) -> Axes:
    axes = Figure((4.6, 3.3), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    if diagonal:
        axes.plot([0, 1], [0, 1], ":", color="grey")
    return axes


def _short(names: list[str]) -> list[str]:
    return [printable(name)[:30] for name in names]
