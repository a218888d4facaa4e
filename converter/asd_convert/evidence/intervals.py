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
    return [
        _estimate(value, column, count if shares else None)
        for value, column in zip(values.tolist(), np.transpose(draws), strict=True)
    ]


def _estimate(value: float, draws: Array, trials: int | None) -> Estimate:
    if np.isnan(value):
        return Estimate(None)
    if np.isnan(draws).all():
        return Estimate(value)
    low, high = np.nanpercentile(draws, (2.5, 97.5))
    if trials and (low == high or low == 0 or high == 1):  # resampling can hardly doubt a score near perfection
        from scipy.stats import binomtest  # slow to import

        wilson = binomtest(round(value * trials), trials).proportion_ci(method="wilson")
        low = min(low, wilson.low)
        high = max(high, wilson.high)
    return Estimate(value, min(float(low), value), max(float(high), value))
