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
    """1007 for 01007, 1007.0 or 1,007, as spreadsheets and data frames rewrite whole numbers. Other text stays."""
    number = re.fullmatch(r"'?(\d+|\d{1,3}(?:[, ']\d{3})+)(?:[.,]0{1,2})?", unicodedata.normalize("NFKC", text))
    if not number:
        return text
    return re.sub(r"\D", "", number[1]).lstrip("0") or "0"
