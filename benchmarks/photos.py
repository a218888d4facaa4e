"""The benchmarks' photos, and the camera frames and larger sets that are made from them."""

from __future__ import annotations

import csv
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

from asd_convert.pictures.augment import as_jpeg, noisy, vary
from asd_runtime.arrays import Array
from benchmarks.work import named_path

USUAL_SIZE = "640 x 480"
SIZES = {USUAL_SIZE: (640, 480), "320 x 240": (320, 240), "12 MP": (4000, 3000)}
CLIP_FRAMES = 30
_PAN_PIXELS = 3  # in each frame of a moving clip
_ROLL_DEGREES = 0.5
_SENSOR_NOISE = 2.0  # without it, an enlarged photo makes a smaller and quicker JPEG than a camera does


@dataclass(frozen=True)
class Labelled:
    path: Path
    label: str

    def image(self) -> Image.Image:
        return Image.open(self.path).convert("RGB")


def folder_of(split: Literal["train", "test"]) -> Path:
    return named_path("ASD_BENCH_DATA", "a folder with train/CLASS/*.jpg and test/CLASS/*.jpg") / split


@functools.cache
def labelled(split: Literal["train", "test"]) -> list[Labelled]:
    """In a seeded random order, so that the first few are a fair sample."""
    paths = sorted(folder_of(split).glob("*/*.jpg"))
    order = np.random.default_rng(0).permutation(len(paths))
    return [Labelled(paths[index], paths[index].parent.name) for index in order]


def training_set(folder: Path, count: int) -> Path:
    """A CSV of `count` training photos. Beyond the real ones come varied copies, each with its original's subject."""
    originals = labelled("train")
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as stream:
        table = csv.writer(stream)
        table.writerow(("file", "label", "subject"))
        for index in range(count):
            subject = index % len(originals)
            photo = originals[subject]
            if index == subject:
                content = photo.path.read_bytes()
            else:
                content = as_jpeg(vary(photo.image(), np.random.default_rng(index)), 90)
            (folder / f"{index}.jpg").write_bytes(content)
            table.writerow((f"{index}.jpg", photo.label, subject))
    return folder / "labels.csv"


def frames(size: str, count: int) -> list[bytes]:
    """JPEGs as a camera of that size would give them: a test photo at full height, in front of a landscape."""
    return [as_jpeg(_frame(photo, size, seed), 90) for seed, photo in enumerate(labelled("test")[:count])]


def empty_frames() -> dict[str, bytes]:
    """JPEGs without a face."""
    scenes = {"plain": Image.new("RGB", SIZES[USUAL_SIZE], "grey"), "cluttered": _landscape(USUAL_SIZE)}
    return {name: as_jpeg(noisy(scene, _SENSOR_NOISE, np.random.default_rng(0)), 90) for name, scene in scenes.items()}


def clips(count: int, *, moving: bool) -> list[list[Array]]:
    """Decoded video, a clip for each test photo. Every frame has noise of its own."""
    return [
        [
            np.asarray(_frame(photo, USUAL_SIZE, number, steps=number - CLIP_FRAMES // 2 if moving else 0))
            for number in range(CLIP_FRAMES)
        ]
        for photo in labelled("test")[:count]
    ]


def _frame(photo: Labelled, size: str, seed: int, steps: int = 0) -> Image.Image:
    """`steps` is how many frames of panning and rolling the photo is away from the centre."""
    frame = _landscape(size).copy()
    portrait = ImageOps.contain(photo.image(), frame.size).rotate(steps * _ROLL_DEGREES, Image.Resampling.BILINEAR)
    left = (frame.width - portrait.width) // 2 + steps * _PAN_PIXELS
    top = (frame.height - portrait.height) // 2
    frame.paste(portrait, (left, top))
    return noisy(frame, _SENSOR_NOISE, np.random.default_rng(seed))


@functools.cache
def _landscape(size: str) -> Image.Image:
    from sklearn.datasets import load_sample_image  # slow to import

    return Image.fromarray(load_sample_image("china.jpg")).resize(SIZES[size])
