"""MTCNN (Zhang et al., 2016): the candidates of its first two networks, confirmed by the third, O-Net."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.faces.base import Face, FaceStage, Pass, is_turned
from asd_runtime.faces.proposals import LOG_ODDS, LONGEST_LEVEL, WINDOWS, Proposer, is_new
from asd_runtime.geometry import Box, Square
from asd_runtime.photo import Photo

_LEVEL_RATIO = 0.709
_FIRST_LEVELS = 5  # faces down to a quarter of the shorter side
_SMALLEST_PIXELS = 16
_PROPOSED = math.log(0.6 / 0.4)
_CONFIRMED = math.log(0.8 / 0.2)
_SURELY_UPRIGHT = 6.0  # O-Net's log-odds; below them, it also looks at the face turned
_TURN_MARGIN = 3.2
# Smooth sampling shifts each edge a little against the mtcnn package's: the mean shift, in face widths.
_ALIGNMENT = np.array([0.013, 0.003, 0.001, -0.009])


class Mtcnn(FaceStage):
    GRAPHS = tuple(WINDOWS)

    def search(self, photo: Photo) -> Iterator[Pass]:
        image, reduction = photo.overview()
        short = min(image.size)
        fits_a_level = max(image.size) * WINDOWS["pnet"] / LONGEST_LEVEL
        smallest = max(self.settings.smallest * short, _SMALLEST_PIXELS, fits_a_level)
        sides = [side for level in range(16) if (side := short * _LEVEL_RATIO**level) >= smallest]
        bands = [sides[:_FIRST_LEVELS], *([side] for side in sides[_FIRST_LEVELS:])]
        proposer = Proposer(self.networks, image)
        found: list[Array] = []
        for band in filter(None, bands):
            for candidate in proposer.candidates(band, _PROPOSED, found):
                row = _confirmed(proposer, candidate) if is_new(candidate, found) else None
                if row is not None and is_new(row, found):
                    found.append(row)
            faces = [face for row in found if (face := _as_face(row * reduction, photo))]
            yield Pass(faces, band[-1] * reduction)

    def follow(self, photo: Photo, previous: Face) -> Face | None:
        image, reduction = photo.overview()
        row = _confirmed(Proposer(self.networks, image), np.array(previous.box) / reduction)
        return None if row is None else _as_face(row * reduction, photo)


def _confirmed(proposer: Proposer, box: Array) -> Array | None:
    """The box, then the eyes. A second look, from the corrected box, makes them depend less on the first's start."""
    first = proposer.look("onet", box)
    if first[LOG_ODDS] < _CONFIRMED:
        return None
    second = proposer.look("onet", first[:4])
    if second[LOG_ODDS] < _CONFIRMED:
        return None

    def log_odds(quarters: int) -> float:
        return (proposer.look("onet", first[:4], quarters) if quarters else second)[LOG_ODDS]

    if second[LOG_ODDS] < _SURELY_UPRIGHT and is_turned(log_odds, _TURN_MARGIN):
        return None
    row = np.delete(first + second, LOG_ODDS) / 2
    row[:4] += _ALIGNMENT * (first[2] - first[0])
    return row


def _as_face(row: Array, photo: Photo) -> Face | None:
    box = Box(*row[:4].tolist())
    eyes = row[4:].reshape(-1, 2).tolist()  # O-Net gives none in bundles of format 1
    pose = Square.from_eyes(eyes[0], eyes[1], box.side) if eyes else None
    inside = box.within(photo.size)
    return Face(inside, pose=pose) if min(inside.width, inside.height) >= 1 else None
