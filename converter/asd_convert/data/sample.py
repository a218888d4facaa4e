"""A labelled photo, and the spellings of what is said about it."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

SPLITS = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "val": "valid",
    "validation": "valid",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class Sample:
    path: Path
    label: str
    subject: str = ""
    split: str = ""  # "train", "valid", "test", or not given
    columns: dict[str, str] = field(default_factory=dict)


def clean(text: str) -> str:
    """Without the differences that nobody can see."""
    text = text.encode(errors="replace").decode()  # a folder's name may not be valid Unicode
    visible = re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", text))
    return " ".join(visible.split())


def plain_number(text: str) -> str:
    """7 for 007, 7.0 or '007, as spreadsheets and data frames rewrite whole numbers. Other text stays as it is."""
    number = re.fullmatch(r"'?0*(\d+)(?:[.,]0{1,2})?", text)
    return number[1] if number else text
