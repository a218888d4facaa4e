"""Named pass-or-fail checks: what the gate, `compare` and `verify` decide."""

from __future__ import annotations

from asd_runtime.about import Check as Check


def failures(checks: list[Check]) -> str:
    return "; ".join(f"{check.name} ({check.detail})" for check in checks if not check.passed)
