"""MTCNN (Zhang et al., 2016), searched from large faces to small and stopped as early as it can be.

Each network returns four box corrections and the log-odds of a face. Overlapping boxes are averaged where the
original keeps the best one: the result then moves little when the pixels change little.
"""

from __future__ import annotations

import math

import numpy as np
from PIL import Image

from asd_runtime.arrays import Array
from asd_runtime.crop import Box
from asd_runtime.faces.base import Face, FaceStage, merge_overlapping, overlaps
from asd_runtime.photo import Photo

GRAPHS = {"pnet": 12, "rnet": 24, "onet": 48}  # and the side of the window that each looks at
_LEVEL_RATIO = 0.709
_FIRST_LEVELS = 5  # faces down to a quarter of the shorter side
_SMALLEST_PIXELS = 16
_LONGEST_LEVEL = 2048
_STRIP_CELLS = 32
_PROPOSED, _REFINED, _CONFIRMED = (math.log(p / (1 - p)) for p in (0.6, 0.7, 0.8))
# Smooth sampling shifts each edge a little against the mtcnn package's: the mean shift, in face widths.
_ALIGNMENT = np.array([0.013, 0.003, 0.001, -0.009])
_MOST_PROPOSALS = 96  # for each band of levels, so that clutter cannot stall the search


class Mtcnn(FaceStage):
    def find(self, photo: Photo) -> list[Face]:
        image, reduction = photo.overview()
        short = min(image.size)
        smallest = max(self.settings.smallest * short, _SMALLEST_PIXELS, max(image.size) * 12 / _LONGEST_LEVEL)
        sides = [side for level in range(16) if (side := short * _LEVEL_RATIO**level) >= smallest]
        pyramid = _Pyramid(image)
        found: list[Array] = []
        band, sides = sides[:_FIRST_LEVELS], sides[_FIRST_LEVELS:]
        while band:
            for candidate in self._refine(pyramid, self._propose(pyramid, band), found):
                if (
                    _is_new(candidate, found)
                    and (box := self._confirm(pyramid, candidate)) is not None
                    and _is_new(box, found)
                ):
                    found.append(box)
            largest = max((math.sqrt((box[2] - box[0]) * (box[3] - box[1])) for box in found), default=0)
            if band[-1] <= self.settings.rival * largest:
                break
            band, sides = sides[:1], sides[1:]
        return self.rivals([Face(Box(*box * reduction).within(photo.size)) for box in found])

    def follow(self, photo: Photo, previous: Face) -> Face | None:
        image, reduction = photo.overview()
        box = self._confirm(_Pyramid(image), np.array(previous.box) / reduction)
        faces = [] if box is None else self.rivals([Face(Box(*box * reduction).within(photo.size))])
        return faces[0] if faces else None

    def _propose(self, pyramid: _Pyramid, sides: list[float]) -> list[Array]:
        """Run the proposal network once, on the levels laid side by side."""
        width, height = pyramid.size
        sizes = np.array([(round(width * 12 / side), round(height * 12 / side)) for side in sides[::-1]])
        starts = np.cumsum([0, *(sizes[:, 0] + sizes[:, 0] % 2)])
        canvas = Image.new("RGB", (starts[-1], sizes[0, 1] + sizes[0, 1] % 2))
        for size, start in zip(sizes.tolist(), starts, strict=False):
            canvas.paste(pyramid.sample((0, 0, width, height), *size), (start, 0))
        cells = self._scan(np.asarray(canvas))
        rows, columns = np.nonzero(cells[..., 4] > _PROPOSED)
        hits, levels = cells[rows, columns], np.searchsorted(starts, 2 * columns, side="right") - 1
        corners = np.stack([2 * columns - starts[levels], 2 * rows], 1)
        on_one_level = (corners + 11 <= sizes[levels]).all(1)
        boxes = (np.hstack([corners + 1, corners + 12]) + 11 * hits[:, :4]) * np.tile(pyramid.size / sizes[levels], 2)
        strongest = np.flatnonzero(on_one_level)[
            np.argsort(-hits[on_one_level, 4], kind="stable")[: 8 * _MOST_PROPOSALS]
        ]
        return merge_overlapping(boxes[strongest], hits[strongest, 4] - _PROPOSED, 0.5)[:_MOST_PROPOSALS]

    def _scan(self, pixels: Array) -> Array:
        """A cell for every second pixel. Equal strips stay in cache, and the engine need not plan for a large input."""
        count = (len(pixels) - 10) // 2
        rows = -(-count // -(-count // _STRIP_CELLS))
        strips = []
        for first in range(0, count, rows):
            start = min(first, count - rows)
            strips.append(
                self.networks["pnet"](pixels[None, 2 * start : 2 * (start + rows) + 10])[0][0, first - start :]
            )
        return np.concatenate(strips)

    def _refine(self, pyramid: _Pyramid, proposals: list[Array], found: list[Array]) -> list[Array]:
        looks = np.array([self._look("rnet", pyramid, box) for box in proposals if _is_new(box, found)]).reshape(-1, 5)
        looks = looks[looks[:, 4] > _REFINED]
        return merge_overlapping(looks[:, :4], looks[:, 4] - _REFINED, 0.5)

    def _confirm(self, pyramid: _Pyramid, box: Array) -> Array | None:
        """A second look, from the corrected box, makes the result depend less on where the first began."""
        first = self._look("onet", pyramid, box)
        if first[4] < _CONFIRMED:
            return None
        return (first[:4] + self._look("onet", pyramid, first[:4])[:4]) / 2 + _ALIGNMENT * (first[2] - first[0])

    def _look(self, network: str, pyramid: _Pyramid, box: Array) -> Array:
        """The corrected box and its log-odds, from the square around `box`."""
        left, top, right, bottom = box.tolist()
        side = max(right - left, bottom - top, 1.0)
        x, y = (left + right - side) / 2, (top + bottom - side) / 2
        square = (x, y, x + side, y + side)
        patch = pyramid.sample(square, GRAPHS[network], GRAPHS[network])
        answer = self.networks[network](np.asarray(patch)[None])[0].ravel().astype(np.float64)
        answer[:4] = answer[:4] * side + square
        return answer


def _is_new(box: Array, found: list[Array]) -> bool:
    return not found or bool(overlaps(np.array(found), box, of_smaller=True).max() <= 0.7)


class _Pyramid:
    """A picture halved again and again, so that a small sample reads few pixels."""

    def __init__(self, image: Image.Image) -> None:
        self.size = image.size
        self._levels = [image]

    def sample(self, box: tuple[float, float, float, float], width: int, height: int) -> Image.Image:
        """The box at the given size. What lies outside the picture is grey."""
        depth = int(math.log2(max((box[2] - box[0]) / width, 1)))
        while len(self._levels) <= depth:
            self._levels.append(self._levels[-1].reduce(2))
        image, (left, top, right, bottom) = self._levels[depth], (edge / 2**depth for edge in box)
        if left < 0 or top < 0 or right > image.width or bottom > image.height:
            x, y = math.floor(left), math.floor(top)
            frame = Image.new("RGB", (math.ceil(right) - x, math.ceil(bottom) - y), (128, 128, 128))
            frame.paste(image, (-x, -y))
            image, left, top, right, bottom = frame, left - x, top - y, right - x, bottom - y
        return image.resize((width, height), Image.Resampling.BILINEAR, (left, top, right, bottom))
