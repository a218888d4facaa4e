"""What a command hands back to be printed."""

from __future__ import annotations

from dataclasses import dataclass, field

from asd_convert.reports.sections import Section
from asd_convert.support.checks import Check


@dataclass(frozen=True)
class Outcome:
    facts: object  # for --json
    sections: list[Section]  # for the terminal, and --summary
    checks: list[Check] = field(default_factory=list)  # for the exit code, and --junit
