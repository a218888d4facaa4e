"""The steps of a scikit-learn pipeline before its classifier, as the arrays that the runtime's `transformed` reads."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler

from asd_convert.errors import WeightsError
from asd_convert.heads.base import in_float32
from asd_convert.heads.svm.arrays import refuse
from asd_runtime.arrays import Array

_SCALERS = (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)
_NORMS = {"max": 0, "l1": 1, "l2": 2}
_SPANNING_SHARE = 0.9  # with this many components for each training row, a PCA gives the rows away


@dataclass(frozen=True)
class Scaling:
    mean: Array
    scale: Array

    def arrays(self, name: str) -> dict[str, Array]:
        return {f"{name}.mean": self.mean, f"{name}.scale": self.scale}


@dataclass(frozen=True)
class Projection:
    weight: Array  # [outputs, inputs]
    bias: Array
    spans_rows: bool = False

    def arrays(self, name: str) -> dict[str, Array]:
        return {f"{name}.weight": self.weight, f"{name}.bias": self.bias}

    def after(self, step: Scaling | Projection) -> Projection:
        """Both steps as one."""
        if isinstance(step, Projection):
            return Projection(self.weight @ step.weight, self.weight @ step.bias + self.bias)
        weight = self.weight / step.scale
        return Projection(weight, self.bias - weight @ step.mean)


@dataclass(frozen=True)
class Normalising:
    norm: int

    def arrays(self, name: str) -> dict[str, Array]:
        return {f"{name}.norm": np.array(self.norm)}


Step = Scaling | Projection | Normalising


def steps_of(transformers: list[BaseEstimator | Projection], width: int) -> list[Step]:
    """`width` is how many features the classifier after them reads."""
    steps: list[Step] = []
    for transformer in reversed(transformers):
        step = _step(transformer, width)
        if isinstance(step, Projection):
            width = step.weight.shape[1]
        steps.insert(0, step)
    return steps


def folded(steps: list[Step], layer: Projection) -> tuple[list[Step], Projection]:
    """The steps up to the last normalizer, and `layer` with those after it folded in."""
    steps = list(steps)
    while steps and not isinstance(last := steps[-1], Normalising):
        layer = layer.after(last)
        steps.pop()
    return steps, layer


def step_arrays(steps: list[Step]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for number, step in enumerate(steps):
        arrays |= step.arrays(f"step{number}")
    return in_float32(arrays)


def scaling_of(scaler: BaseEstimator | None, width: int) -> Scaling:
    """Any of these scalers is `(x - mean) / scale`, so its own answers for 0 and 1 give both."""
    if scaler is None:
        return Scaling(np.zeros(width), np.ones(width))
    if type(scaler) not in _SCALERS or getattr(scaler, "clip", False):
        refuse(repr(scaler), "use a StandardScaler, MinMaxScaler, MaxAbsScaler or RobustScaler without clip")
    _require_width(scaler, getattr(scaler, "n_features_in_", None), width)
    mean, ones = scaler.inverse_transform(np.array([np.zeros(width), np.ones(width)]))
    return Scaling(mean, ones - mean)


def _step(transformer: BaseEstimator | Projection, width: int) -> Step:
    if isinstance(transformer, Projection):
        return transformer
    if type(transformer) is Normalizer:
        return Normalising(_NORMS[transformer.norm])
    if type(transformer) in (PCA, TruncatedSVD):
        return _projection(transformer, width)
    if type(transformer) not in _SCALERS:
        refuse(f"the step {type(transformer).__name__}", "use scalers, PCA, TruncatedSVD and Normalizer")
    return scaling_of(transformer, width)


def _projection(model: PCA | TruncatedSVD, width: int) -> Projection:
    _require_width(model, len(getattr(model, "components_", ())), width)
    weight = model.components_.astype(np.float64)
    if getattr(model, "whiten", False):
        spread = np.sqrt(model.explained_variance_)
        weight = weight / spread.clip(np.finfo(spread.dtype).eps)[:, None]
    bias = -weight @ getattr(model, "mean_", np.zeros(weight.shape[1]))
    spans_rows = _SPANNING_SHARE * getattr(model, "n_samples_", np.inf) <= width < weight.shape[1]
    return Projection(weight, bias, spans_rows)


def _require_width(transformer: BaseEstimator, found: int | None, width: int) -> None:
    if found != width:
        raise WeightsError(
            f"the {type(transformer).__name__} is not fitted for the classifier's {width} features: "
            "pass the one it was trained with"
        )
