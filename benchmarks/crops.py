"""The face crops on which every backbone, ours or stock, is calibrated and judged. YuNet finds them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from asd_runtime.arrays import Array
from benchmarks import opencv_stages
from benchmarks.photos import labelled
from benchmarks.work import WORK

STEP = "stock/crops"
COUNT = 96  # from each split
SIZE = 224
Split = Literal["train", "test"]


def prepare() -> None:
    for split in ("train", "test"):
        folder_of(split).mkdir(exist_ok=True)
        for index, pixels in enumerate(itertools.islice(faces(split), COUNT)):
            Image.fromarray(pixels).save(folder_of(split) / f"{index}.png")


def faces(split: Split) -> Iterator[Array]:
    """The crop of every photo that has a face."""
    find = opencv_stages.YuNet()
    images = (opencv_stages.decode(photo.path.read_bytes()) for photo in labelled(split))
    return (opencv_stages.crop(image, face, SIZE) for image in images if (face := find(image)))


def folder_of(split: Split) -> Path:
    return WORK / STEP / split


def read(split: Split, size: int = SIZE) -> Array:
    """uint8 [crops, size, size, 3]."""
    paths = sorted(folder_of(split).glob("*.png"))
    return np.stack([np.asarray(Image.open(path).resize((size, size))) for path in paths])
