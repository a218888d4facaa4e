"""Read labelled photos: a folder for each class, or a CSV of labels."""

from __future__ import annotations

import contextlib
import itertools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

from asd_convert.data.label_table import read_table
from asd_convert.data.sample import SPLITS, clean, plain_number
from asd_convert.data.sample import Sample as Sample
from asd_convert.errors import DataError
from asd_convert.support.files import PathLike, file_sha256
from asd_convert.support.progress import log
from asd_runtime.errors import PhotoError
from asd_runtime.folders import find_photos, is_clutter
from asd_runtime.photo import Photo

MAX_PHOTOS = 100_000
MAX_CLASSES = 30
_NAMED = 3  # files in a message


def read_samples(data: PathLike) -> list[Sample]:
    """The photos in order of their paths, so that the order of a CSV's rows changes nothing.

    Args:
        data: A folder with a subfolder for each class, perhaps within train/, valid/ and test/; or a CSV file.
    """
    path = Path(data)
    if not path.exists():
        raise DataError(f"{path} does not exist: give a folder with a subfolder for each class, or a CSV file")
    samples = sorted(_from_folders(path) if path.is_dir() else read_table(path), key=lambda sample: sample.path.parts)
    if len(samples) > MAX_PHOTOS:
        raise DataError(f"{len(samples):,} photos is over the limit of {MAX_PHOTOS:,}: use a sample of them")
    _check_classes(path, classes_of(samples))
    _check_one_label_each(samples)
    return samples


def classes_of(samples: list[Sample]) -> list[str]:
    return sorted({sample.label for sample in samples})


def _check_classes(path: Path, classes: list[str]) -> None:
    spellings: dict[str, str] = {}
    for label in classes:
        bare = plain_number(unicodedata.normalize("NFKC", label).casefold().strip(".,;: "))
        other = spellings.setdefault(bare, label)
        if other != label:
            raise DataError(f"the labels {other!r} and {label!r} differ only in case or punctuation: spell them alike")
    if len(classes) > MAX_CLASSES:
        raise DataError(f"{len(classes)} classes is over the limit of {MAX_CLASSES}: check that labels name classes")
    if len(classes) < 2:
        raise DataError(
            f"{path} has fewer than two classes: give each class its own folder of photos, or its own label"
        )


def _check_one_label_each(samples: list[Sample]) -> None:
    """Only files of equal size are read."""
    disputed = [
        copies
        for same_size in _with_several_labels(samples, lambda path: path.stat().st_size)
        for copies in _with_several_labels(same_size, file_sha256)
        if _is_readable(copies[0].path)  # failed downloads are all alike, and are left out anyway
    ]
    if not disputed:
        return
    for copies in disputed[1:]:
        log.warning("one photo in several classes: %s", ", ".join(str(sample.path) for sample in copies))
    first = disputed[0][0]
    second = next(sample for sample in disputed[0] if sample.label != first.label)
    raise DataError(
        f"{first.path} and {second.path} are the same photo, labelled {first.label!r} and {second.label!r}: "
        "remove the wrong one"
    )


def _with_several_labels(samples: list[Sample], key: Callable[[Path], Hashable]) -> list[list[Sample]]:
    alike = defaultdict(list)
    for sample in samples:
        with contextlib.suppress(OSError):  # the face stage reports it
            if sample.path.is_file():
                alike[key(sample.path)].append(sample)
    return [group for group in alike.values() if len(classes_of(group)) > 1]


def _is_readable(path: Path) -> bool:
    try:
        Photo(path).overview()
    except PhotoError:
        return False
    return True


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_clutter(path.name))


def _from_folders(root: Path) -> Iterator[Sample]:
    splits = [folder for folder in _subfolders(root) if folder.name.lower() in SPLITS]
    if splits and (others := set(_subfolders(root)) - set(splits)):
        raise DataError(f"{min(others)} stands beside {splits[0].name}/: move it into a split, or out of {root}")
    folders: dict[str, Path] = {}
    counts: Counter[str] = Counter()
    for parent in splits or [root]:
        if splits and not _subfolders(parent) and any(find_photos(parent)):
            raise DataError(f"the photos in {parent} have no class: put them in a folder for each class")
        for folder in _subfolders(parent):
            label = clean(folder.name)
            folders[label] = folder
            for photo in find_photos(folder):
                counts[label] += 1
                yield Sample(photo, label, split=SPLITS[parent.name.lower()] if splits else "")
    for label, folder in folders.items():
        if not counts[label]:
            raise DataError(f"the class {label!r} has no photos: add some to {folder}, or remove that folder")
    if folders:
        _report_loose_photos([root, *splits])


def _report_loose_photos(parents: list[Path]) -> None:
    loose = [photo for parent in parents for photo in _photos_directly_in(parent)]
    if loose:
        named = ", ".join(map(str, loose[:_NAMED])) + (", ..." if len(loose) > _NAMED else "")
        log.warning("left out, since they are in no class's folder: %d photos (%s)", len(loose), named)


def _photos_directly_in(folder: Path) -> Iterator[Path]:
    return itertools.takewhile(lambda photo: photo.parent == folder, find_photos(folder))  # those come first
