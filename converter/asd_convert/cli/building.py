"""The commands that make a model: each is one call into the Python API, and the wording of its result."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import asd_convert as api
from asd_convert.cli.outcome import Outcome
from asd_convert.reports.card import held_out_sections, precision_sections
from asd_convert.reports.file_card import interface_section
from asd_convert.reports.sections import Section, gate_section, random_weights_sections
from asd_convert.single_file.contents import is_single_file, read_single_file
from asd_convert.support.lazy import LazyModule
from asd_runtime.bundle import read_bundle
from asd_runtime.errors import AsdError

if TYPE_CHECKING:
    from asd_convert.workflows import demonstration
    from asd_convert.workflows.exporting import ExportResult, PhotoCounts
else:
    demonstration = LazyModule("asd_convert.workflows.demonstration")


def demo(options: Namespace) -> Outcome:
    result = api.demo(options.output, offline=options.offline)
    built = _exported(result.build, asked_precision=None)
    right = sum(row["drawn"] == row["label"] for row in result.predictions)
    score = f"{right} of {len(result.predictions)} got the expression they were drawn with."
    sections = [
        *built.sections,
        Section("Held-out drawn faces", [score, demonstration.NOTICE]),
        Section("Speed", result.bench.lines()),
        Section("Next", [f"asd-run predict {result.build.bundle} {result.build.bundle.parent / 'held-out'}"]),
    ]
    return Outcome({"notice": demonstration.NOTICE, **vars(result), "build": built.facts}, sections)


def build(options: Namespace) -> Outcome:
    export_options = _export_options(options)
    with cluster(options.scheduler):
        result = api.build(options.recipe, options.data, options.output, export_options, **_fit_options(options))
    return _exported(result, options.precision)


def fit(options: Namespace) -> Outcome:
    with cluster(options.scheduler):
        result = api.fit(options.recipe, options.data, options.output, **_fit_options(options))
    facts = result.summary()
    training = result.checkpoint.training
    counts = ", ".join(f"{count} {name}" for name, count in training.photos.items())
    notes = [
        f"Fitted on {counts}.",
        f"{training.held_out} photos are held out for the gate, and {training.left_out} were unusable.",
    ]
    sections = [
        *random_weights_sections(facts["random_weights"]),
        *held_out_sections(training),
        Section(f"Wrote {options.output}", notes),
    ]
    return Outcome({"checkpoint": options.output, **facts}, sections)


def import_models(options: Namespace) -> Outcome:
    checkpoint = api.import_models(
        options.recipe,
        dict(options.weights),
        options.output,
        settings=dict(options.set),
        classes=options.classes,
        offline=options.offline,
    )
    origins = {role: stored.info.origin for role, stored in checkpoint.backbones.items()}
    notes = [f"Classes: {', '.join(checkpoint.classes)}."]
    notes += [f"{role} has {origin} weights." for role, origin in origins.items()]
    facts = {"checkpoint": options.output, "classes": checkpoint.classes, "weights": origins}
    return Outcome(facts, [Section(f"Wrote {options.output}", notes)])


def export(options: Namespace) -> Outcome:
    export_options = _export_options(options)
    result = api.export(options.checkpoint, options.data, options.output, export_options, offline=options.offline)
    return _exported(result, options.precision)


def backbone(options: Namespace) -> Outcome:
    result = api.convert_backbone(
        options.name,
        options.output,
        precision=options.precision,
        calibration=options.calibration,
        weights=options.weights,
        max_error=options.max_error,
        target=options.target,
        seed=options.seed,
        offline=options.offline,
    )
    conversion = result.conversion
    notes = [
        f"uint8 {result.input_shape} to float32 [1, {result.features}], {conversion.scheme}.",
        f"{conversion.int8_share:.0%} of the multiply-adds run in INT8.",
        f"Feature error {result.feature_error:.2g}, on {result.checked_on}.",
    ]
    sections = [
        *precision_sections(options.precision, result.precision, {options.name: conversion}),
        *random_weights_sections(result.random_weights),
        Section(f"Wrote {options.output}", notes),
    ]
    return Outcome(result, sections)


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Hand joblib's work to the Dask scheduler at `address`, if there is one."""
    if address is None:
        yield
        return
    try:
        import joblib
        from distributed import Client
    except ImportError as error:
        raise AsdError("--scheduler needs Dask: install this project's extra, as in pip install '.[dask]'") from error
    with Client(address), joblib.parallel_config("dask", n_jobs=-1):
        yield


def _fit_options(options: Namespace) -> dict[str, Any]:
    return {
        "settings": dict(options.set),
        "weights": dict(options.weights),
        "seed": options.seed,
        "offline": options.offline,
    }


def _export_options(options: Namespace) -> api.ExportOptions:
    """A field's command-line option has its name."""
    names = [field.name for field in dataclasses.fields(api.ExportOptions)]
    return api.ExportOptions(**{name: value for name, value in vars(options).items() if name in names})


def _exported(result: ExportResult, asked_precision: str | None) -> Outcome:
    described = api.inspect(result.bundle)
    file = read_single_file(result.bundle) if is_single_file(result.bundle) else None
    manifest = (file or read_bundle(result.bundle)).manifest
    about = manifest.about
    decoding = "at reduced size" if manifest.reduced_decoding else "in full, since reducing them would change labels"
    notes = [
        f"{described['bytes'] / 2**20:.1f} MiB, {manifest.graph_format}; "
        f"{about.int8_share:.0%} of the backbones' multiply-adds run in INT8.",
        "It needs only a stock engine: see docs/single-file.md." if file else f"It decodes large JPEGs {decoding}.",
        _photos_note(result.photos),
    ]
    sections = [
        *precision_sections(asked_precision, about.precision, about.backbones),
        *random_weights_sections(manifest.random_weights),
        gate_section(result.gate),
        *held_out_sections(about.training),
        *([interface_section(file)] if file else []),
        Section(f"Wrote {result.bundle}", notes),
    ]
    facts = {"passed": True, **vars(result), "fit": result.fit and result.fit.summary()}
    facts |= {key: described[key] for key in ("graphs", "int8_share", "random_weights", "reduced_decoding", "sha256")}
    return Outcome(facts, sections, result.gate.checks)


def _photos_note(photos: PhotoCounts) -> str:
    fitted = f"{photos.fitted} photos or their subjects were fitted on"
    if photos.fitted is None:
        fitted = "Cannot tell which photos were fitted on"
    return f"{fitted}. The gate got {photos.gate} photos, and none of the {photos.calibration} for calibration."
