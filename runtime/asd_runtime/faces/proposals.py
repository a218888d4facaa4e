"""MTCNN's first two networks (Zhang et al., 2016): P-Net proposes faces at every scale, and R-Net weeds them out.

Each network returns four box corrections and the log-odds of a face. Overlapping boxes are averaged where the
original keeps the best one: the result then moves little when the pixels change little.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from asd_runtime.arrays import Array
from asd_runtime.engines import Network
from asd_runtime.faces.overlap import merge_overlapping, overlaps
from asd_runtime.geometry import Box

WINDOWS = {"pnet": 12, "rnet": 24, "onet": 48}  # the side of the square that each network looks at
LOG_ODDS = 4  # its column, after the box
LONGEST_LEVEL = 2048
_STRIP_CELLS = 32
_REFINED = math.log(0.7 / 0.3)
_MOST_PROPOSALS = 96  # for each call, so that clutter cannot stall the search
_CELLS_PER_PROPOSAL = 8
_LEAST_STEP = 10  # grey levels; P-Net misses a fainter face anyway
_NO_FACE = np.array([0, 0, 0, 0, -np.inf], np.float32)


class Pyramid:
    """A picture halved again and again, so that a small sample reads few pixels."""

    def __init__(self, image: Image.Image) -> None:
        self.size = image.size
        self._levels = [image]

    def sample(self, box: Box, width: int, height: int) -> Image.Image:
        """The box at the given size. What lies outside the picture is grey."""
        depth = int(math.log2(max(box.width / width, 1)))
        while len(self._levels) <= depth:
            self._levels.append(self._levels[-1].reduce(2))
        image = self._levels[depth]
        box = Box(*(edge / 2**depth for edge in box))
        if box.left < 0 or box.top < 0 or box.right > image.width or box.bottom > image.height:
            x = math.floor(box.left)
            y = math.floor(box.top)
            framed = Image.new("RGB", (math.ceil(box.right) - x, math.ceil(box.bottom) - y), (128, 128, 128))
            framed.paste(image, (-x, -y))
            image = framed
            box = Box(box.left - x, box.top - y, box.right - x, box.bottom - y)
        return image.resize((width, height), Image.Resampling.BILINEAR, box)


class Proposer:
    """Candidate faces in one picture. Boxes are rows in its pixels."""

    def __init__(self, networks: Mapping[str, Network], image: Image.Image) -> None:
        self._networks = networks
        self._pyramid = Pyramid(image)
        self.size = image.size

    def candidates(self, sides: Sequence[float], least_log_odds: float, found: list[Array]) -> list[Array]:
        """Boxes that pass both networks and are none of those `found`. `sides` are of P-Net's window, descending."""
        proposals = [box for box in self._propose(sides, least_log_odds) if is_new(box, found)]
        looks = np.array([self.look("rnet", box) for box in proposals]).reshape(-1, 5)
        looks = looks[looks[:, LOG_ODDS] > _REFINED]
        return merge_overlapping(looks[:, :4], looks[:, LOG_ODDS] - _REFINED, 0.5)

    def look(self, network: str, box: Array, quarter_turns: int = 0) -> Array:
        """The corrected box, its log-odds and any points, from the square around `box`."""
        plain = Box(*box.tolist())
        square = Box.around(*plain.centre, max(plain.width, plain.height, 1.0))
        patch = np.asarray(self._pyramid.sample(square, WINDOWS[network], WINDOWS[network]))
        if quarter_turns:
            patch = np.ascontiguousarray(np.rot90(patch, quarter_turns))
        answer = self._networks[network](patch[None])[0].ravel().astype(np.float64)
        answer[:4] = answer[:4] * square.width + square
        points = answer[LOG_ODDS + 1 :].reshape(-1, 2)
        points[:] = points * square.width + (square.left, square.top)
        return answer

    def _propose(self, sides: Sequence[float], least_log_odds: float) -> list[Array]:
        """Run P-Net once, on the levels laid side by side."""
        width, height = self.size
        window = WINDOWS["pnet"]
        sizes = np.array([(round(width * window / side), round(height * window / side)) for side in sides[::-1]])
        even_sizes = sizes + sizes % 2
        starts = np.cumsum([0, *even_sizes[:, 0]])
        canvas = Image.new("RGB", (starts[-1], even_sizes[0, 1]))
        for size, start in zip(sizes.tolist(), starts, strict=False):
            canvas.paste(self._pyramid.sample(Box(0, 0, width, height), *size), (start, 0))
        cells = scan(self._networks["pnet"], np.asarray(canvas))

        rows, columns = np.nonzero(cells[..., LOG_ODDS] > least_log_odds)
        hits = cells[rows, columns]
        levels = np.searchsorted(starts, 2 * columns, side="right") - 1
        corners = np.stack([2 * columns - starts[levels], 2 * rows], 1)
        in_level = np.hstack([corners + 1, corners + window]) + (window - 1) * hits[:, :4]
        boxes = in_level * np.tile(self.size / sizes[levels], 2)
        on_one_level = np.flatnonzero((corners + window - 1 <= sizes[levels]).all(1))
        by_strength = on_one_level[np.argsort(-hits[on_one_level, LOG_ODDS], kind="stable")]
        strongest = by_strength[: _CELLS_PER_PROPOSAL * _MOST_PROPOSALS]
        return merge_overlapping(boxes[strongest], hits[strongest, LOG_ODDS] - least_log_odds, 0.5)[:_MOST_PROPOSALS]


def scan(pnet: Network, pixels: Array) -> Array:
    """A cell for every second pixel. Equal strips stay in cache, and the engine need not plan for a large input."""
    overlap = WINDOWS["pnet"] - 2
    count = (len(pixels) - overlap) // 2
    columns = (pixels.shape[1] - overlap) // 2
    rows = math.ceil(count / math.ceil(count / _STRIP_CELLS))
    strips = []
    for first in range(0, count, rows):
        start = min(first, count - rows)
        strip = pixels[2 * start : 2 * (start + rows) + overlap]
        cells = np.broadcast_to(_NO_FACE, (rows, columns, 5)) if _is_plain(strip) else pnet(strip[None])[0][0]
        strips.append(cells[first - start :])
    return np.concatenate(strips)


def _is_plain(pixels: Array) -> bool:
    """Eyes and a mouth make steps from row to row, where a wall or the sky has none."""
    green = pixels[:-1, :, 1].astype(np.int16)  # the last row may be padding
    return bool(np.abs(green[2:] - green[:-2]).max() < _LEAST_STEP)


def is_new(box: Array, found: list[Array]) -> bool:
    return not found or bool(overlaps(np.array(found), box, of_smaller=True).max() <= 0.7)
