"""The quick face stage: BlazeFace (Bazarevsky et al., 2019), run on as few pixels as will do.

The network is fully convolutional, and knows faces from about 15 pixels. One scan of the photo at 60 pixels therefore
finds every face down to a quarter of its shorter side, which settles most photos. Smaller faces are proposed by
MTCNN's P-Net, which needs only 8 pixels of them. Each candidate then gets a close, level look from BlazeFace, which
confirms it and places its eyes: so a face's pose hardly depends on how it was found.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from asd_runtime.arrays import Array
from asd_runtime.faces.base import MOST_ROLL, Face, FaceStage, Pass, is_turned
from asd_runtime.faces.proposals import LONGEST_LEVEL, WINDOWS, Proposer
from asd_runtime.geometry import Box, Square
from asd_runtime.photo import Photo

# Each anchor's row: the log-odds, the face's side, and two eyes as offsets from the anchor.
ROW_WIDTH = 6
ANCHOR_MAPS = ((8, 2), (16, 6))  # each output's stride, and its anchors in a cell
STRIDE = 16  # an input's sides are multiples of this
SMALLEST_PIXELS = 15
SCAN_SIDE = 60
LOOK_PIXELS = 64
LOOK_SPAN = 1.6  # in face sides
CANDIDATE = -1.0  # log-odds, as are the next three
CONFIRMED = 0.5
SURELY_UPRIGHT = 1.6
TURN_MARGIN = 0.25
SAME_FACE = 0.35  # anchors whose eyes lie this close to the best one's, in face sides, describe the same face
BLEND = 2.0  # they count for less the lower their log-odds are, and for nothing this far below the best
_LONGEST_SCAN = 1024
_CELLS = 16  # on a thumbnail's side
_MOST_CHANGE = 0.2  # of its contrast: about what a shift by a fiftieth of the face does
_PROPOSED = 2.0  # P-Net's log-odds
_PROPOSED_PIXELS = 8  # P-Net knows faces from this size to twice it


class Detection(NamedTuple):
    log_odds: float
    pose: Square


class BlazeFace(FaceStage):
    GRAPHS = ("blazeface", "pnet", "rnet")
    OVERVIEW_SIDE = 240

    def search(self, photo: Photo) -> Iterator[Pass]:
        faces: list[Face] = []
        scale = min(SCAN_SIDE / min(photo.size), _LONGEST_SCAN / max(photo.size))
        self._add(faces, photo, self._scan(photo, scale))
        reached = SMALLEST_PIXELS / scale
        yield Pass(faces, reached)

        fits_a_level = max(photo.size) * _PROPOSED_PIXELS / LONGEST_LEVEL
        smallest = max(self.settings.smallest * min(photo.size), SMALLEST_PIXELS, fits_a_level)
        octaves = math.ceil(math.log2(reached / smallest))
        if octaves > 0:
            image, reduction = photo.detail(smallest / _PROPOSED_PIXELS)
            proposer = Proposer(self.networks, image)
            for side in np.geomspace(reached, smallest, octaves + 1)[1:].tolist():
                self._add(faces, photo, _proposed(proposer, side, reduction, faces))
                yield Pass(faces, side)

    def follow(self, photo: Photo, previous: Face) -> Face | None:
        """Where the pixels at the expected place are those of the last look, the network could add nothing."""
        pose = previous.pose or Square(*previous.box.centre, previous.box.side)
        if previous.thumbnail is not None and _look_alike(previous.thumbnail, photo.thumbnail(pose, _CELLS)):
            return replace(previous, box=previous.box.within(photo.size))
        face = self._confirmed(photo, pose)
        return replace(face, thumbnail=photo.thumbnail(face.pose, _CELLS)) if face and face.pose else None

    def _scan(self, photo: Photo, scale: float) -> list[Square]:
        image, reduction = photo.coarse(1 / scale)
        width, height = (max(round(side * scale), 1) for side in photo.size)
        whole = (0, 0, photo.size[0] / reduction, photo.size[1] / reduction)
        small = image.resize((width, height), Image.Resampling.BILINEAR, whole)
        padded = small.crop((0, 0, width + -width % STRIDE, height + -height % STRIDE))
        pixels = np.frombuffer(padded.tobytes(), np.uint8).reshape(padded.height, padded.width, 3)
        poses = [found.pose for found in self._detect(pixels)]
        return [Square(x / scale, y / scale, side / scale, roll) for x, y, side, roll in poses]

    def _add(self, faces: list[Face], photo: Photo, candidates: list[Square]) -> None:
        def is_new(pose: Square | None) -> bool:
            return pose is not None and not any(face.box.contains(pose.x, pose.y) for face in faces)

        for candidate in filter(is_new, candidates):
            face = self._confirmed(photo, candidate)
            if face and is_new(face.pose):
                faces.append(face)

    def _confirmed(self, photo: Photo, candidate: Square) -> Face | None:
        found = self._look(photo, candidate)
        if CANDIDATE < found.log_odds < SURELY_UPRIGHT:
            found = self._second_thoughts(photo, found.pose)
        if found.log_odds < CONFIRMED or abs(found.pose.roll) > MOST_ROLL:
            return None
        x, y, side, _ = found.pose
        box = Box.around(x, y, side).within(photo.size)
        return Face(box, pose=found.pose) if min(box.width, box.height) >= 1 else None

    def _second_thoughts(self, photo: Photo, pose: Square) -> Detection:
        """A doubtful face may have been badly framed, or be upside down."""
        look = functools.cache(lambda quarters: self._look(photo, pose.turned(quarters)))
        if look(0).log_odds >= CONFIRMED and is_turned(lambda quarters: look(quarters).log_odds, TURN_MARGIN):
            return Detection(-math.inf, pose)
        return look(0)

    def _look(self, photo: Photo, near: Square) -> Detection:
        """The likeliest face whose centre lies in `near`."""
        view = near.scaled(LOOK_SPAN)
        for log_odds, pose in self._detect(photo.sample(view, LOOK_PIXELS)):
            across = pose.x / LOOK_PIXELS - 0.5
            down = pose.y / LOOK_PIXELS - 0.5
            if max(abs(across), abs(down)) < 0.5 / LOOK_SPAN:
                side = pose.side / LOOK_PIXELS * view.side
                return Detection(log_odds, Square(*view.point(across, down), side, view.roll + pose.roll))
        return Detection(-math.inf, near)

    def _detect(self, pixels: Array) -> Iterator[Detection]:
        """The faces in a picture, the likeliest first, each blended from its anchors."""
        rows = np.concatenate([output.reshape(-1, ROW_WIDTH) for output in self.networks["blazeface"](pixels[None])])
        rows += anchors(*pixels.shape[:2])
        rows = rows[rows[:, 0] > CANDIDATE]
        while len(rows):
            best = rows[rows[:, 0].argmax()]
            log_odds = float(best[0])
            same = np.abs(rows[:, 2:] - best[2:]).max(1) <= SAME_FACE * abs(best[1])
            weights = np.maximum(rows[:, 0] - max(log_odds - BLEND, CANDIDATE), 0) * same
            _, side, *eyes = (weights @ rows / weights.sum()).tolist()
            if side >= 1:
                yield Detection(log_odds, Square.from_eyes(eyes[:2], eyes[2:], side))
            rows = rows[~same]


@functools.lru_cache(maxsize=32)
def anchors(height: int, width: int) -> Array:
    """What turns each row's offsets into pixels."""
    centres = []
    for stride, each in ANCHOR_MAPS:
        cells = np.indices((height // stride, width // stride))[::-1].reshape(2, -1).T
        centres.append(((cells + 0.5) * stride).repeat(each, 0))
    points = np.concatenate(centres)
    return np.hstack([np.zeros_like(points), points, points]).astype(np.float32)


def _look_alike(first: Array, second: Array) -> bool:
    contrast = np.abs(first - first.mean()).sum()
    return bool(np.abs(first - second).sum() < _MOST_CHANGE * contrast)


def _proposed(proposer: Proposer, smallest: float, reduction: int, faces: list[Face]) -> list[Square]:
    """Candidates with a side from `smallest` pixels to twice that."""
    window = smallest / reduction * WINDOWS["pnet"] / _PROPOSED_PIXELS
    if window > min(proposer.size):
        return []
    found = [np.array(face.box) / reduction for face in faces]
    boxes = [Box(*(row * reduction).tolist()) for row in proposer.candidates([window], _PROPOSED, found)]
    return [Square(*box.centre, max(box.side, 1)) for box in boxes]
