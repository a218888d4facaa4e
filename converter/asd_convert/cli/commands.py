"""Run one command, and send its outcome to the terminal and to the files that were asked for."""

from __future__ import annotations

import dataclasses
import json
import os
from argparse import Namespace
from collections.abc import Callable

from asd_convert.cli import building, bundles, judging
from asd_convert.cli.outcome import Outcome
from asd_convert.errors import GateError
from asd_convert.reports.render import as_junit, as_markdown, as_text
from asd_convert.reports.sections import checks_section, gate_section
from asd_convert.support.checks import Check, failures
from asd_convert.support.files import write_file
from asd_convert.support.outputs import check_output
from asd_convert.support.progress import only_our_messages

COMMANDS: dict[str, Callable[[Namespace], Outcome]] = {
    "demo": building.demo,
    "build": building.build,
    "fit": building.fit,
    "import": building.import_models,
    "export": building.export,
    "backbone": building.backbone,
    "verify": judging.verify,
    "evaluate": judging.evaluate,
    "compare": judging.compare,
    "sign": bundles.sign,
    "inspect": bundles.inspect,
    "head": bundles.head,
}
_REPORTS = ("junit", "summary", "report")
_OTHER_FILES = "output bundle old new checkpoint data recipe key outputs".split()


def run(options: Namespace) -> int:
    if options.verbose:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "0")
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # so that a machine with a GPU builds the same bundle
    _check_reports(options)
    try:
        with only_our_messages(options.verbose):
            outcome = COMMANDS[options.command](options)
    except GateError as error:
        outcome = _refusal(options.command, error)
        _write_reports(options, outcome)
        if options.json:
            _print_json(outcome.facts)
        raise
    _write_reports(options, outcome)
    if options.json:
        _print_json(outcome.facts)
    else:
        print(as_text(outcome.sections))
    if failed := failures(outcome.checks):
        raise GateError(f"{options.command} failed: {failed}")
    return 0


def _refusal(command: str, error: GateError) -> Outcome:
    facts = {"passed": False, "error": str(error), "gate": error.report}
    if error.report:
        return Outcome(facts, [gate_section(error.report)], error.report.checks)
    checks = [Check(command, False, str(error))]
    return Outcome(facts, [checks_section("Gate", checks)], checks)


def _check_reports(options: Namespace) -> None:
    given = vars(options)
    for name in _REPORTS:
        if given.get(name):
            others = [given.get(other) for other in (*_OTHER_FILES, *_REPORTS) if other != name]
            weights = [path for _, path in given.get("weights", ())]
            check_output(given[name], "report", *others, *weights)


def _write_reports(options: Namespace, outcome: Outcome) -> None:
    if getattr(options, "junit", None):
        write_file(options.junit, as_junit(options.command, outcome.checks))
    if getattr(options, "summary", None):
        write_file(options.summary, as_markdown(outcome.sections).encode())


def _print_json(facts: object) -> None:
    print(json.dumps(facts, default=lambda value: vars(value) if dataclasses.is_dataclass(value) else os.fspath(value)))
