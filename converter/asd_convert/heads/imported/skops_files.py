"""Read scikit-learn objects from skops files, which run no code of their own."""

from __future__ import annotations

import functools

import skops.io
from sklearn import metrics, model_selection
from sklearn.base import BaseEstimator

from asd_convert.errors import WeightsError
from asd_convert.support.files import PathLike
from asd_runtime.errors import brief

# Beyond what skops trusts: holders of plain numbers and settings, on which predicting calls nothing that a file chose.
# scipy's distributions, which a random search may hold, are not among them: loading one executes text from its state.
_HOLDERS = [
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.metrics._scorer._MultimetricScorer",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.model_selection._split._CVIterableWrapper",
    "sklearn.utils._bunch.Bunch",
]


def load_estimator(path: PathLike) -> object:
    """What the skops file at `path` holds. A file with any type that is not known to be harmless is refused."""
    try:
        untrusted = set(skops.io.get_untrusted_types(file=path)) - set(_trusted())
    except Exception as error:
        raise WeightsError(
            f"{path} is not a skops file ({brief(error)}): save it with skops.io.dump; pickles are never loaded"
        ) from error
    if untrusted:
        raise WeightsError(
            f"{path} holds {', '.join(sorted(untrusted))}, which is not supported: "
            "save only the classifier and its steps (of a search, its best_estimator_)"
        )
    return skops.io.load(path, _trusted())


def load_original(content: bytes) -> BaseEstimator:
    """The user's own pipeline, from `ImportedHead.original`."""
    return skops.io.loads(content, _trusted())


@functools.cache
def _trusted() -> list[str]:
    """With the splitters and the metrics, which a search keeps among its settings."""
    splitters = [own for own in vars(model_selection).values() if isinstance(own, type) and hasattr(own, "split")]
    scores = [own for name, own in vars(metrics).items() if name.endswith(("_score", "_loss", "_corrcoef"))]
    return [*_HOLDERS, *(f"{own.__module__}.{own.__name__}" for own in [*splitters, *scores])]
