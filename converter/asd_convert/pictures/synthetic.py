"""Drawn faces, for the demo, the load-time probes and tests. They show no real person."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from asd_convert.pictures.augment import as_jpeg, noisy, roughened, vary
from asd_convert.support.files import write_file
from asd_runtime.arrays import Array

EXPRESSIONS = ("neutral", "smiling", "surprised")
_CANVAS = 640


def draw_face(subject: int, expression: str, size: tuple[int, int] = (320, 320)) -> Image.Image:
    """The same subject always has the same looks."""
    looks = np.random.default_rng(subject)
    moment = np.random.default_rng([subject, EXPRESSIONS.index(expression)])
    skin = np.array([238, 196, 168]) + looks.uniform(0, 0.85) * np.array([-100, -104, -100])
    hair = looks.uniform(0.25, 1) * np.array([110, 75, 50])
    backdrop = looks.uniform(110, 235, 3)
    shirt = looks.uniform(20, 200, 3)
    width = looks.uniform(0.72, 0.82)
    eyes = looks.uniform(0.3, 0.35)
    lips = looks.uniform(0.5, 0.56)
    unit = looks.uniform(150, 185)
    centre = _CANVAS / 2 + moment.uniform(-25, 25, 2)
    image = Image.new("RGB", (_CANVAS, _CANVAS), _colour(backdrop))
    draw = ImageDraw.Draw(image)

    def oval(x: float, y: float, across: float, down: float, colour: Any) -> None:
        draw.ellipse(
            (*(centre + unit * np.array([x - across, y - down])), *(centre + unit * np.array([x + across, y + down]))),
            _colour(colour),
        )

    def lens(x: float, y: float, across: float, upper: float, lower: float, colour: Any) -> None:
        """The shape between two arcs that meet at its ends."""
        t = np.linspace(-1, 1, 21)
        outline = [
            np.column_stack([x + across * t * way, y + bend * (1 - t**2)]) for way, bend in ((1, upper), (-1, lower))
        ]
        draw.polygon((centre + unit * np.vstack(outline)).ravel().tolist(), _colour(colour))

    oval(0, 2.1, 1.7, 0.9, shirt)
    oval(0, 1, 0.42, 0.5, skin * 0.72)
    oval(0, -0.42, width + 0.1, 0.8, hair)
    for side in (-1, 1):
        oval(side * width, 0, 0.09, 0.2, skin * 0.8)
    for ring in np.linspace(1, 0.3, 14):
        oval(0, 0.02, width * ring, ring, skin * (1.04 - 0.26 * ring**3))
    oval(0, -0.9, width * 0.75, looks.uniform(0.18, 0.28), hair)
    for side in (-1, 1):
        oval(side * eyes, -0.2, 0.2, 0.12, skin * 0.7)
        oval(side * 0.11, 0.1, 0.05, 0.2, skin * 0.82)
    oval(0, 0.26, 0.16, 0.06, skin * 0.66)
    oval(0, 0.1, 0.05, 0.14, skin * 1.1)
    image = image.filter(ImageFilter.GaussianBlur(unit / 28))
    draw = ImageDraw.Draw(image)
    opening = {"neutral": 0.055, "smiling": 0.045, "surprised": 0.08}[expression]
    for side in (-1, 1):
        lens(side * eyes, -0.28 - 1.5 * opening, 0.19, -0.07, -0.01, hair * 0.6)
        lens(side * eyes, -0.18, 0.15, -opening - 0.025, opening, hair * 0.4)
        lens(side * eyes, -0.18, 0.13, -opening, opening * 0.9, (225, 220, 215))
        oval(side * eyes, -0.185, 0.055, min(opening + 0.005, 0.06), hair * 0.5)
        oval(side * 0.075, 0.265, 0.035, 0.02, skin * 0.35)
    red = skin * (0.8, 0.5, 0.55)
    breadth = moment.uniform(0.9, 1.1)
    if expression == "smiling":
        lens(0, lips - 0.08, 0.35 * breadth, 0.01, 0.27, red)
        lens(0, lips - 0.075, 0.31 * breadth, 0.05, 0.2, (60, 20, 25))
        lens(0, lips - 0.075, 0.29 * breadth, 0.05, 0.15, (240, 236, 228))
    elif expression == "surprised":
        oval(0, lips + 0.05, 0.17 * breadth, 0.19, red)
        oval(0, lips + 0.05, 0.12 * breadth, 0.14, (45, 15, 20))
    else:
        lens(0, lips, 0.25 * breadth, -0.06, 0.08, red)
        lens(0, lips, 0.25 * breadth, -0.008, 0.014, red * 0.45)
    side = min(size)
    image = image.rotate(moment.uniform(-6, 6), Image.Resampling.BILINEAR, fillcolor=_colour(backdrop))
    frame = Image.new("RGB", size, _colour(backdrop))
    frame.paste(image.resize((side, side), Image.Resampling.BILINEAR), ((size[0] - side) // 2, (size[1] - side) // 2))
    return noisy(frame, 2, moment)


def write_faces(folder: Path, subjects: Sequence[int], expressions: Sequence[str] = EXPRESSIONS[:2]) -> Path:
    """A folder for each expression, and beside them the labels.csv that is returned."""
    rows = [
        (f"{expression}/{subject:03}.jpg", expression, subject) for subject in subjects for expression in expressions
    ]
    for name, expression, subject in rows:
        write_file(folder / name, as_jpeg(draw_face(subject, expression), 92))
    with (folder / "labels.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([("file", "label", "subject"), *rows])
    return folder / "labels.csv"


def sample_pixels(size: int, count: int = 8) -> Array:
    """Varied pictures, where a model must be run and there are no photos."""
    random = np.random.default_rng(0)
    faces = [np.asarray(vary(draw_face(i, EXPRESSIONS[i % 3], (size, size)), random)) for i in range(count)]
    return np.stack([roughened(face, random) if index % 2 else face for index, face in enumerate(faces)])


def _colour(values: Any) -> tuple[int, ...]:
    return tuple(int(value) for value in np.clip(values, 0, 255))
