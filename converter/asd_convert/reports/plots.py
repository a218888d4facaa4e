"""The report's plots, as SVG."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from asd_convert.evidence.evaluation import Evaluation
from asd_runtime.console import printable
from asd_runtime.manifest import Manifest

_BLUE, _ORANGE = "#2166ac", "#e08214"
# Names are drawn by the browser, in any script, and are never read as formulas.
_STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def plots(manifest: Manifest, evaluation: Evaluation) -> dict[str, bytes]:
    """By caption."""
    with matplotlib.rc_context(_STYLE):
        return {caption: _svg(axes.figure) for caption, axes in _charts(manifest, evaluation)}


def _charts(manifest: Manifest, evaluation: Evaluation) -> Iterator[tuple[str, Any]]:
    for role, backbone in manifest.about["backbones"].items():
        if layers := backbone["layers"][::-1]:
            axes = _axes("estimated feature error in INT8", "")
            colours = [_BLUE if layer["int8"] else _ORANGE for layer in layers]
            axes.barh([layer["layer"] for layer in layers], [layer["error"] for layer in layers], color=colours)
            axes.tick_params("y", labelsize=8)
            yield f"Error by layer in {role}: the precision search left orange layers in float", axes
    if stages := {stage: ms for stage, ms in reversed(evaluation.latency_ms.items()) if stage != "total"}:
        axes = _axes("median ms on one thread of the evaluating machine", "")
        axes.bar_label(axes.barh(list(stages), list(stages.values()), color=_BLUE), fmt=" %.1f")
        yield "Latency by stage", axes
    if metrics := evaluation.metrics or evaluation.cross_validation:
        names = [printable(name)[:30] for name in evaluation.classes]
        yield "Confusion matrix", _confusion(metrics["confusion"], names)
        axes = _axes("false positive rate", "true positive rate", diagonal=True)
        axes.legend([axes.plot(*curve)[0] for curve in metrics["roc"].values()], names, loc="lower right")
        yield "ROC, each class against the rest", axes
        axes, bins = (
            _axes(f"the label's score ({manifest.head.scores})", "share of labels that are right", diagonal=True),
            metrics["calibration"]["bins"],
        )
        axes.plot([own["score"] for own in bins], [own["right"] for own in bins], "o-", color=_BLUE)
        for own in bins:
            axes.annotate(own["photos"], (own["score"], own["right"]), (4, -12), textcoords="offset points")
        yield "Calibration, with the number of photos at each point", axes


def _axes(across: str, up: str, *, diagonal: bool = False) -> Any:
    axes = Figure((5, 4), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    if diagonal:
        axes.plot([0, 1], [0, 1], ":", color="grey")
    return axes


def _confusion(matrix: list[list[int]], names: list[str]) -> Any:
    axes, most = _axes("label", "true class"), max(map(max, matrix))
    axes.pcolormesh(matrix, cmap="Blues", vmin=0)
    middles = [index + 0.5 for index in range(len(names))]
    axes.set_xticks(middles, names, rotation=20, ha="right")
    axes.set_yticks(middles, names)
    axes.invert_yaxis()
    for y, row in zip(middles, matrix, strict=True):
        for x, count in zip(middles, row, strict=True):
            axes.text(x, y, count, ha="center", va="center", color="white" if count > most / 2 else "black")
    return axes


def _svg(figure: Figure) -> bytes:
    figure.savefig(stream := io.BytesIO(), format="svg", metadata={"Date": None})
    return stream.getvalue()
