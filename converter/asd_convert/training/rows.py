"""What a model is trained on: each usable photo's crop, then varied copies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from asd_convert.data.extract import Crops
from asd_convert.heads import Table
from asd_runtime.arrays import Array


@dataclass(frozen=True)
class Split:
    """Masks over the data's photos."""

    used: Array  # fitted on
    valid: Array  # those of them that only validate


@dataclass(frozen=True)
class Rows:
    crops: Crops
    photos: Array  # for each crop, the photo that it came from
    labels: Array  # for each photo, its class's index
    groups: Array  # for each photo; related ones share a number
    classes: list[str]

    @property
    def are_originals(self) -> Array:
        """Whether each crop is its photo's own, which comes before any copy."""
        return np.arange(len(self.photos)) < len(np.unique(self.photos))

    def training(self, split: Split) -> Array:
        """The numbers of the crops to train on."""
        return np.flatnonzero((split.used & ~split.valid)[self.photos])

    def originals(self, photos: Array) -> Array:
        """The numbers of the unvaried crops of the photos in a mask."""
        return np.flatnonzero(photos[self.photos] & self.are_originals)

    def table(self, features: Mapping[str, Array], split: Split, *, fine_tuned: bool) -> Table:
        """The rows of the used photos, from the `features` of all crops."""
        whole = Table(
            inputs=dict(features),
            labels=self.labels[self.photos],
            classes=self.classes,
            valid=split.valid[self.photos],
            photos=self.photos,
            trained_on_rows=fine_tuned,
            groups=self.groups[self.photos],
        )
        return whole[split.used[self.photos]]
