"""A fitted scikit-learn classifier as a head.

Searches and pipelines are unwrapped into steps and a classifier. What answers with votes or margins becomes an `svm`
head, and a logistic regression a `softmax` head. What averages probabilities is flattened into the weighted parts of
a `blend` head.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import skops.io
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, SGDClassifier
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline, make_pipeline

from asd_convert.heads.base import HIGHEST_SCORE, Fitted, ImportedHead, in_float32, prefixed
from asd_convert.heads.imported.links import Link, calibrated_link, pairwise_link, sigmoid_link, softmax_link
from asd_convert.heads.imported.skops_files import load_estimator as load_estimator
from asd_convert.heads.imported.skops_files import load_original as load_original
from asd_convert.heads.imported.steps import Projection, Scaling, Step, folded, scaling_of, step_arrays, steps_of
from asd_convert.heads.softmax import softmax_head
from asd_convert.heads.svm.arrays import LINEAR, SVMS, linear_layer, refuse, require_fitted, svm_head
from asd_convert.heads.svm.private import weight_vectors, with_weight_vectors
from asd_runtime.arrays import Array
from asd_runtime.heads import HeadSpec

_LOGISTIC = (LogisticRegression, LogisticRegressionCV)


@dataclass(frozen=True)
class _Chain:
    """A classifier, and what its features pass through first."""

    before: list[BaseEstimator | Projection]
    model: BaseEstimator

    def steps(self) -> list[Step]:
        return steps_of(self.before, self.model.n_features_in_)


@dataclass(frozen=True)
class _Part:
    weight: float
    chain: _Chain
    link: Link


def estimator_head(model: object, scaler: object, inputs: list[str]) -> ImportedHead:
    """The head that gives a classifier's labels, and its probabilities where the labels follow from those.

    Args:
        model: a fitted classifier, or a pipeline or a search that ends in one.
        scaler: a fitted step or pipeline that comes before it, or None.
        inputs: the names of the features that it reads, end to end.
    """
    chain = _unwrapped(model, _flattened(scaler))
    if type(chain.model) in _LOGISTIC:
        head = _logistic_head(chain, inputs)
    elif _averages_probabilities(chain.model):
        head = _blend_head(_parts(chain, 1.0), inputs)
    else:
        head = _svm_head(chain, inputs)
    original = skops.io.dumps(make_pipeline(*chain.before, chain.model))
    return ImportedHead(head, [str(name) for name in chain.model.classes_], original)


def _flattened(model: object) -> list[BaseEstimator]:
    if model is None or (isinstance(model, str) and model == "passthrough"):
        return []
    if isinstance(model, FrozenEstimator):
        return _flattened(model.estimator)
    if isinstance(model, Pipeline):
        return [inner for _, step in model.steps for inner in _flattened(step)]
    if isinstance(model, BaseSearchCV):
        if not hasattr(model, "best_estimator_"):
            refuse(f"a {type(model).__name__} without a best_estimator_", "fit it with refit=True")
        return _flattened(model.best_estimator_)
    return [model]


def _unwrapped(model: object, before: list[BaseEstimator | Projection]) -> _Chain:
    *steps, classifier = _flattened(model) or [None]
    require_fitted(classifier)
    return _Chain([*before, *steps], classifier)


def _averages_probabilities(model: BaseEstimator) -> bool:
    if type(model) is BaggingClassifier:
        return hasattr(model.estimators_[0], "predict_proba")
    return type(model) in (VotingClassifier, CalibratedClassifierCV) or _is_logistic_sgd(model)


def _is_logistic_sgd(model: BaseEstimator) -> bool:
    return type(model) is SGDClassifier and model.loss == "log_loss"


def _parts(chain: _Chain, weight: float) -> list[_Part]:
    """The parts whose weighted mean is the classifier's `predict_proba`."""
    model = chain.model
    if type(model) is VotingClassifier:
        return _voting_parts(chain, weight)
    if type(model) is CalibratedClassifierCV:
        return _calibrated_parts(chain, weight)
    if type(model) is BaggingClassifier:
        return _bagged_parts(chain, weight)
    if type(model) in _LOGISTIC:
        return [_Part(weight, chain, softmax_link(_logistic_slope(model)))]
    if _is_logistic_sgd(model):
        return [_Part(weight, chain, sigmoid_link(np.ones(1), np.zeros(1)))]
    if type(model) in SVMS and hasattr(model, "predict_proba"):
        return [_Part(weight, chain, pairwise_link([model]))]
    refuse(f"averaging a {type(model).__name__}", "average logistic regressions and calibrated SVMs")


def _voting_parts(chain: _Chain, weight: float) -> list[_Part]:
    model = chain.model
    if model.voting != "soft":
        refuse("a VotingClassifier with hard votes", 'use voting="soft", or a BaggingClassifier of SVCs')
    given = np.ones(len(model.estimators)) if model.weights is None else np.array(model.weights, np.float64)
    shares = given[[voter != "drop" for _, voter in model.estimators]]
    parts = []
    for voter, share in zip(model.estimators_, shares / shares.sum(), strict=True):
        parts += _parts(_unwrapped(voter, chain.before), weight * share)
    return parts


def _calibrated_parts(chain: _Chain, weight: float) -> list[_Part]:
    folds = chain.model.calibrated_classifiers_
    parts = []
    for fold in folds:
        inner = _unwrapped(fold.estimator, chain.before)
        for member in getattr(inner.model, "estimators_", [inner.model]):
            _require_all_classes([member], chain.model)
            if getattr(member, "decision_function_shape", "ovr") != "ovr" and len(member.classes_) > 2:
                refuse('calibrating an SVC with decision_function_shape="ovo"', "leave that setting out")
        parts.append(_Part(weight / len(folds), inner, calibrated_link(fold.method, fold.calibrators)))
    return parts


def _bagged_parts(chain: _Chain, weight: float) -> list[_Part]:
    members = chain.model.estimators_
    _require_all_classes(members, chain.model)
    if type(members[0]) in SVMS:  # as one part, they share their support vectors
        return [_Part(weight, chain, pairwise_link(members))]
    width = chain.model.n_features_in_
    parts = []
    for member, columns in zip(members, chain.model.estimators_features_, strict=True):
        before = chain.before
        if not np.array_equal(columns, np.arange(width)):
            before = [*before, Projection(np.eye(width)[columns], np.zeros(len(columns)))]
        parts += _parts(_unwrapped(member, before), weight / len(members))
    return parts


def _require_all_classes(members: list[BaseEstimator], whole: BaseEstimator) -> None:
    if any(len(member.classes_) != len(whole.classes_) for member in members):
        refuse("a member that drew no photo of some class", "give each class more photos")


def _logistic_slope(model: BaseEstimator) -> float:
    """Two classes have the outputs `-d` and `d`, where `d` is the log-odds."""
    return 0.5 if len(model.classes_) == 2 else 1.0


def _logistic_head(chain: _Chain, inputs: list[str]) -> Fitted:
    steps, layer = folded(chain.steps(), Projection(*linear_layer(chain.model)))
    slope = _logistic_slope(chain.model)
    return _after(steps, softmax_head(inputs, slope * layer.weight, slope * layer.bias))


def _svm_head(chain: _Chain, inputs: list[str]) -> Fitted:
    head = svm_head(chain.model, inputs)
    steps = chain.steps()
    if head.spec.options["kernel"] == "linear":
        weights = weight_vectors(head)
        steps, layer = folded(steps, Projection(weights, np.zeros(len(weights))))
        unscaled = scaling_of(None, layer.weight.shape[1]).arrays("svm")
        return _after(
            steps, with_weight_vectors(replace(head, arrays=head.arrays | unscaled), layer.weight, layer.bias)
        )
    scaling = scaling_of(None, chain.model.n_features_in_)
    if steps and isinstance(last := steps[-1], Scaling):
        scaling = last
        steps.pop()
    return _after(steps, replace(head, arrays=head.arrays | scaling.arrays("svm")))


def _after(steps: list[Step], head: Fitted) -> Fitted:
    """`head`, reading what `steps` give. The gate is told if a PCA among them spans its training rows."""
    spec = head.spec
    if any(isinstance(step, Projection) and step.spans_rows for step in steps):
        spec = replace(spec, options=spec.options | {"projection": "spans rows"})
    return Fitted(spec, step_arrays(steps) | head.arrays, head.notes)


def _blend_head(parts: list[_Part], inputs: list[str]) -> Fitted:
    arrays: dict[str, Array] = {"blend.weights": np.array([part.weight for part in parts], np.float32)}
    options: dict[str, str | float | int] = {}
    for number, part in enumerate(parts):
        own = _part_head(part.chain, inputs)
        arrays |= prefixed(own.arrays | in_float32(part.link.arrays), f"part{number}.")
        options |= prefixed(own.spec.options | {"link": part.link.name}, f"part{number}.")
    return Fitted(HeadSpec("blend", inputs, options, "probabilities", HIGHEST_SCORE), arrays)


def _part_head(chain: _Chain, inputs: list[str]) -> Fitted:
    if type(chain.model) not in LINEAR:
        return _svm_head(chain, inputs)
    steps, layer = folded(chain.steps(), Projection(*linear_layer(chain.model)))
    spec = HeadSpec("blend", inputs, {}, "probabilities", HIGHEST_SCORE)
    return _after(steps, Fitted(spec, in_float32(layer.arrays("linear"))))
