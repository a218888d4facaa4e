"""The folder that holds prepared files: one subfolder for each step, with the figures that the step measured."""

from __future__ import annotations

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import dacite

from asd_convert.support.files import write_file

WORK = Path(os.environ.get("ASD_BENCH_WORK", ".benchmarks/work")).resolve()
Figures = TypeVar("Figures")


def named_path(variable: str, content: str) -> Path:
    if not os.environ.get(variable) or not Path(os.environ[variable]).exists():
        raise SystemExit(f"set {variable} to {content}")
    return Path(os.environ[variable]).resolve()


def is_done(step: str) -> bool:
    return (WORK / step / "figures.json").exists()


def finish(step: str, figures: Any) -> None:
    """Mark a step as done. `figures` is a dataclass, or None."""
    write_file(WORK / step / "figures.json", json.dumps(figures and asdict(figures), indent=1).encode())


def read_figures(step: str, kind: type[Figures]) -> Figures:
    return dacite.from_dict(kind, json.loads((WORK / step / "figures.json").read_bytes()))
