"""Fit, quantize, pack and judge face-photo classifiers. Each `asd-convert` command is one of these calls."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from asd_convert.errors import CheckpointError, DataError, GateError, RecipeError, UsageError, WeightsError
from asd_convert.support import frameworks

if TYPE_CHECKING:
    from asd_convert.conversion.options import ExportOptions as ExportOptions
    from asd_convert.evidence.comparison import Thresholds as Thresholds
    from asd_convert.evidence.comparison import compare as compare
    from asd_convert.evidence.evaluation import evaluate as evaluate
    from asd_convert.evidence.verification import verify as verify
    from asd_convert.reports.page import write_report as write_report
    from asd_convert.workflows.backbone_file import convert_backbone as convert_backbone
    from asd_convert.workflows.checkpoint import load_checkpoint as load_checkpoint
    from asd_convert.workflows.demonstration import demo as demo
    from asd_convert.workflows.exporting import build as build
    from asd_convert.workflows.exporting import export as export
    from asd_convert.workflows.fitting import fit as fit
    from asd_convert.workflows.importing import import_models as import_models
    from asd_convert.workflows.inspection import export_head as export_head
    from asd_convert.workflows.inspection import inspect as inspect
    from asd_convert.workflows.signing import sign as sign

# Imported on first use, so that `--help` loads no library.
_MODULES = {
    "ExportOptions": "conversion.options",
    "Thresholds": "evidence.comparison",
    "build": "workflows.exporting",
    "compare": "evidence.comparison",
    "convert_backbone": "workflows.backbone_file",
    "demo": "workflows.demonstration",
    "evaluate": "evidence.evaluation",
    "export": "workflows.exporting",
    "export_head": "workflows.inspection",
    "fit": "workflows.fitting",
    "import_models": "workflows.importing",
    "inspect": "workflows.inspection",
    "load_checkpoint": "workflows.checkpoint",
    "sign": "workflows.signing",
    "verify": "evidence.verification",
    "write_report": "reports.page",
}
__all__ = ["CheckpointError", "DataError", "GateError", "RecipeError", "UsageError", "WeightsError"]
__all__ += list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    frameworks.set_defaults()
    with frameworks.naming_extras():
        found = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    if not isinstance(found, type):
        found = frameworks.naming_extras()(found)
        found.__module__ = __name__  # where pickle will look for it
    globals()[name] = found
    return found
