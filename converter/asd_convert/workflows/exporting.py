"""`export` and `build`: from a checkpoint to a bundle that has passed the gate."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import dacite
import numpy as np

from asd_convert.conversion.targets import DEFAULT_TARGET, find_target
from asd_convert.data.dataset import Sample, read_samples
from asd_convert.data.identity import Identities, describe_samples, groups_of, identify, related
from asd_convert.data.seen import record, record_path
from asd_convert.data.splits import set_aside
from asd_convert.errors import DataError, GateError, UsageError
from asd_convert.evidence.gate import GateReport, Reference, run_gate
from asd_convert.quantize.budget import Budget
from asd_convert.support.cache import Entry, cached
from asd_convert.support.checks import failures
from asd_convert.support.files import PathLike, check_output, sha256, write_file
from asd_convert.support.progress import log
from asd_convert.workflows.checkpoint import Checkpoint, load_checkpoint
from asd_convert.workflows.fitting import FitResult, fit
from asd_runtime.about import About, BackboneRecord, _Keyed
from asd_runtime.archive import MANIFEST
from asd_runtime.bundle import Bundle
from asd_runtime.errors import AsdError
from asd_runtime.limits import MAX_BUNDLE_BYTES
from asd_runtime.manifest import Manifest

_AIM = 0.05  # about where a head's labels stop flipping
_DECODING_ERROR = 0.04
_INT8_SHARE = 0.8
_SEARCH_MARGIN = 0.88  # the gate's photos differ from the search's
_LEAST_CALIBRATION_PHOTOS = 8


@dataclass(frozen=True)
class ExportOptions:
    format: str = "tflite"
    precision: str | None = None  # None: INT8, unless float is faster on the target
    target: str = DEFAULT_TARGET
    min_agreement: float = 0.98
    max_error: float = 0.10
    model_version: str | None = None

    def __post_init__(self) -> None:
        find_target(self.target).precision(self.format, self.precision)
        if not (0 <= self.min_agreement <= 1 and self.max_error > 0):
            raise UsageError("min-agreement is a share from 0 to 1, such as 0.98, and max-error must be above 0")
        version = self.model_version
        if version is not None and not (version.strip() and version.isprintable() and len(version) <= 100):
            raise UsageError("the model version must be one line of 1 to 100 characters, such as 1.4.0")


@dataclass(frozen=True)
class PhotoCounts(_Keyed):
    """How the data's photos were used."""

    fitted: int | None  # those that were fitted on, or whose subjects were; None if that is unknown
    calibration: int
    gate: int


@dataclass(frozen=True)
class ExportResult:
    bundle: Path
    gate: GateReport
    photos: PhotoCounts
    fit: FitResult | None = None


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
    """Fit, then export."""
    check_output(output, data, recipe, *(weights or {}).values())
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
    """Convert, pack and gate. If the gate fails, GateError is raised and nothing is written."""
    check_output(output, data, None if isinstance(checkpoint, Checkpoint) else checkpoint)
    fitted = checkpoint if isinstance(checkpoint, Checkpoint) else load_checkpoint(checkpoint)
    samples, options = read_samples(data), options or ExportOptions()
    fields, members = fitted.entry()
    inputs = [
        fields,
        {name: sha256(content) for name, content in members.items()},
        describe_samples(samples),
        asdict(options),
    ]
    fields, members = cached("exporting", inputs, lambda: _export(fitted, samples, options, offline))
    write_file(record_path(output), members["seen"])
    write_file(output, members["bundle"])
    return ExportResult(Path(output), dacite.from_dict(GateReport, fields["gate"]), PhotoCounts(**fields["photos"]))


def _export(checkpoint: Checkpoint, samples: list[Sample], options: ExportOptions, offline: bool) -> Entry:
    from asd_convert.conversion.calibration import pictures_from, reduction_is_harmless
    from asd_convert.conversion.convert import convert
    from asd_convert.data.extract import Crops
    from asd_convert.faces.graphs import face_graphs
    from asd_convert.workflows.importing import reference_labels
    from asd_convert.workflows.packing import bundle_bytes, with_probes

    recipe, target = checkpoint.recipe, find_target(options.target)
    precision = target.precision(options.format, options.precision)
    faces = face_graphs(recipe.face.stage, options.format, offline=offline)
    calibration, search, gate, seen, counts = _share_out(samples, checkpoint.seen)
    with Crops(recipe) as crops:
        pictures = pictures_from(crops, calibration, search, plain_search=4)
    sources = {role: stored.load() for role, stored in checkpoint.backbones.items()}
    budget = Budget(_AIM, _INT8_SHARE, _SEARCH_MARGIN * options.max_error)
    files = {
        role: convert(source, pictures, options.format, precision, target, budget) for role, source in sources.items()
    }
    backbones = {
        role: dacite.from_dict(BackboneRecord, asdict(sources[role].info) | asdict(converted))
        for role, (_, converted) in files.items()
    }
    about = About(asdict(recipe), precision, checkpoint.training, checkpoint.head.notes, backbones)
    manifest = Manifest(
        recipe=recipe.name,
        classes=checkpoint.classes,
        graph_format="onnx" if options.format == "onnx" else "tflite",
        target=target.name,
        reduced_decoding=reduction_is_harmless(recipe, sources, calibration + search, _DECODING_ERROR),
        face=recipe.face,
        crop=recipe.crop,
        filters=recipe.filters,
        backbones=recipe.roles,
        head=checkpoint.head.spec,
        random_weights=any(source.info.origin == "random" for source in sources.values()),
        tolerances={},
        about=about,
        model_version=options.model_version,
    )
    bundle = Bundle(
        manifest, faces, {role: content for role, (content, _) in files.items()}, checkpoint.head.arrays, {}
    )
    if unfit := failures(target.checks(bundle)):
        raise GateError(f"the bundle does not fit the target: {unfit}. Use INT8 or smaller backbones")
    bundle = with_probes(bundle, sources)
    report = run_gate(
        bundle, Reference(recipe, sources, reference_labels(checkpoint)), gate, options.min_agreement, options.max_error
    )
    if not report.passed:
        raise GateError(
            f"the gate failed, so no bundle was written: {failures(report.checks)}. {_remedy(report, precision)}",
            report,
        )
    content = bundle_bytes(replace(bundle, manifest=replace(bundle.manifest, about=replace(about, gate=report))))
    if len(content) > MAX_BUNDLE_BYTES:
        raise AsdError(
            f"the bundle would be over the limit of {MAX_BUNDLE_BYTES >> 20} MiB: use INT8 or smaller backbones"
        )
    members = {
        "bundle": content,
        "seen": record(zipfile.ZipFile(io.BytesIO(content)).read(MANIFEST), seen, checkpoint.seen is not None),
    }
    return {"gate": asdict(report), "photos": counts}, members


def _remedy(report: GateReport, precision: str) -> str:
    if not report.checks[-1].passed:
        return "Check the labels, and give the gate photos of every class"
    if precision == "int8":
        return (
            "Fit on more photos, so that fewer lie near a class boundary; keep more layers in float with a lower "
            "--max-error, such as 0.05; or export with --precision fp16"
        )
    return "Export with --precision fp32"


def _share_out(
    samples: list[Sample], fitted: Identities | None
) -> tuple[list[Path], list[Path], list[Sample], Identities, dict[str, int | None]]:
    """Photos for calibration, the precision search and the gate; then all that the bundle has seen, and the counts."""
    identities = identify(samples)
    groups, labels = groups_of(identities), np.array([sample.label for sample in samples])
    if fitted is None:
        log.warning("cannot tell which photos the imported models were fitted on; the gate may see some of them")
    known = related(identities, fitted or Identities.empty())
    given = np.array([sample.split for sample in samples])
    tuning = known | (np.isin(given, ("train", "valid")) & (fitted is None) & (given == "test").any())
    if tuning.sum() < _LEAST_CALIBRATION_PHOTOS:
        tuning |= set_aside(labels, groups, ~tuning, 1 / 3, 0)
    tuning = np.isin(groups, groups[tuning])
    if tuning.all() or not tuning.any():
        raise DataError(
            f"the gate needs photos of subjects that fitting and calibration have not seen, and these {len(samples)} "
            "leave none: add photos of other people"
        )
    search = set_aside(labels, groups, tuning, 1 / 3, 0)
    calibration, search = tuning & ~search, search if search.any() else tuning
    counts = {
        "fitted": None if fitted is None else int(known.sum()),
        "calibration": int(tuning.sum()),
        "gate": int((~tuning).sum()),
    }
    log.info("%d photos serve calibration and are left out of the gate, which gets %d", tuning.sum(), (~tuning).sum())
    first, second = ([samples[row].path for row in np.flatnonzero(side)] for side in (calibration, search))
    seen = (fitted or Identities.empty()) + identities[tuning & ~known]
    return first, second, [samples[row] for row in np.flatnonzero(~tuning)], seen, counts
