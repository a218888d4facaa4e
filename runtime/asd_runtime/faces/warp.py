"""An affine warp with the arithmetic of OpenCV's, which MediaPipe uses.

Pillow's own warp rounds down, and that alone moves the landmarks by 0.06% of the eye distance.
"""

from __future__ import annotations

import numpy as np
from PIL import Image

from asd_runtime.arrays import Array

_ROWS = 64  # at a time, so that the intermediate arrays stay in cache


def warp(image: Image.Image, axes: Array, origin: Array, side: int, *, repeat_border: bool) -> Array:
    """float32 [1, side, side, 3], sampled at `origin + axes @ (x, y)`: bilinear in 32nds of a pixel, then rounded."""
    corners = origin + np.array([(0, 0), (0, side), (side, 0), (side, side)]) @ axes.T
    start = np.floor(corners.min(0)) - 1
    stop = np.ceil(corners.max(0)) + 2
    size = np.array(image.size)
    low = start.clip(0, size - 1) if repeat_border else np.maximum(start, -1)
    high = stop.clip(low + 1, size + (not repeat_border))
    region = image.crop((*low.astype(int).tolist(), *high.astype(int).tolist()))  # black outside the picture
    pixels = np.frombuffer(region.tobytes("raw", "RGBX"), "<u4")
    paths = 32 * axes[..., None] * np.arange(side)
    across = (paths[:, 0] + 32 * (origin - low)[:, None] + 0.5).astype(np.float32)
    down = paths[:, 1].astype(np.float32)
    result = np.empty((1, side, side, 3), np.float32)
    for row in range(0, side, _ROWS):
        x, y = (
            (across[axis] + down[axis, row : row + _ROWS, None]).astype(np.int32).clip(0, 32 * (region.size[axis] - 1))
            for axis in (0, 1)
        )
        first = ((y >> 5) * region.width + (x >> 5)).astype(np.intp)
        # A tap past the region's edge has no weight, so any pixel may stand in for it.
        steps = (min(step, len(pixels) - 1) for step in (0, 1, region.width, region.width + 1))
        taps = [pixels[step:].take(first, mode="clip") for step in steps]
        right = (x & 31).view(np.uint32)
        below = (y & 31).view(np.uint32)
        left = 32 - right
        above = 32 - below
        # Red and blue blend together, in the two halves of a word. Green stays where it is.
        for mask, channels in ((0x00FF00FF, {0: 0, 2: 16}), (0x0000FF00, {1: 8})):
            a, b, c, d = (tap & mask for tap in taps)
            upper = a * left + b * right
            lower = c * left + d * right
            for channel, shift in channels.items():
                total = (upper >> shift & 0xFFFF) * above + (lower >> shift & 0xFFFF) * below
                result[0, row : row + _ROWS, :, channel] = ((total + 512) >> 10).view(np.int32)
    return result
