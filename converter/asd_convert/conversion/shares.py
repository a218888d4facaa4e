"""Which photos calibrate, which guide the precision search, and which are held out to judge the result.

Photos of one subject, and copies of one photo, form a group that is never divided.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from asd_convert.data.dataset import Sample
from asd_convert.data.identity import Identities, groups_of, identify, related
from asd_convert.data.splits import set_aside
from asd_convert.errors import DataError
from asd_convert.support.progress import log
from asd_runtime.arrays import Array

LEAST_TUNING_PHOTOS = 8
_SEARCH_SHARE = 1 / 3  # of the tuning photos
_TUNING_SHARE = 1 / 3  # of the unseen photos, where too few were fitted on
_HELD_OUT_SHARE = 1 / 4  # of a lone backbone's photos


@dataclass(frozen=True)
class Shares:
    """The photos, and a mask over them for each use."""

    samples: list[Sample]
    identities: Identities
    groups: Array
    tuning: Array  # calibration and the precision search; all other photos are held out
    search: Array
    known: Array | None = None  # whether each photo, or its subject, was fitted on; None if that is unknown

    def among(self, mask: Array) -> list[Sample]:
        return [self.samples[row] for row in np.flatnonzero(mask)]

    @property
    def calibration_photos(self) -> list[Sample]:
        return self.among(self.tuning & ~self.search)

    @property
    def search_photos(self) -> list[Sample]:
        """The calibration photos, if those are too few to divide."""
        return self.among(self.search) or self.calibration_photos

    @property
    def held_out_photos(self) -> list[Sample]:
        return self.among(~self.tuning)


def share_for_model(samples: list[Sample], fitted: Identities | None) -> Shares:
    """Tune on photos that the model has seen anyway, and hold out the others. `fitted` is None if it is unknown."""
    identities = identify(samples)
    groups = groups_of(identities)
    known = None if fitted is None else related(identities, fitted)
    if known is None:
        log.warning("cannot tell which photos the imported models were fitted on; the gate may see some of them")
        splits = np.array([sample.split for sample in samples])
        tuning = np.isin(splits, ("train", "valid")) & ("test" in splits)
    else:
        tuning = known.copy()
    if tuning.sum() < LEAST_TUNING_PHOTOS:
        tuning |= set_aside(_labels(samples), groups, ~tuning, _TUNING_SHARE, 0)
    tuning = np.isin(groups, groups[tuning])
    if tuning.all() or not tuning.any():
        raise DataError(
            f"the gate needs photos of subjects that fitting and calibration have not seen, and these {len(samples)} "
            "leave none: add photos of other people"
        )
    log.info("%d photos serve calibration and are left out of the gate, which gets %d", tuning.sum(), (~tuning).sum())
    return Shares(samples, identities, groups, tuning, _search(samples, groups, tuning), known)


def share_for_backbone(samples: list[Sample]) -> Shares:
    """Hold out a quarter of the photos, and tune on the others."""
    identities = identify(samples)
    groups = groups_of(identities)
    if len(np.unique(groups)) < 3:
        raise DataError("the calibration photos are copies of one or two pictures: give varied photos")
    held_out = set_aside(_labels(samples), groups, np.ones(len(samples), bool), _HELD_OUT_SHARE, 0)
    return Shares(samples, identities, groups, ~held_out, _search(samples, groups, ~held_out))


def _search(samples: list[Sample], groups: Array, tuning: Array) -> Array:
    return set_aside(_labels(samples), groups, tuning, _SEARCH_SHARE, 0)


def _labels(samples: list[Sample]) -> Array:
    return np.array([sample.label for sample in samples])
