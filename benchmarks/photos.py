"""The photos that the benchmarks use, and the folder where prepared files are kept."""

from __future__ import annotations

import csv
import functools
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib import cbook
from PIL import Image

from asd_convert.data.dataset import Sample, read_samples
from asd_convert.data.extract import Crops, Shot
from asd_convert.pictures.augment import as_jpeg, roughened, vary
from asd_convert.pictures.synthetic import write_faces
from asd_convert.recipes.recipe import Recipe
from asd_convert.support.files import write_file
from asd_runtime.arrays import Array
from asd_runtime.threads import map_in_order, usable_cores

WORK = Path(os.environ.get("ASD_BENCH_WORK", ".benchmarks/work")).resolve()
SIZES = {"320 x 240": (320, 240), "640 x 480": (640, 480), "12 MP": (4000, 3000)}


def kept(name: str, make: Callable[[], bytes]) -> bytes:
    """A file that is made once. Delete the work folder after changing the code or a library."""
    if not (WORK / name).exists():
        write_file(WORK / name, make())
    return (WORK / name).read_bytes()


@functools.cache
def labels() -> Path:
    """A CSV with subjects: ASD_BENCH_DATA, or else drawn faces."""
    return Path(os.environ.get("ASD_BENCH_DATA") or write_faces(WORK / "drawn", range(100))).resolve()


def samples(held_out: bool) -> list[Sample]:
    everyone = read_samples(labels())
    last = set(sorted({sample.subject for sample in everyone})[::4])
    return [sample for sample in everyone if (sample.subject in last) == held_out]


@functools.cache
def crops(held_out: bool) -> Array:
    """Face crops, half of them varied. The held-out ones also get clutter, and a portrait from another camera."""
    shots = [
        Shot(sample.path, (int(held_out), index) if index % 4 > 1 else None)
        for index, sample in enumerate(samples(held_out))
    ]
    if held_out:
        portrait = Path(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
        shots += [Shot(portrait, (2, index)) for index in range(8)]
    with Crops(Recipe()) as found:
        found.add(shots, "cropping")
        pixels, random = [found.crop(row) for row in range(len(found))], np.random.default_rng(5)
    return np.stack(
        [roughened(crop, random) if held_out and index % 6 == 5 else crop for index, crop in enumerate(pixels)]
    )


def calibration_folder() -> Path:
    folder = WORK / "calibration"
    folder.mkdir(parents=True, exist_ok=True)
    for index, crop in enumerate(crops(held_out=False)):
        Image.fromarray(crop).save(folder / f"{index}.png", compress_level=1)
    return folder


@functools.cache
def jpegs(size: str, count: int = 12) -> list[bytes]:
    """Held-out photos as a camera of that size would give them. Enlarged ones get sensor noise, as real ones have."""
    width, height = SIZES[size]

    def frame(sample: Sample) -> bytes:
        image = Image.open(sample.path).convert("RGB")
        top = (image.height - image.width * height / width) / 2
        image = image.resize((width, height), box=(0, top, image.width, image.height - top))
        if width > 1000:
            noise = np.random.default_rng(0).integers(-4, 5, (height, width, 1), np.int16)
            image = Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))
        return as_jpeg(image, 90)

    held = samples(held_out=True)
    return [frame(sample) for sample in held[:: len(held) // count][:count]]


def varied_data(count: int) -> Path:
    """A labelled set of `count` distinct photos, varied from the benchmark's."""
    folder, originals = WORK / f"varied-{count}", read_samples(labels())

    def write(index: int) -> tuple[str, str, str]:
        sample = originals[index % len(originals)]
        image = Image.open(sample.path).convert("RGB").resize((400, 400), Image.Resampling.BILINEAR)
        (folder / f"{index}.jpg").write_bytes(as_jpeg(vary(image, np.random.default_rng(index)), 90))
        return f"{index}.jpg", sample.label, sample.subject

    if not (folder / "labels.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rows = list(map_in_order(write, range(count), usable_cores()))
        with (folder / "labels.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows([("file", "label", "subject"), *rows])
    return folder / "labels.csv"
