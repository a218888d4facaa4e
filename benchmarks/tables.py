"""The page's tables, in Markdown. A table without rows is empty."""

from __future__ import annotations

import functools
import itertools
import statistics
from collections.abc import Callable, Iterator

from tabulate import tabulate

from benchmarks import backbones, builds, peers, photos
from benchmarks.answers import Accuracy, Answers
from benchmarks.builds import FORMATS, Build
from benchmarks.results import Results, Timing
from benchmarks.routes import Route, prepared_routes

Rows = Iterator[dict[str, str]]
TABLES: dict[str, Callable[[Results], str]] = {}
MEGABYTE = 1e6
_MISSING = "-"
_STAGES = ("decode", "face", "crop", "filters", "cnn", "vit", "head")


def table(rows_of: Callable[[Results], Rows]) -> Callable[[Results], str]:
    """Makes a generator of rows a table, which the template knows by the generator's name."""

    @functools.wraps(rows_of)
    def render(results: Results) -> str:
        rows = list(rows_of(results))
        return tabulate(rows, "keys", "github", disable_numparse=True) if rows else ""

    TABLES[rows_of.__name__] = render
    return render


def with_interval(accuracy: Accuracy) -> str:
    return f"{accuracy.value:.1%} ({100 * accuracy.low:.1f} to {100 * accuracy.high:.1f})"


@table
def recipes(results: Results) -> Rows:
    for recipe, built in results.recipes.items():
        yield {
            "recipe": f"`{recipe}`",
            "accuracy (95% interval)": with_interval(built.answers.accuracy),
            "ms": _both_formats(results.usual, recipe, _ms),
            "file, MB": _megabytes(built.bytes),
            "resident, MB": f"{built.resident_bytes / MEGABYTE:.0f}",
        }
    if results.peer:
        yield {
            "recipe": f"{peers.SMALL_PEER}, fine-tuned",
            "accuracy (95% interval)": with_interval(results.peer.answers.accuracy),
            "ms": _ms(results.usual.ms.get(peers.SMALL_PEER)),
            "file, MB": _megabytes(results.peer.bytes),
        }


@table
def speedups(results: Results) -> Rows:
    pairs = [("compact", peer + engines) for peer in peers.COMPACTS_PEERS for engines in ("", peers.WITHOUT_OPENVINO)]
    pairs.append(("compact", peers.SAME_NETWORK))
    pairs += [(recipe, f"stock {recipe.removesuffix('-lite')}") for recipe in builds.RECIPES if recipe != "compact"]
    for recipe, peer in pairs:
        if recipe in results.recipes and peer in results.usual.ms:
            cells = {size: _speedup(results.timing(f"recipes[{size}]"), recipe, peer) for size in photos.SIZES}
            yield {"recipe": f"`{recipe}`", "against": peer} | cells


@table
def peer_times(results: Results) -> Rows:
    for name in (name for name in results.usual.ms if name.startswith("stock")):
        yield {"peer": name} | {
            f"{size}, ms": _ms(results.timing(f"recipes[{size}]").ms.get(name)) for size in photos.SIZES
        }


@table
def stages(results: Results) -> Rows:
    for recipe in results.recipes:
        name = Build(recipe).name
        if times := results.usual.stages.get(name):
            row = {"recipe": f"`{recipe}`"} | {stage: _ms(times.get(stage)) for stage in _STAGES}
            others = (size for size in photos.SIZES if size != photos.USUAL_SIZE)
            yield row | {f"all, at {size}": _ms(results.timing(f"recipes[{size}]").ms.get(name)) for size in others}


@table
def steadiness(results: Results) -> Rows:
    def row(name: str, answers: Answers) -> dict[str, str]:
        return {
            "recipe": name,
            "changed by a 1-pixel shift": f"{answers.changed_by_shift:.2%}",
            "by JPEG 90": f"{answers.changed_by_jpeg:.2%}",
            "calibration error": _decimal(answers.calibration_error),
        }

    yield from (row(f"`{recipe}`", built.answers) for recipe, built in results.recipes.items())
    if results.peer:
        yield row(f"{peers.SMALL_PEER}, fine-tuned", results.peer.answers)


@table
def gates(results: Results) -> Rows:
    for build in builds.prepared_builds():
        if built := results.built(build):
            gate = built.gate
            low, high = gate.agreement_interval or (0, 1)
            yield {
                "recipe": f"`{build.recipe}`",
                "format": build.file_format,
                "multiply-adds in INT8": f"{built.int8_share:.0%}",
                "agreement": with_interval(Accuracy(gate.photos, gate.agreement, low, high)),
                "originals that agree": f"{gate.originals_agreeing} of {gate.originals}",
                "feature error": _decimal(max(gate.feature_errors.values())),
                "leak attack's AUC": _decimal(gate.leak_auc, 2),
            }


@table
def face_stages(results: Results) -> Rows:
    for (recipe, built), smallest in itertools.product(results.recipes.items(), builds.SMALLEST_FACES):
        times = results.timing(f"frames_without_a_face[{smallest}]").ms
        name = Build(recipe).name
        if whole := times.get(f"{name}, face"):
            is_default = smallest == builds.SMALLEST_FACES[0]
            empty = {scene: times[f"{name}, {scene}"] for scene in ("plain", "cluttered")}
            yield {
                "stage": f"`{built.face_stage}`, in `{recipe}`",
                "`face.smallest`": str(smallest),
                "finds the one face": f"{built.answers.labelled:.2%}" if is_default else _MISSING,
            } | {f"{scene} frame": f"{_ms(ms)} ({ms / whole:.2f}x)" for scene, ms in empty.items()}


@table
def video(results: Results) -> Rows:
    for motion, file_format in itertools.product(("moving", "still"), FORMATS):
        times = results.timing(f"video[{motion}]").ms
        name = Build("compact", file_format).name
        if track := times.get(f"{name}, track"):
            predict = times[f"{name}, predict"]
            yield {
                "face": motion,
                "format": file_format,
                "`predict`, ms": _ms(predict / photos.CLIP_FRAMES),
                "`track`, ms": _ms(track / photos.CLIP_FRAMES),
                "ratio": f"{predict / track:.2f}x",
            }


@table
def single_files(results: Results) -> Rows:
    times = results.timing("single_files").ms
    for single in map(builds.SingleFile, FORMATS):
        name = Build("compact", single.file_format).name
        if own := times.get(f"{name}, one file"):
            yield {
                "format": single.file_format,
                "file, MB": _megabytes(single.path.stat().st_size),
                "ms": _ms(own),
                "its time against `predict`'s": f"{own / times[f'{name}, predict']:.2f}x",
                "same status and label": with_interval(results.agreement(single)),
            }


@table
def browser(results: Results) -> Rows:
    times = results.timing("browser").ms
    for name, ms in times.items():
        yield {
            "contender": name,
            "ms": _ms(ms),
            "speed against MediaPipe Tasks": f"{times['MediaPipe Tasks'] / ms:.2f}x",
        }


@table
def backbone_routes(results: Results) -> Rows:
    for backbone in backbones.ALL:
        if row := _backbone_row(backbone, results.timing(f"backbone[{backbone.key}]").ms):
            yield row


@table
def build_costs(results: Results) -> Rows:
    larger = [Build("compact", photos=factor * builds.MANY_PHOTOS) for factor in (1, 10)]
    for build in (*larger, *map(Build, builds.RECIPES)):
        if built := results.built(build):
            yield {
                "recipe": f"`{build.recipe}`",
                "photos": f"{built.cost.photos:,}",
                "cores": str(built.cost.cores),
                "seconds": f"{built.cost.seconds:.0f}",
                "peak, MB": f"{built.cost.peak_bytes / MEGABYTE:,.0f}",
                "again, seconds": f"{built.cost.seconds_again:.1f}",
            }


@table
def searches(results: Results) -> Rows:
    for found in results.searches.members if results.searches else ():
        wins = sum(own < blind for own, blind in zip(found.porcupine, found.random, strict=True))
        yield {
            "classifier": found.member.upper(),
            "porcupine": f"{statistics.mean(found.porcupine):.4f}",
            "random": f"{statistics.mean(found.random):.4f}",
            "porcupine wins": f"{wins} of {len(found.random)}",
        }


def _backbone_row(backbone: backbones.Backbone, times: dict[str, float]) -> dict[str, str]:
    def timed(*steps: str) -> list[Route]:
        """The fastest first."""
        routes = [route for route in prepared_routes(*steps) if route.name in times]
        return sorted(routes, key=lambda route: times[route.name])

    def cell(route: Route) -> str:
        error = "" if route.is_exact else f" ({route.error:.3f})"
        return _ms(times[route.name]) + error

    stock = timed(backbone.stock_step, backbone.openvino_step)
    if not stock:
        return {}
    best = next(route for route in stock if route.usable)
    portable = next(route for route in timed(backbone.stock_step) if route.usable)
    quantized = [route for route in stock if "float" not in route.name]
    truest = min(quantized, key=lambda route: route.error)
    our_steps = [backbone.our_step(file_format) for file_format in FORMATS]
    ours = timed(*our_steps)
    by_name = {route.name: cell(route) for route in ours}
    return {
        "backbone": backbone.key + (", distilled" if backbone.weights else ""),
        "our TFLite": by_name.get("ours tflite", _MISSING),
        "our ONNX": by_name.get("ours onnx", _MISSING),
        "multiply-adds in INT8": " / ".join(f"{own.int8_share:.0%}" for own in prepared_routes(*our_steps)),
        "fastest usable stock": f"{cell(best)}, {best.name}",
        "speed against it": f"{times[best.name] / times[ours[0].name]:.2f}x" if ours else _MISSING,
        "without OpenVINO": f"{cell(portable)}, {portable.name}",
        "speed against that": f"{times[portable.name] / times[ours[0].name]:.2f}x" if ours else _MISSING,
        "size against that": f"{ours[0].bytes / portable.bytes:.0%}" if ours else _MISSING,
        "fastest stock INT8": cell(quantized[0]),
        "truest stock INT8": cell(truest),
    }


def _both_formats(timing: Timing, recipe: str, show: Callable[[float], str]) -> str:
    times = [timing.ms.get(Build(recipe, file_format).name) for file_format in FORMATS]
    return " / ".join(show(ms) if ms else _MISSING for ms in times)


def _speedup(timing: Timing, recipe: str, peer: str) -> str:
    return _both_formats(timing, recipe, lambda ms: f"{timing.ms[peer] / ms:.2f}x") if peer in timing.ms else _MISSING


def _ms(value: float | None) -> str:
    return _decimal(value, 2 if value and value < 10 else 1)


def _megabytes(size: int) -> str:
    return _decimal(size / MEGABYTE, 2 if size < 10 * MEGABYTE else 1)


def _decimal(value: float | None, digits: int = 3) -> str:
    return _MISSING if value is None else f"{value:.{digits}f}"
