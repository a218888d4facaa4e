"""The converter's named errors. Each message is one line that gives the cause and the remedy."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from asd_runtime.errors import AsdError

if TYPE_CHECKING:
    from asd_runtime.about import GateReport


class UsageError(AsdError):
    """Options that cannot work together."""

    exit_code = 2


class DataError(AsdError):
    """The photos or their labels cannot be used."""


class RecipeError(AsdError):
    """A recipe or one of its settings is wrong."""


class WeightsError(AsdError):
    """Weights cannot be fetched or read, or are of a kind that is not supported."""


class CheckpointError(AsdError):
    """A checkpoint is missing, damaged or from a newer release."""


class MissingPackageError(AsdError, ModuleNotFoundError):
    """A step needs a package from an extra that is not installed."""


class GateError(AsdError):
    """A converted model does not give the float model's answers."""

    exit_code = 3

    def __init__(self, message: str, report: GateReport | None = None) -> None:
        super().__init__(message)
        self.report = report


class QuantizationError(GateError):
    """INT8 causes more feature error than is allowed."""


class FlippedLabelsError(GateError):
    """INT8 changes more labels than is allowed."""


def suggestion(word: object, known: Iterable[object]) -> str:
    """The remedy for a misspelt name."""
    names = [str(name) for name in known]
    nearest = difflib.get_close_matches(str(word).lower(), names, 1, cutoff=0)
    return f"did you mean {nearest[0]!r}?" + (f" (known: {', '.join(names)})" if len(names) <= 12 else "")
