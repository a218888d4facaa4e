"""Which column of a label file names the photo, the class, the subject and the split."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from asd_convert.data.sample import SPLITS
from asd_convert.errors import DataError

Row = dict[str, str]  # cells by their column's name

_PERSON = "(subject|subj|person|participant|patient|identity|individual|child|volunteer|user|actor|speaker)"
_NUMBER = "(id|identifier|no|nr|num|number|code|name)"
# For names in lower case, with only their letters and digits.
_USUAL_NAMES = {
    "file": "(image|img|photo|picture|pic|relative|rel|full)?(file)?(name|path|id)?(?<!^name)(?<!^id)|fname",
    "label": "(true)?(label|class|classlabel|category|target|groundtruth)(name|id)?",
    "subject": f"{_PERSON}|.*{_PERSON}{_NUMBER}|pid",
}


@dataclass(frozen=True)
class Columns:
    file: str
    label: str | None
    subject: str | None
    split: str | None

    def describe(self) -> str:
        return ", ".join(f"{role}: {repr(name) if name else 'no column'}" for role, name in vars(self).items())


def is_header(names: list[str], needs_label: bool) -> bool:
    return bool(_usual(names, "file")) and (bool(_usual(names, "label")) or not needs_label)


def choose_columns(path: Path, names: list[str], rows: list[Row]) -> Columns:
    """A column with a role's own name has that role. Otherwise exactly one column may fit it."""

    def choose(role: str, fitting: list[str]) -> str | None:
        if role in names:
            return role
        if len(fitting) > 1:
            raise DataError(
                f"in {path}, both {fitting[0]!r} and {fitting[1]!r} could be the {role}: name the right one {role!r}"
            )
        return fitting[0] if fitting else None

    def holding(test: Callable[[list[str]], bool], among: list[str]) -> list[str]:
        return [name for name in among if test([row[name].strip() for row in rows])]

    def has_files(cells: list[str]) -> bool:
        return any(os.path.isfile(path.parent / cell.replace("\\", "/")) for cell in cells[:20])

    file = choose("file", holding(has_files, _usual(names, "file")) or _usual(names, "file")[:1])
    label = choose("label", _usual(names, "label"))
    assert file  # is_header saw it
    others = [name for name in names if name not in (file, label)]
    vague = [name for name in others if name in ("id", "name")]  # of a row, unless they repeat
    subject = choose("subject", _usual(others, "subject") or holding(_repeats, vague))
    return Columns(file, label, subject, choose("split", holding(_has_splits, others)))


def _usual(names: list[str], role: str) -> list[str]:
    squashed = {name: re.sub(r"[\W_]", "", name) for name in names}
    return [name for name, letters in squashed.items() if letters and re.fullmatch(_USUAL_NAMES[role], letters)]


def _repeats(cells: list[str]) -> bool:
    return 1 < len(set(cells)) < len(cells)


def _has_splits(cells: list[str]) -> bool:
    """By content, since it goes by many names: set, subset, partition, usage, phase."""
    filled = [cell.lower() for cell in cells if cell]
    named = [cell for cell in filled if cell in SPLITS]
    return 2 * len(named) > len(filled) or len({SPLITS[cell] for cell in named}) > 1
