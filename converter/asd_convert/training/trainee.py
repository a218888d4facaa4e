"""A backbone with a softmax layer on top, as the fine-tuning loop sees it in either framework."""

from __future__ import annotations

import math
from typing import Protocol

from asd_runtime.arrays import Array

WEIGHT_DECAY = 0.05
LABEL_SMOOTHING = 0.1
DROPOUT = 0.2


class Trainee(Protocol):
    def step(self, pixels: Array, labels: Array, rate: float) -> None:
        """One step of AdamW on a batch of filtered crops. The trained blocks' batch norms follow the batches."""

    def logits(self, pixels: Array) -> Array: ...

    def weights(self) -> list[Array]:
        """A copy of the backbone's."""

    def restore(self, weights: list[Array]) -> None:
        """Leave the backbone with those weights, ready for inference."""


def feature_gain(width: int) -> float:
    """Adam moves every weight alike, so without this a wider layer's logits would move faster."""
    return 12 / math.sqrt(width)
