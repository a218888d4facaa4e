"""The commands that measure a bundle: each is one call into the Python API, and the wording of its result."""

from __future__ import annotations

from argparse import Namespace

import asd_convert as api
from asd_convert.cli.outcome import Outcome
from asd_convert.errors import UsageError
from asd_convert.reports.sections import (
    checks_section,
    comparison_sections,
    evaluation_sections,
    random_weights_sections,
)


def verify(options: Namespace) -> Outcome:
    result = api.verify(
        options.bundle, options.data, target=options.target, photos=options.photos, offline=options.offline
    )
    sections = [
        *random_weights_sections(result.random_weights),
        checks_section("Verification", result.checks, f"Ran on {result.ran_on}."),
    ]
    return Outcome({"passed": result.passed, **vars(result)}, sections, result.checks)


def evaluate(options: Namespace) -> Outcome:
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
    checks = result.checks if options.strict else []
    return Outcome({"alarms": result.alarms, **vars(result)}, list(evaluation_sections(result)), checks)


def compare(options: Namespace) -> Outcome:
    limits = {name: value for name, value in vars(options).items() if name.startswith("max_") and value is not None}
    result = api.compare(options.old, options.new, options.data, api.Thresholds(**limits))
    return Outcome({"passed": result.passed, **vars(result)}, list(comparison_sections(result)), result.checks)
