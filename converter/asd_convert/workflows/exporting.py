"""`export` and `build`: from a checkpoint to a file that has passed the gate, or to the cache's copy of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dacite

from asd_convert.conversion.options import AUTO, ExportOptions
from asd_convert.conversion.shares import Shares
from asd_convert.conversion.targets import find_target
from asd_convert.data.dataset import read_samples
from asd_convert.data.identity import describe_samples
from asd_convert.recipes.recipe_file import load_recipe
from asd_convert.single_file.settings import choose_interface, format_of
from asd_convert.support.cache import Entry, cached
from asd_convert.support.files import PathLike, sha256, write_bundle, write_file
from asd_convert.support.lazy import LazyModule
from asd_convert.support.outputs import check_output
from asd_convert.workflows.checkpoint import Checkpoint, load_checkpoint
from asd_convert.workflows.fitting import FitResult, fit
from asd_runtime.about import GateReport

if TYPE_CHECKING:
    from asd_convert.conversion import calibration as calibrating
    from asd_convert.evidence import own_outputs
    from asd_convert.workflows import drafting, file_releasing, releasing
else:
    calibrating = LazyModule("asd_convert.conversion.calibration")
    own_outputs = LazyModule("asd_convert.evidence.own_outputs")
    drafting = LazyModule("asd_convert.workflows.drafting")
    file_releasing = LazyModule("asd_convert.workflows.file_releasing")
    releasing = LazyModule("asd_convert.workflows.releasing")


@dataclass(frozen=True)
class PhotoCounts:
    """How the data's photos were used."""

    fitted: int | None  # those that were fitted on, or whose subjects were; None if that is unknown
    calibration: int
    gate: int


@dataclass(frozen=True)
class ExportResult:
    bundle: Path
    gate: GateReport
    photos: PhotoCounts
    fit: FitResult | None = None  # only from `build`


def build(
    recipe: PathLike,
    data: PathLike,
    output: PathLike,
    options: ExportOptions | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    seed: int = 0,
    offline: bool = False,
) -> ExportResult:
    """Fit a recipe, then export it.

    Args:
        recipe: A recipe's name, or a TOML file.
        data: A folder with a subfolder for each class, or a CSV of files and labels.
        output: The bundle to write, with its record of seen photos beside it. A name that ends in .tflite or .onnx
            gives the whole pipeline as a single file instead.
        options: The format, the target and the gate's limits.
        settings: Changes to the recipe, by name.
        weights: A file, or "random", for a backbone's role.
        seed: Seeds the splits, the varied copies and the training.
        offline: Never download.

    Raises:
        GateError: The gate failed. Nothing is written, and an earlier bundle stays.

    Example:
        >>> build("compact", "photos", "model.asd", ExportOptions(target="pi4")).gate.agreement
    """
    _check_output(output, data, recipe, *(weights or {}).values())
    choose_interface(load_recipe(recipe, settings), options or ExportOptions(), output)  # refuses before the fit
    fitted = fit(recipe, data, settings=settings, weights=weights, seed=seed, offline=offline)
    return replace(export(fitted.checkpoint, data, output, options, offline=offline), fit=fitted)


def export(
    checkpoint: Checkpoint | PathLike,
    data: PathLike,
    output: PathLike,
    options: ExportOptions | None = None,
    *,
    offline: bool = False,
) -> ExportResult:
    """Convert a checkpoint, put the result through the gate, and write it.

    Args:
        checkpoint: What `fit` or `import_models` returned, or its file.
        data: Labelled photos. Those that were fitted on calibrate, and the others go through the gate.
        output: The bundle to write, with its record of seen photos beside it. A name that ends in .tflite or .onnx
            gives the whole pipeline as a single file instead.
        options: The format, the target and the gate's limits.
        offline: Never download.

    Raises:
        GateError: The gate failed. Nothing is written, and an earlier bundle stays.

    Example:
        >>> export("model.ckpt", "photos", "model.asd", ExportOptions("onnx")).gate.agreement
    """
    asked = options or ExportOptions()
    _check_output(output, data, asked.outputs, None if isinstance(checkpoint, Checkpoint) else checkpoint)
    fitted = checkpoint if isinstance(checkpoint, Checkpoint) else load_checkpoint(checkpoint)
    samples = read_samples(data)
    interface = choose_interface(fitted.recipe, asked, output)
    chosen = _with_format(replace(asked, format=format_of(output) or asked.format), fitted)

    def make(tuning: calibrating.Tuning) -> Entry:
        draft = drafting.draft_bundle(fitted, samples, chosen, tuning, offline=offline)
        if interface:
            content, gate = file_releasing.release_file(draft, interface, offline=offline)
            members = {"file": content}
        else:
            release = releasing.release_bundle(draft)
            gate = release.gate
            members = {"bundle": release.content, "seen": release.record}
        return {"gate": asdict(gate), "photos": asdict(_counts(draft.shares))}, members

    key = [_fingerprint(fitted), describe_samples(samples), _options_key(chosen, fitted), format_of(output)]
    fields, members = cached("exporting", key, lambda: calibrating.UNDER_A_HEAD.with_second_attempt(make))
    if interface:
        write_file(output, members["file"])
    else:
        write_bundle(output, members["bundle"], members["seen"])
    return dacite.from_dict(ExportResult, fields | {"bundle": Path(output)})


def _counts(shares: Shares) -> PhotoCounts:
    return PhotoCounts(
        fitted=None if shares.known is None else int(shares.known.sum()),
        calibration=int(shares.tuning.sum()),
        gate=len(shares.held_out_photos),
    )


def _check_output(output: PathLike, *inputs: PathLike | None) -> None:
    check_output(output, "graph" if format_of(output) else "bundle", *inputs)


def _with_format(options: ExportOptions, checkpoint: Checkpoint) -> ExportOptions:
    """An ONNX file that no reader of ours can hold is packed as it is, so it cannot become TFLite."""
    if options.format != AUTO:
        return options
    from_onnx = any(stored.suffix == ".onnx" for stored in checkpoint.backbones.values())
    return replace(options, format="onnx" if from_onnx and "onnx" in find_target(options.target).formats else "tflite")


def _options_key(options: ExportOptions, checkpoint: Checkpoint) -> dict[str, object]:
    """The user's outputs count by their content."""
    outputs = options.outputs and own_outputs.outputs_key(options.outputs, checkpoint.classes, checkpoint.head.spec)
    return asdict(options) | {"outputs": outputs}


def _fingerprint(checkpoint: Checkpoint) -> list[object]:
    fields, members = checkpoint.entry()
    return [fields, {name: sha256(content) for name, content in members.items()}]
