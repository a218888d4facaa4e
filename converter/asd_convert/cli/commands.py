"""Each command: one call into the Python API, and the printing of its result."""

from __future__ import annotations

import dataclasses
import json
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import asd_convert as api
from asd_convert.errors import GateError, UsageError
from asd_convert.reports.sections import (
    Section,
    checks_section,
    comparison_sections,
    evaluation_sections,
    gate_section,
    random_weights_sections,
)
from asd_convert.support.checks import Check, failures
from asd_convert.support.progress import only_our_messages
from asd_runtime.errors import AsdError

_OUTPUTS = ("output", "junit", "summary", "report")
_INPUTS = ("bundle", "old", "new", "checkpoint", "data", "recipe", "key")


@dataclasses.dataclass(frozen=True)
class Outcome:
    facts: Any  # for --json
    sections: list[Section]
    checks: list[Check] = dataclasses.field(default_factory=list)


def run(options: Namespace) -> int:
    if options.verbose:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "0")
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # so that a machine with a GPU builds the same bundle
    try:
        with only_our_messages(options.verbose):
            _check_side_outputs(options)
            outcome = COMMANDS[options.command](options)
            _write_checks(options, outcome)
    except ModuleNotFoundError as error:
        raise AsdError(
            f"{error.name} is not installed: install this project with its extra, as in pip install '.[convert]'"
        ) from error
    except GateError as error:
        checks = error.report.checks if error.report else [Check(options.command, False, str(error))]
        _write_checks(
            options,
            Outcome(None, [gate_section(error.report) if error.report else checks_section("Gate", checks)], checks),
        )
        if options.json:
            _print_json({"passed": False, "error": str(error), "gate": error.report})
        raise
    if options.json:
        _print_json(outcome.facts)
    else:
        from asd_convert.reports.render import as_text

        print(as_text(outcome.sections))
    if failed := failures(outcome.checks):
        raise GateError(f"{options.command} failed: {failed}")
    return 0


def _demo(options: Namespace) -> Outcome:
    from asd_convert.workflows.demonstration import NOTICE

    result = api.demo(options.output, offline=options.offline)
    right = sum(row["drawn"] == row["label"] for row in result.predictions)
    sections = [
        *_export_outcome(result.build).sections,
        Section(
            "Held-out drawn faces",
            [f"{right} of {len(result.predictions)} got the expression they were drawn with.", NOTICE],
        ),
        Section("Speed", result.bench.lines()),
        Section("Next", [f"asd-run predict {result.build.bundle} {result.build.bundle.parent / 'held-out'}"]),
    ]
    facts = {"notice": NOTICE, **vars(result), "build": _export_outcome(result.build).facts}
    return Outcome(facts, sections)


def _build(options: Namespace) -> Outcome:
    export_options = _export_options(options)
    with _cluster(options.scheduler):
        return _export_outcome(
            api.build(options.recipe, options.data, options.output, export_options, **_fit_options(options))
        )


def _fit(options: Namespace) -> Outcome:
    with _cluster(options.scheduler):
        facts = api.fit(options.recipe, options.data, options.output, **_fit_options(options)).summary()
    counts = ", ".join(f"{count} {name}" for name, count in facts["photos"].items())
    notes = [
        f"Fitted on {counts}. {facts['held_out']} photos are held "
        f"out for the gate, and {facts['left_out']} were unusable."
    ]
    sections = [*random_weights_sections(facts["random_weights"]), Section(f"Wrote {options.output}", notes)]
    return Outcome({"checkpoint": options.output, **facts}, sections)


def _import(options: Namespace) -> Outcome:
    checkpoint = api.import_models(
        options.recipe,
        dict(options.weights),
        options.output,
        settings=dict(options.set),
        classes=options.classes,
        offline=options.offline,
    )
    origins = {role: stored.info.origin for role, stored in checkpoint.backbones.items()}
    notes = [
        f"Classes: {', '.join(checkpoint.classes)}.",
        *(f"{role} has {origin} weights." for role, origin in origins.items()),
    ]
    return Outcome(
        {"checkpoint": options.output, "classes": checkpoint.classes, "weights": origins},
        [Section(f"Wrote {options.output}", notes)],
    )


def _export(options: Namespace) -> Outcome:
    return _export_outcome(
        api.export(options.checkpoint, options.data, options.output, _export_options(options), offline=options.offline)
    )


def _backbone(options: Namespace) -> Outcome:
    names = ("precision", "calibration", "weights", "max_error", "target", "seed", "offline")
    result = api.convert_backbone(options.name, options.output, **{name: getattr(options, name) for name in names})
    notes = [
        f"uint8 {result.input_shape} to float32 [1, {result.features}], {result.conversion['scheme']}.",
        f"{result.conversion['int8_share']:.0%} of the multiply-adds run in INT8.",
        f"Feature error {result.feature_error:.2g}, on {result.checked_on}.",
    ]
    return Outcome(result, [*random_weights_sections(result.random_weights), Section(f"Wrote {options.output}", notes)])


def _verify(options: Namespace) -> Outcome:
    result = api.verify(
        options.bundle, options.data, target=options.target, photos=options.photos, offline=options.offline
    )
    sections = [
        *random_weights_sections(result.random_weights),
        checks_section("Verification", result.checks, f"Ran on {result.ran_on}."),
    ]
    return Outcome({"passed": result.passed, **vars(result)}, sections, result.checks)


def _evaluate(options: Namespace) -> Outcome:
    if options.strict and options.quick:
        raise UsageError("--strict needs the checks that --quick skips: leave out one of them")
    result = api.evaluate(
        options.bundle,
        options.data,
        folds=options.folds,
        prevalence=dict(options.prevalence),
        by=options.by,
        quick=options.quick,
    )
    if options.report:
        api.write_report(options.bundle, result, options.report, photos=options.show_photos)
    checks = [Check(name, False, "the data raises an alarm") for name in result.alarms if options.strict]
    return Outcome({"alarms": result.alarms, **vars(result)}, list(evaluation_sections(result)), checks)


def _compare(options: Namespace) -> Outcome:
    limits = {name: value for name, value in vars(options).items() if name.startswith("max_") and value is not None}
    result = api.compare(options.old, options.new, options.data, api.Thresholds(**limits))
    return Outcome({"passed": result.passed, **vars(result)}, list(comparison_sections(result)), result.checks)


def _sign(options: Namespace) -> Outcome:
    key = api.sign(options.bundle, options.key, password=os.environ.get("ASD_EDGE_KEY_PASSWORD"))
    return Outcome(
        {"bundle": options.bundle, "public_key_sha256": key},
        [Section(f"Signed {options.bundle}", [f"Public key SHA-256: {key}"])],
    )


def _inspect(options: Namespace) -> Outcome:
    from asd_convert.reports.card import card_sections
    from asd_runtime.bundle import read_bundle

    facts = api.inspect(options.bundle)
    signed = "signed (asd-run --trusted-key checks by whom)" if facts["signed"] else "not signed"
    note = (
        f"{facts['bytes'] / 2**20:.1f} MiB, about {facts['memory_mib']} "
        f"MiB in memory, format {facts['format_version']}, {signed}."
    )
    return Outcome(facts, [Section(options.bundle, [note]), *card_sections(read_bundle(options.bundle).manifest)])


def _head(options: Namespace) -> Outcome:
    files = api.export_head(options.bundle, options.output)
    return Outcome({"files": files}, [Section(f"Wrote {len(files)} files to {options.output}")])


COMMANDS: dict[str, Callable[[Namespace], Outcome]] = {
    command.__name__[1:]: command
    for command in (
        _demo,
        _build,
        _fit,
        _import,
        _export,
        _backbone,
        _verify,
        _evaluate,
        _compare,
        _sign,
        _inspect,
        _head,
    )
}


def _fit_options(options: Namespace) -> dict[str, Any]:
    return {
        "settings": dict(options.set),
        "weights": dict(options.weights),
        "seed": options.seed,
        "offline": options.offline,
    }


def _export_options(options: Namespace) -> api.ExportOptions:
    return api.ExportOptions(
        options.format,
        options.precision,
        options.target,
        options.min_agreement,
        options.max_error,
        options.model_version,
    )


def _export_outcome(result: Any) -> Outcome:
    bundle, photos = api.inspect(result.bundle), result.photos
    fitted = (
        "Cannot tell which photos were fitted on"
        if photos["fitted"] is None
        else f"{photos['fitted']} photos or their subjects were fitted on"
    )
    notes = [
        f"{bundle['bytes'] / 2**20:.1f} MiB, {bundle['graph_format']}; "
        f"{bundle['int8_share']:.0%} of the backbones' multiply-adds run in INT8.",
        f"{fitted}. The gate got {photos['gate']} photos, and none of the {photos['calibration']} for calibration.",
    ]
    sections = [
        *random_weights_sections(bundle["random_weights"]),
        gate_section(result.gate),
        Section(f"Wrote {result.bundle}", notes),
    ]
    facts = {"passed": True, **vars(result), "fit": result.fit and result.fit.summary()}
    return Outcome(
        facts | {key: bundle[key] for key in ("graphs", "int8_share", "random_weights")}, sections, result.gate.checks
    )


@contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        import joblib
        from distributed import Client
    except ImportError as error:
        raise AsdError("--scheduler needs Dask: pip install 'dask[distributed]'") from error
    with Client(address), joblib.parallel_config("dask", n_jobs=-1):
        yield


def _check_side_outputs(options: Namespace) -> None:
    for name in _OUTPUTS[1:]:
        if path := getattr(options, name, None):
            from asd_convert.support.files import check_output

            check_output(path, *(getattr(options, other, None) for other in (*_INPUTS, *_OUTPUTS) if other != name))


def _write_checks(options: Namespace, outcome: Outcome) -> None:
    from asd_convert.reports.render import as_junit, as_markdown
    from asd_convert.support.files import write_file

    if getattr(options, "junit", None):
        write_file(options.junit, as_junit(options.command, outcome.checks))
    if getattr(options, "summary", None):
        write_file(options.summary, as_markdown(outcome.sections).encode())


def _print_json(facts: Any) -> None:
    print(json.dumps(facts, default=lambda value: vars(value) if dataclasses.is_dataclass(value) else os.fspath(value)))
