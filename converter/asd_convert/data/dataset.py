"""Read a folder for each class, or a CSV of labels."""

from __future__ import annotations

import csv
import io
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from asd_convert.errors import DataError, suggestion
from asd_convert.support.files import PathLike
from asd_convert.support.text import read_text
from asd_runtime.photo import find_photos, is_clutter

MAX_PHOTOS, MAX_CLASSES = 100_000, 30
_SPLITS = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "val": "valid",
    "validation": "valid",
    "test": "test",
    "testing": "test",
}
_HEADER_WITHIN = 50  # lines, since a title or notes may come first


@dataclass(frozen=True)
class Sample:
    path: Path
    label: str
    subject: str = ""
    split: str = ""  # "train", "valid", "test", or not given
    columns: dict[str, str] = field(default_factory=dict)


def read_samples(data: PathLike) -> list[Sample]:
    path = Path(data)
    if not path.exists():
        raise DataError(f"{path} does not exist: give a folder with a subfolder for each class, or a CSV file")
    samples = list(_from_folders(path) if path.is_dir() else _from_table(path))
    if len(samples) > MAX_PHOTOS:
        raise DataError(f"{len(samples):,} photos is over the limit of {MAX_PHOTOS:,}: use a sample of them")
    spellings: dict[str, str] = {}
    for label in classes_of(samples):
        if (other := spellings.setdefault(_bare(label), label)) != label:
            raise DataError(f"the labels {other!r} and {label!r} differ only in case or punctuation: spell them alike")
    if len(spellings) > MAX_CLASSES:
        raise DataError(f"{len(spellings)} classes is over the limit of {MAX_CLASSES}: check that labels name classes")
    if len(spellings) < 2:
        raise DataError(
            f"{path} has fewer than two classes: give each class its own folder of photos, or its own label"
        )
    return sorted(samples, key=lambda sample: sample.path.parts)  # so that the order of rows changes nothing


def classes_of(samples: list[Sample]) -> list[str]:
    return sorted({sample.label for sample in samples})


def _bare(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().strip(".,;: ")


def _clean(text: str) -> str:
    text = text.encode(errors="replace").decode()  # a folder's name may not be valid Unicode
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split())


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_clutter(path.name))


def _from_folders(root: Path) -> Iterator[Sample]:
    splits = [folder for folder in _subfolders(root) if folder.name.lower() in _SPLITS]
    if splits and (others := set(_subfolders(root)) - set(splits)):
        raise DataError(f"{min(others)} stands beside {splits[0].name}/: move it into a split, or out of {root}")
    found: dict[str, tuple[Path, int]] = {}
    for parent in splits or [root]:
        if splits and not _subfolders(parent) and any(find_photos(parent)):
            raise DataError(f"the photos in {parent} have no class: put them in a folder for each class")
        for folder in _subfolders(parent):
            label, photos = _clean(folder.name), list(find_photos(folder))
            found[label] = folder, len(photos) + found.get(label, (folder, 0))[1]
            yield from (Sample(photo, label, split=_SPLITS[parent.name.lower()] if splits else "") for photo in photos)
    for label, (folder, count) in found.items():
        if not count:
            raise DataError(f"the class {label!r} has no photos: add some to {folder}, or remove that folder")


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Line numbers and cells. The header, wherever it stands, shows the delimiter."""
    lines = io.StringIO(read_text(path, DataError)).readlines()
    for start, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in ",;\t|":
            header = [
                _clean(cell).lower() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            ]
            if not {"file", "label"} <= set(header):
                continue
            if twice := [name for name in header if name and header.count(name) > 1]:
                raise DataError(f"{path} has two columns named {twice[0]!r}: rename one")
            reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                number = start + 1 + reader.line_num
                if any(map(_clean, cells[len(header) :])):
                    raise DataError(
                        f"{path} line {number} has more cells than the header: quote text that holds {delimiter!r}"
                    )
                if any(map(_clean, cells)) and [_clean(cell).lower() for cell in cells] != header:
                    padded = [*cells, *[""] * len(header)]
                    yield number, {name: cell.strip() for name, cell in zip(header, padded, strict=False) if name}
            return
    raise DataError(f"{path} has no header with the columns 'file' and 'label': add one, and save it as CSV")


def _from_table(path: Path) -> Iterator[Sample]:
    first_seen: dict[Path, tuple[int, Sample]] = {}
    try:
        rows = list(_rows(path))
    except csv.Error as error:
        raise DataError(f"{path} is not a CSV file ({error}): save it as CSV") from error
    for number, row in rows:
        name = row.pop("file").replace("\\", "/")
        cells = {key: _clean(value) for key, value in row.items()}
        if not name or not cells["label"]:
            raise DataError(
                f"{path} line {number} has no {'label' if name else 'file'}: fill it in, or remove the line"
            )
        split, subject = cells.get("split", "").lower(), cells.get("subject", "").casefold()
        if split and split not in _SPLITS:
            raise DataError(
                f"{path} line {number} has the split {split!r}: {suggestion(split, ('train', 'valid', 'test'))}"
            )
        # macOS and other systems compose accents differently.
        spellings = [path.parent / unicodedata.normalize(form, name) for form in ("NFC", "NFD")]
        photo = next((spelling for spelling in (path.parent / name, *spellings) if spelling.exists()), None)
        if photo is None:
            raise DataError(
                f"{path} line {number} names {name!r}, which does not exist: give paths from the CSV's folder"
            )
        subject = (subject.lstrip("0") or "0") if subject.isdigit() else subject  # spreadsheets drop leading zeros
        sample = Sample(photo, cells["label"], subject, _SPLITS.get(split, ""), cells)
        line, earlier = first_seen.setdefault(photo, (number, sample))
        if line == number or (earlier.label == sample.label and earlier.split != sample.split):
            yield sample
        elif earlier.label != sample.label:
            raise DataError(f"{path} lines {line} and {number} give {name!r} different labels: remove one")
