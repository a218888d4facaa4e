"""Fit, quantize, pack and judge face-photo classifiers. Each `asd-convert` command is one of these calls."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from asd_convert.errors import CheckpointError, DataError, GateError, RecipeError, UsageError, WeightsError

if TYPE_CHECKING:
    from asd_convert.backbone_file import convert_backbone as convert_backbone
    from asd_convert.checkpoint import load_checkpoint as load_checkpoint
    from asd_convert.demonstration import demo as demo
    from asd_convert.evidence.comparison import Thresholds as Thresholds
    from asd_convert.evidence.comparison import compare as compare
    from asd_convert.evidence.evaluation import evaluate as evaluate
    from asd_convert.exporting import ExportOptions as ExportOptions
    from asd_convert.exporting import build as build
    from asd_convert.exporting import export as export
    from asd_convert.fitting import fit as fit
    from asd_convert.importing import import_models as import_models
    from asd_convert.inspection import export_head as export_head
    from asd_convert.inspection import inspect as inspect
    from asd_convert.reports.page import write_report as write_report
    from asd_convert.signing import sign as sign
    from asd_convert.verification import verify as verify

# Imported on first use, so that `--help` loads no library.
_MODULES = {
    "ExportOptions": "exporting",
    "Thresholds": "evidence.comparison",
    "build": "exporting",
    "compare": "evidence.comparison",
    "convert_backbone": "backbone_file",
    "demo": "demonstration",
    "evaluate": "evidence.evaluation",
    "export": "exporting",
    "export_head": "inspection",
    "fit": "fitting",
    "import_models": "importing",
    "inspect": "inspection",
    "load_checkpoint": "checkpoint",
    "sign": "signing",
    "verify": "verification",
    "write_report": "reports.page",
}
# Read when the frameworks load. Huge pages spare torch a page fault for each 4 KiB of a large tensor.
_FRAMEWORK_DEFAULTS = {"THP_MEM_ALLOC_ENABLE": "1", "ORT_DISABLE_TELEMETRY": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
__all__ = ["CheckpointError", "DataError", "GateError", "RecipeError", "UsageError", "WeightsError"]
__all__ += list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for variable, value in _FRAMEWORK_DEFAULTS.items():
        os.environ.setdefault(variable, value)
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
