"""Fitting the heads. Each has a twin of the same kind in `asd_runtime.heads`, which scores with the fitted arrays."""

from asd_convert.heads.base import Fitted, HeadSettings, Notes, Table, class_weights
from asd_convert.heads.registry import HEADS, KINDS, fit_head

__all__ = ["HEADS", "KINDS", "Fitted", "HeadSettings", "Notes", "Table", "class_weights", "fit_head"]
