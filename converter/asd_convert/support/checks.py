"""Named pass-or-fail checks: what the gate, `compare` and `verify` decide."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def failures(checks: list[Check]) -> str:
    return "; ".join(f"{check.name} ({check.detail})" for check in checks if not check.passed)
