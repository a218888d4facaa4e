"""95% intervals from a bootstrap that resamples subjects, since photos of one person are not independent."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from asd_runtime.arrays import Array

_RESAMPLES = 400


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. None where the photos leave it undefined."""

    value: float | None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        interval = "" if self.low is None else f" ({self.low:.3f} to {self.high:.3f})"
        return "undefined" if self.value is None else f"{self.value:.3f}{interval}"


def resample(statistic: Callable[[Array], Array | float], groups: Array, *, shares: bool = True) -> list[Estimate]:
    """An estimate for each of a statistic's values.

    Args:
        statistic: Takes a weight for each photo. NaN means undefined.
        groups: A number for each photo, shared by those that are drawn together.
        shares: Whether the values lie between 0 and 1.
    """
    group_of = np.unique(groups, return_inverse=True)[1]
    count = int(group_of.max()) + 1
    chances = np.full(count, 1 / count)
    random = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        values = np.ravel(statistic(np.ones(len(groups))))
        draws = [np.ravel(statistic(random.multinomial(count, chances)[group_of])) for _ in range(_RESAMPLES)]
    estimates = map(_estimate, values.tolist(), np.transpose(draws))
    return [_doubted(own, len(groups), count) if shares else own for own in estimates]


def _estimate(value: float, draws: Array) -> Estimate:
    if np.isnan(value):
        return Estimate(None)
    if np.isnan(draws).all():
        return Estimate(value)
    low, high = np.nanpercentile(draws, (2.5, 97.5))
    return Estimate(value, min(float(low), value), max(float(high), value))


def _doubted(share: Estimate, photos: int, subjects: int) -> Estimate:
    """Resampling can hardly doubt a share near 0 or 1, so there the interval is at least Wilson's."""
    if share.value is None or share.low is None or share.high is None or 0 < share.low < share.high < 1:
        return share
    from scipy.stats import binomtest  # slow to import

    trials = subjects if share.low == share.high else photos  # without any spread, it has seen no subject differ
    wilson = binomtest(round(share.value * trials), trials).proportion_ci(method="wilson")
    return Estimate(share.value, min(share.low, float(wilson.low)), max(share.high, float(wilson.high)))
