"""Read a CSV of labels as people save it. What could be read in two ways is an error that names its line."""

from __future__ import annotations

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from asd_convert.data.label_columns import Columns, Row, choose_columns, is_header
from asd_convert.data.sample import SPLITS, Sample, clean, plain_number
from asd_convert.errors import DataError, suggestion
from asd_convert.support.progress import log
from asd_convert.support.text import read_text

_HEADER_WITHIN = 50  # lines, since a title or notes may come first
_HEADER_LINES = 8  # its cells may hold line breaks
_DELIMITERS = ",;\t|"
_END = "\0"  # a last line of our own, which only an open quote can swallow
_FILE_NAME = re.compile(r"\w\.[a-z]{3,4}\W*$", re.IGNORECASE)
_BLANK = re.compile(r"|NaN|nan|NULL|N/A|n/a|#[A-Z/0]+[!?]|#N/A")  # or what a spreadsheet writes for no value
_REMEDIES_FOR_BLANKS = {
    "file": "fill it in, or remove the line",
    "label": "fill it in, or remove the line",
    "subject": "unmerge merged cells and fill in each line; give an unknown person a name of their own",
    "split": "unmerge merged cells and fill in each line",
}


def read_table(path: Path, *, needs_label: bool = True) -> Iterator[Sample]:
    """Without `needs_label`, a file may lack that column, and its labels are then empty."""
    lines = io.StringIO(read_text(path, DataError)).readlines()
    start, delimiter = _find_header(path, lines, needs_label)
    records = _records(path, lines, start, delimiter)
    header = _names(next(records)[1])
    names = [name for name in header if name]
    if twice := [name for name in names if names.count(name) > 1]:
        raise DataError(f"{path} line {start + 1} has two columns named {twice[0]!r}: rename one")
    rows = dict(_rows(path, records, header, delimiter))
    columns = _without_blanks(path, rows, choose_columns(path, names, list(rows.values())))
    log.info("the columns of %s: %s", path.name, columns.describe())
    yield from _without_repeats(path, {line: _sample(path, line, row, columns) for line, row in rows.items()})


def _names(cells: list[str]) -> list[str]:
    return [clean(cell).lower() for cell in cells]


def _find_header(path: Path, lines: list[str], needs_label: bool) -> tuple[int, str]:
    """The header's index, wherever it stands, and the delimiter that it shows."""
    for start in range(min(len(lines), _HEADER_WITHIN)):
        for delimiter in _DELIMITERS:
            reader = csv.reader(lines[start : start + _HEADER_LINES], delimiter=delimiter, skipinitialspace=True)
            try:
                if is_header(_names(next(reader)), needs_label):
                    return start, delimiter
            except csv.Error as error:
                raise DataError(f"{path} is not a CSV file ({error}): save it as CSV") from error
    needed = "the columns 'file' and 'label'" if needs_label else "the column 'file'"
    raise DataError(f"{path} has no header with {needed}: add one, and save it as CSV")


def _records(path: Path, lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The number of each record's first line, and its cells."""
    reader = csv.reader([*lines[start:], _END], delimiter=delimiter, skipinitialspace=True)
    while True:
        line = start + reader.line_num + 1
        try:
            cells = next(reader)
        except csv.Error:  # a cell beyond the reader's limit
            break
        if cells == [_END]:
            return
        if any(_END in cell or _holds_rows(cell, delimiter) for cell in cells):
            break
        yield line, cells
    raise DataError(f'{path} line {line} opens a quote (") that it does not close: close it, or remove it')


def _holds_rows(cell: str, delimiter: str) -> bool:
    """A note may have several lines. But after a stray quote, a later one ends the cell, with whole rows in it."""
    later_lines = [line.split(delimiter) for line in cell.split("\n")[1:]]
    return any(len(parts) > 1 and any(map(_FILE_NAME.search, parts)) for parts in later_lines)


def _rows(
    path: Path, records: Iterator[tuple[int, list[str]]], header: list[str], delimiter: str
) -> Iterator[tuple[int, Row]]:
    for line, cells in records:
        texts = _names(cells)
        if any(texts[len(header) :]):
            raise DataError(f"{path} line {line} has more cells than the header: quote text that holds {delimiter!r}")
        if any(texts) and texts != header:  # files that were joined repeat it
            padded = cells + [""] * len(header)
            yield line, {name: cell.strip() for name, cell in zip(header, padded, strict=False) if name}


def _without_blanks(path: Path, rows: dict[int, Row], columns: Columns) -> Columns:
    """A blank under a merged cell means "as above", and elsewhere "unknown". A CSV does not say which."""
    for role, name in vars(columns).items():
        blank = [line for line, row in rows.items() if name and _BLANK.fullmatch(clean(row[name]))]
        if role in ("subject", "split") and len(blank) == len(rows):
            columns = replace(columns, **{role: None})  # type: ignore[arg-type]
        elif blank:
            raise DataError(f"{path} line {blank[0]} has no {role}: {_REMEDIES_FOR_BLANKS[role]}")
    return columns


def _sample(path: Path, line: int, row: Row, columns: Columns) -> Sample:
    cells = {name: clean(cell) for name, cell in row.items() if name != columns.file}
    cells |= {role: cells[name] for role, name in vars(columns).items() if name in cells}
    split = cells["split"].lower() if columns.split else ""
    if split and split not in SPLITS:
        raise DataError(f"{path} line {line} has the split {split!r}: {suggestion(split, ('train', 'valid', 'test'))}")
    subject = cells["subject"].casefold() if columns.subject else ""
    if re.fullmatch(r"\d([.,]\d+)?e\+\d+", subject):
        raise DataError(
            f"{path} line {line} has the subject {cells['subject']!r}, a number that a spreadsheet has rounded: "
            "format the column as text, and enter it again"
        )
    photo = _find_photo(path, line, row[columns.file])
    return Sample(photo, cells.get("label", ""), plain_number(subject), SPLITS.get(split, ""), cells)


def _find_photo(path: Path, line: int, cell: str) -> Path:
    name = cell.replace("\\", "/")
    composed = [unicodedata.normalize(form, name) for form in ("NFC", "NFD")]  # macOS composes accents otherwise
    for spelling in (name, *composed):
        if os.path.exists(path.parent / spelling):
            return path.parent / spelling
    raise DataError(f"{path} line {line} names {name!r}, which does not exist: give paths from the CSV's folder")


def _without_repeats(path: Path, samples: dict[int, Sample]) -> Iterator[Sample]:
    """A photo that stands in two splits stays in both, for the leakage check to report."""
    first_lines: dict[Path, int] = {}
    for line, sample in samples.items():
        first_line = first_lines.setdefault(sample.path, line)
        first = samples[first_line]
        if (first.label, first.subject) != (sample.label, sample.subject):
            what = "labels" if first.label != sample.label else "subjects"
            raise DataError(
                f"{path} lines {first_line} and {line} give {sample.path.name!r} different {what}: remove one"
            )
        if line == first_line or first.split != sample.split:
            yield sample
