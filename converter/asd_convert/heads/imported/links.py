"""How a classifier's outputs become probabilities, as the runtime's blend head reads it.

For two classes scikit-learn has one output `d` and one calibrator. Here the outputs are always one for each class, so
they are `-d` and `d`, and the first class gets the calibrator's mirror image.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator

from asd_convert.heads.svm.arrays import refuse
from asd_runtime.arrays import Array


@dataclass(frozen=True)
class Link:
    name: str
    arrays: dict[str, Array]


def softmax_link(slope: float) -> Link:
    return Link("softmax", {"link.slope": np.array([slope])})


def sigmoid_link(slopes: Array, offsets: Array) -> Link:
    return Link("sigmoid", {"link.slope": slopes, "link.offset": offsets})


def pairwise_link(members: list[BaseEstimator]) -> Link:
    """Platt's sigmoid for each pair of classes, of each `SVC(probability=True)`."""
    slopes = -np.array([member._probA for member in members])
    offsets = -np.array([member._probB for member in members])
    return Link("pairwise", {"link.slope": slopes, "link.offset": offsets})


def calibrated_link(method: str, calibrators: list[BaseEstimator]) -> Link:
    """From one fold of a CalibratedClassifierCV."""
    if method == "temperature":
        return softmax_link(float(calibrators[0].beta_))
    if method == "isotonic":
        return _isotonic_link([(own.X_thresholds_, own.y_thresholds_) for own in calibrators])
    if method != "sigmoid":
        refuse(f"calibration by {method!r}", "use sigmoid, isotonic or temperature")
    slopes = -np.array([own.a_ for own in calibrators])
    offsets = -np.array([own.b_ for own in calibrators])
    if len(calibrators) == 1:
        offsets = np.append(-offsets, offsets)
    return sigmoid_link(slopes, offsets)


def _isotonic_link(curves: list[tuple[Array, Array]]) -> Link:
    """Each class's curve, given by its knots and its levels there, as a sum of ramps."""
    if len(curves) == 1:
        knots, levels = curves[0]
        curves = [(-knots[::-1], 1 - levels[::-1]), *curves]
    longest = max(len(knots) for knots, _ in curves) + 1

    def padded(values: Array) -> Array:
        return np.pad(values, (0, longest - len(values)), "edge")

    all_knots = np.array([padded(knots) for knots, _ in curves])
    all_levels = np.array([padded(levels) for _, levels in curves])
    arrays = {
        "link.floor": all_levels[:, 0],
        "link.starts": all_knots[:, :-1],
        "link.widths": np.diff(all_knots).clip(1e-12),
        "link.rises": np.diff(all_levels),
    }
    return Link("isotonic", arrays)
