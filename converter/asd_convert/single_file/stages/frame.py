"""Reading pixels from a frame, with the arithmetic of the runtime's `Photo`, its `warp` and Pillow's `resize`.

All of the frame's reductions lie end to end in one list of pixels, so choosing a level is only choosing an offset.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from asd_convert.single_file.stages.geometry import Pose
from asd_convert.single_file.tracing.program import Value, resize
from asd_convert.single_file.tracing.tensor import as_tensor

Border = Literal["black", "fading", "repeated"]  # as in Pillow, and OpenCV's two
_LEAST_LEVEL_SIDE = 16
_HALVED_TOGETHER = 4  # pixels, so that one matrix product does it in rows that are worth a vector unit
_WHOLE = 1e-3  # keeps a whole number whole when its weighted parts are rounded down


class Kernel(NamedTuple):
    taps: int
    weight: Callable[[Value], Value]  # of a distance in pixels


def _cubic(sharpness: float) -> Kernel:
    def weight(distance: Value) -> Value:
        near = ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1
        far = (((distance - 5) * distance + 8) * distance - 4) * sharpness
        return np.where(distance < 1, near, np.where(distance < 2, far, 0))

    return Kernel(4, weight)


_TRIANGLE = Kernel(2, lambda distance: np.maximum(1 - distance, 0))
# Pillow's `transform` and `resize` use different cubics.
_WARP_KERNELS = {"nearest": Kernel(1, lambda distance: 0 * distance + 1), "bilinear": _TRIANGLE, "bicubic": _cubic(-1)}
_RESIZE_KERNELS = {"bilinear": _TRIANGLE, "bicubic": _cubic(-0.5)}


class Frame:
    """uint8 [height, width, 3], and its means over blocks of 2, 4, 8 pixels and so on.

    With `exact`, those are the runtime's to the last bit. Without it, each is rounded from the rounded one before.
    That is quicker, but a grey level off in three pixels of ten, which moves a face's pose by a fraction of a pixel.
    """

    def __init__(self, pixels: Value, *, exact: bool = True) -> None:
        height, width, _ = pixels.shape
        self.size = (width, height)
        self._levels = [pixels]
        means = pixels.astype(np.float32) if exact else pixels
        while min(means.shape[:2]) >= 2 * _LEAST_LEVEL_SIDE:
            means = _halved(means)
            self._levels.append((means + 0.5).astype(np.uint8) if exact else means)
        lists = [level.reshape(-1, 3) for level in self._levels]
        self._all_pixels = np.concatenate(lists)
        self._starts = np.cumsum([0, *map(len, lists[:-1])])

    def shrunk(self, width: int, height: int) -> Value:
        """The whole frame at a smaller size, as uint8."""
        large_enough = [level for level in self._levels if level.shape[0] >= height and level.shape[1] >= width]
        return resize(large_enough[-1], height, width)

    def sample(self, pose: Pose, pixels: int, interpolation: str = "bilinear") -> Value:
        """`Photo.sample`, as whole numbers in float32."""
        axes = pose.axes() / pixels
        origin = pose.centre + axes.sum(1) * ((1 - pixels) / 2)
        reduction, level = self._level(pose.side / pixels)
        kernel = _WARP_KERNELS[interpolation]
        values = self._warped(level, axes / reduction, origin / reduction - 0.5, pixels, kernel, "black")
        return np.floor(values.clip(0, 255) + _WHOLE)

    def warp(self, axes: Value, origin: Value, pixels: int, most_reduction: Value, border: Border) -> Value:
        """`faces.warp.warp`, on the coarsest level that is reduced by at most `most_reduction`."""
        reduction, level = self._level(most_reduction)
        return np.floor(self._warped(level, axes / reduction, origin / reduction, pixels, _TRIANGLE, border) + 0.5)

    def resized(self, box: Value, place: Value, size: tuple[int, int], interpolation: str) -> Value:
        """The `box` of the frame, resized into the box `place` of a black picture of `size`. Whole numbers."""
        across, down = (
            _resize_weights(box[axis::2], place[axis::2], self.size[axis], size[axis], interpolation) for axis in (0, 1)
        )
        width, height = self.size
        rows = down @ self._levels[0].reshape(height, -1).astype(np.float32)
        columns = rows.reshape(-1, width, 3).transpose(1, 0, 2).reshape(width, -1)
        values = (across @ columns).reshape(*size, 3).transpose(1, 0, 2)
        return np.floor(values.clip(0, 255) + 0.5)

    def _level(self, most_reduction: Value) -> tuple[Value, Value]:
        """A level's reduction, and its width, height and start."""
        reductions = 2 ** np.arange(len(self._levels))
        sizes = [level.shape[1::-1] for level in self._levels]
        depth = np.maximum((as_tensor(most_reduction) >= reductions).sum() - 1, 0)
        row = as_tensor(np.column_stack([reductions, sizes, self._starts]))[depth]
        return row[0], row[1:]

    def _warped(self, level: Value, axes: Value, origin: Value, side: int, kernel: Kernel, border: Border) -> Value:
        """[side, side, 3], read at `origin + axes @ (x, y)`, where pixels have whole coordinates.

        The picture's pixels stay on the last axis until the end, so every operator works on long rows.
        """
        paths = axes[..., None] * np.arange(side)
        row_starts = paths[:, 1] + origin[:, None]
        places = (paths[:, :1] + row_starts[..., None]).reshape(2, 1, -1)
        last = (level[:2] - 1).reshape(2, 1, 1)
        taps = np.floor(places + (1 - kernel.taps / 2)) + np.arange(kernel.taps)[:, None]
        weights = kernel.weight(abs(taps - places))
        if border != "repeated":
            judged = taps if border == "fading" else np.floor(places + 0.5)
            weights = weights * _TRIANGLE.weight(abs(judged - judged.clip(0, last)))
        columns, rows = taps.clip(0, last)
        indices = (rows * level[0] + level[2])[:, None] + columns
        across, down = weights
        read = self._all_pixels[indices.ravel()].T.astype(np.float32).reshape(3, kernel.taps**2, -1)
        blended = (read * (down[:, None] * across).reshape(kernel.taps**2, -1)).sum(1)
        return blended.T.reshape(side, side, 3)


def _halved(pixels: Value) -> Value:
    height, width, _ = pixels.shape
    even = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    half_height = math.ceil(height / 2)
    half_width = math.ceil(width / 2)
    if pixels.dtype == np.uint8:
        return resize(even, half_height, half_width)
    run = math.gcd(half_width, _HALVED_TOGETHER)
    quarters = np.kron(np.eye(run).repeat(2, 0), np.eye(3)) / 4
    row_pairs = even.reshape(half_height, 2, -1).sum(1)
    return (row_pairs.reshape(-1, len(quarters)) @ quarters).reshape(half_height, half_width, 3)


def _resize_weights(span: Value, place: Value, length: int, pixels: int, interpolation: str) -> Value:
    """[pixels, length] for one axis: the frame's `span` goes to `place`. Both are a start and an end."""
    scale = (span[1] - span[0]) / (place[1] - place[0])
    targets = np.arange(pixels)[:, None] + 0.5
    centres = span[0] + (targets - place[0]) * scale
    if interpolation == "nearest":
        weights = (np.floor(centres) == np.arange(length)).astype(np.float32)
    else:
        distances = abs(np.arange(length) + 0.5 - centres) / np.maximum(scale, 1)
        weights = _RESIZE_KERNELS[interpolation].weight(distances)
    is_placed = (targets > place[0]) & (targets < place[1])
    return weights * (is_placed / np.maximum(weights.sum(1, keepdims=True), 1e-6))
