"""`Crop.cut` for traced values."""

from __future__ import annotations

import numpy as np

from asd_convert.single_file.stages.frame import Frame
from asd_convert.single_file.stages.geometry import Pose, box_around, centre_of, size_of, within
from asd_convert.single_file.tracing.program import Value
from asd_convert.single_file.tracing.tensor import as_tensor
from asd_runtime.crop import Crop


def cut(crop: Crop, frame: Frame, box: Value, pose: Pose) -> Value:
    """[height, width, 3], as whole numbers in float32."""
    if crop.shape == "aligned":
        return frame.sample(pose.scaled(1 + 2 * crop.margin), crop.size, crop.interpolation)
    size = size_of(box).max() if crop.shape == "square" else size_of(box)
    box = within(box_around(centre_of(box), size * (1 + 2 * crop.margin)), frame.size)
    place = as_tensor([0, 0, *crop.pixels])
    if crop.shape == "letterbox":
        place = _letterbox(size_of(box), np.array(crop.pixels))
    if crop.centre:
        box = _central_square(crop, box)
    return frame.resized(box, place, crop.pixels, crop.interpolation)


def _letterbox(size: Value, canvas: Value) -> Value:
    size = np.maximum(size, 1)
    fitted = np.maximum(np.floor(size * (canvas / size).min() + 0.5), 1)
    corner = np.floor((canvas - fitted) / 2)
    return np.concatenate([corner, corner + fitted])


def _central_square(crop: Crop, box: Value) -> Value:
    size = np.maximum(size_of(box), 1)
    resized = np.floor(int(crop.size / crop.centre) * (size / size.min()))
    excess = resized - crop.size
    first = np.floor((excess + 1) / 4) + np.floor((excess + 2) / 4)  # half of it, with a tie going to the even side
    return np.concatenate([box[:2] + size * edge / resized for edge in (first, first + crop.size)])
