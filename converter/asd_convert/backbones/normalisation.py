"""From the device's RGB pixels to the numbers that a model reads."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from asd_convert.errors import RecipeError
from asd_runtime.arrays import Array

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow, OpenCV and TensorFlow


@dataclass(frozen=True)
class Normalisation:
    """`(pixel - mean) / std`, in units of 0 to 255, with one mean and one std for each channel that the model reads."""

    mean: list[float]  # red first, even where `bgr` is set
    std: list[float]
    bgr: bool = False  # the channels are reversed afterwards
    grey: bool = False  # every channel starts as the pixel's luma

    def __call__(self, pixels: Array) -> Array:
        if self.grey:
            pixels = (pixels @ _LUMA)[..., None]
        values = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return np.ascontiguousarray(values[..., ::-1]) if self.bgr else values

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def colours(self) -> str:
        return "grey" if self.grey else "bgr" if self.bgr else "rgb"

    def matrix(self) -> Array:
        """[3, channels]. The normalisation is `pixels @ matrix() + offset()`."""
        without_mean = Normalisation([0.0] * self.channels, self.std, self.bgr, self.grey)
        return without_mean(np.eye(3, dtype=np.float32))

    def offset(self) -> Array:
        """[channels]: what black becomes."""
        return self(np.zeros(3, np.float32))

    def for_channels(self, channels: int) -> Normalisation:
        """The same, or its average for a model that reads one grey channel."""
        if channels == self.channels:
            return self
        return Normalisation([float(np.mean(self.mean))], [float(np.mean(self.std))], grey=True)


NORMALISATIONS = {
    "imagenet": Normalisation([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
    "unit": Normalisation([0.0] * 3, [255.0] * 3),
    "symmetric": Normalisation([127.5] * 3, [127.5] * 3),
    "raw": Normalisation([0.0] * 3, [1.0] * 3),
    "caffe": Normalisation([123.68, 116.779, 103.939], [1.0] * 3, bgr=True),
}


@dataclass(frozen=True)
class Preprocessing:
    """A recipe's settings of these names. Each one that is given replaces that part of the backbone's own."""

    normalise: str = "backbone"
    colours: str = "backbone"
    mean: list[float] = field(default_factory=list)  # in the order in which the model reads its channels
    std: list[float] = field(default_factory=list)

    def applied_to(self, own: Normalisation) -> Normalisation:
        named = NORMALISATIONS.get(self.normalise, own).for_channels(own.channels)
        colours = named.colours if self.colours == "backbone" else self.colours
        if own.channels == 1 and colours != "grey":
            raise RecipeError(f"the model reads one channel, so colours={colours} cannot be: set colours=grey")
        # A script that feeds BGR applies its numbers in the order written, so they keep their places in the model.
        mean = _in_order(self.mean, own.channels, "mean") or _reversed_if(named.bgr, named.mean)
        std = _in_order(self.std, own.channels, "std") or _reversed_if(named.bgr, named.std)
        bgr = colours == "bgr"
        return Normalisation(_reversed_if(bgr, mean), _reversed_if(bgr, std), bgr, colours == "grey")


def _in_order(numbers: list[float], channels: int, setting: str) -> list[float]:
    if len(numbers) not in (0, 1, channels):
        raise RecipeError(f"{setting} has {len(numbers)} numbers, but the model reads {channels}: give 1 or {channels}")
    return [float(number) for number in numbers] * (channels if len(numbers) == 1 else 1)


def _reversed_if(condition: bool, numbers: list[float]) -> list[float]:
    return numbers[::-1] if condition else numbers
