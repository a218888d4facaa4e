"""Fresh variation of a batch of crops, for each step of fine-tuning."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch.nn import functional

from asd_runtime.arrays import Array

# The most either way. Factors are given as their logarithms.
_ROLL = math.radians(10)
_ZOOM = 0.13
_SHIFT = 0.05  # of the crop's side
_SATURATION = 0.6
_CONTRAST = 0.3
_BRIGHTNESS = 0.25
_TINT = 0.06
_GREY_SHARE = 0.15
_MID_GREY = 110


def varied_batch(crops: Array, random: np.random.Generator, *, mirror: bool) -> Array:
    """uint8 NHWC crops, each with its own roll, zoom, shift, flip and light."""
    planes = torch.from_numpy(crops).permute(0, 3, 1, 2).float()
    grid = functional.affine_grid(_placements(len(crops), random, mirror), list(planes.shape), align_corners=False)
    moved = functional.grid_sample(planes, grid, padding_mode="reflection", align_corners=False)
    return _relit(moved, random).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().numpy()


def _placements(count: int, random: np.random.Generator, mirror: bool) -> torch.Tensor:
    roll = random.uniform(-_ROLL, _ROLL, count)
    zoom = np.exp(random.uniform(-_ZOOM, _ZOOM, count))
    flip = random.choice([1, -1 if mirror else 1], count)
    across, down = 2 * random.uniform(-_SHIFT, _SHIFT, (2, count))  # the grid spans -1 to 1
    cos = zoom * np.cos(roll)
    sin = zoom * np.sin(roll)
    matrices = np.array([[cos * flip, -sin, across], [sin * flip, cos, down]], np.float32)
    return torch.from_numpy(matrices).permute(2, 0, 1)


def _relit(planes: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    def uniform(most: float, channels: int = 1) -> torch.Tensor:
        return torch.from_numpy(random.uniform(-most, most, (len(planes), channels, 1, 1)).astype(np.float32))

    grey = planes.mean(1, keepdim=True)
    keeps_colour = uniform(0.5) + 0.5 > _GREY_SHARE
    planes = grey + (planes - grey) * (1 + uniform(_SATURATION)) * keeps_colour
    planes = _MID_GREY + (planes - _MID_GREY) * uniform(_CONTRAST).exp()
    return planes * (uniform(_BRIGHTNESS) + uniform(_TINT, 3)).exp()
