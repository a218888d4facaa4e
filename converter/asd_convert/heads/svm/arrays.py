"""A scikit-learn SVC, a bag of them or a linear classifier, as arrays. What cannot be matched is refused by name."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeClassifier, SGDClassifier
from sklearn.svm import SVC, LinearSVC, NuSVC

from asd_convert.errors import WeightsError
from asd_convert.heads.base import Fitted
from asd_runtime.arrays import Array
from asd_runtime.heads import HeadSpec
from asd_runtime.heads.svm import pairs_of

SVMS = (SVC, NuSVC)
LINEAR = (LinearSVC, LogisticRegression, LogisticRegressionCV, RidgeClassifier, SGDClassifier)
_RULE = "the class with most of the members' votes; in a tie, the one listed first"
_SUPPORTED = "use SVCs or linear classifiers such as LogisticRegression: alone, bagged, calibrated or in a soft vote"


@dataclass(frozen=True)
class _Member:
    """One-against-one decisions between all of the head's classes."""

    vectors: Array  # [vectors, width], with zeros for features that the member does not read
    coefficients: Array  # [pairs, vectors]
    intercepts: Array  # [pairs]
    present: Array  # [pairs]: whether the member has seen both classes
    feature_counts: Array  # [width]: how often it reads each feature
    gamma: float


def svm_head(model: BaseEstimator, inputs: list[str]) -> Fitted:
    """The exact head, less the arrays `svm.mean` and `svm.scale`. An SVC's support vectors are training rows."""
    require_fitted(model)
    if type(model) in LINEAR:
        return _assembled([_linear_member(model)], inputs, {"kernel": "linear", "degree": 1, "coef0": 0.0})
    members: Iterable[_Member]
    if type(model) in SVMS:
        _check(model)
        members = [_member(model, np.arange(len(model.classes_)), np.arange(model.n_features_in_), model)]
        first = model
    elif type(model) is BaggingClassifier:
        drawn = zip(model.estimators_, model.estimators_features_, strict=True)
        members = (_member(svm, svm.classes_.astype(int), columns, model) for svm, columns in drawn)
        first = model.estimators_[0]
    else:
        refuse(type(model).__name__, _SUPPORTED)
    _check(first)
    options = {"kernel": first.kernel, "degree": int(first.degree), "coef0": float(first.coef0)}
    return _assembled(members, inputs, options)


def linear_layer(model: BaseEstimator) -> tuple[Array, Array]:
    """Weights and a bias for each class. The one output `d` of a classifier of two becomes `-d` and `d`."""
    if not isinstance(model.coef_, np.ndarray):
        refuse(f"a sparse {type(model).__name__}", "call its densify()")
    weight = np.atleast_2d(model.coef_).astype(np.float64)
    bias = np.broadcast_to(model.intercept_, len(weight)).astype(np.float64)
    if len(weight) == 1:
        return np.vstack([-weight, weight]), np.append(-bias, bias)
    return weight, bias


def require_fitted(model: object) -> None:
    if not hasattr(model, "predict"):
        refuse(f"a {type(model).__name__} as the classifier", _SUPPORTED)
    if not hasattr(model, "classes_"):
        refuse(f"a {type(model).__name__} without classes", "give a fitted classifier")


def refuse(what: str, remedy: str) -> NoReturn:
    raise WeightsError(f"{what} is not supported: {remedy}")


def _linear_member(model: BaseEstimator) -> _Member:
    """The class with the highest output wins all its pairs."""
    weight, bias = linear_layer(model)
    first, second = pairs_of(len(weight) * (len(weight) - 1) // 2)
    differences = first - second
    return _Member(weight, differences, differences @ bias, np.ones(len(first), bool), np.ones(weight.shape[1]), 1.0)


def _member(svm: BaseEstimator, classes: Array, columns: Array, whole: BaseEstimator) -> _Member:
    """`classes` and `columns` are the numbers that the SVC's own have in the `whole` model."""
    _check(svm)
    pairs = list(itertools.combinations(range(len(whole.classes_)), 2))
    vectors = np.zeros((len(svm.support_vectors_), whole.n_features_in_))
    vectors[:, columns] = svm.support_vectors_
    coefficients = np.zeros((len(pairs), len(vectors)))
    intercepts = np.zeros(len(pairs))
    present = np.zeros(len(pairs), bool)
    sign = -1 if len(classes) == 2 else 1  # scikit-learn flips libsvm's signs for two classes
    owners = np.repeat(np.arange(len(classes)), svm.n_support_)
    for own_pair, (first, second) in enumerate(itertools.combinations(range(len(classes)), 2)):
        pair = pairs.index((classes[first], classes[second]))
        dual = svm.dual_coef_[second - 1] * (owners == first) + svm.dual_coef_[first] * (owners == second)
        coefficients[pair] = sign * dual
        intercepts[pair] = sign * svm.intercept_[own_pair]
        present[pair] = True
    counts = np.bincount(columns, minlength=whole.n_features_in_)
    return _Member(vectors, coefficients, intercepts, present, counts, svm._gamma)


def _check(svm: BaseEstimator) -> None:
    if type(svm) not in SVMS:
        refuse(f"a bag of {type(svm).__name__}", "bag plain SVCs, with the scaler outside the bag")
    if svm.kernel not in ("linear", "poly", "rbf", "sigmoid"):
        refuse(f"the kernel {getattr(svm.kernel, '__name__', svm.kernel)!r}", "use linear, poly, rbf or sigmoid")
    if not isinstance(svm.support_vectors_, np.ndarray):
        refuse("an SVC fitted on sparse features", "fit it on a dense array")
    if svm.break_ties and len(svm.classes_) > 2:
        refuse("break_ties=True", "set it to False")
    if len(svm.dual_coef_) != len(svm.classes_) - 1 or not svm.n_support_.all():
        refuse("a member that drew no photo of some class", "give each class more photos, or each member more samples")


def _assembled(members: Iterable[_Member], inputs: list[str], options: dict[str, str | float | int]) -> Fitted:
    rows: dict[bytes, int] = {}  # each support vector is stored once
    slots = []
    kept = []
    for member in members:
        slots.append([rows.setdefault(vector.tobytes(), len(rows)) for vector in member.vectors])
        kept.append(replace(member, vectors=np.empty(0)))  # or all members' copies would be in memory at once
    support = np.frombuffer(b"".join(rows)).reshape(len(rows), -1)
    coefficients = np.zeros((len(kept), len(kept[0].intercepts), len(rows)))
    for target, member, own_slots in zip(coefficients, kept, slots, strict=True):
        np.add.at(target.T, own_slots, member.coefficients.T)
    counts = _one_if_alike(np.array([member.feature_counts for member in kept], np.float64))
    arrays = {
        "svm.support_vectors": support,
        "svm.square_norms": counts @ (support**2).T,
        "svm.feature_counts": counts,
        "svm.gamma": _one_if_alike(np.array([member.gamma for member in kept], np.float64)),
        "svm.coefficients": coefficients,
        "svm.intercepts": np.array([member.intercepts for member in kept]),
        "svm.pair_present": np.array([member.present for member in kept]),
    }
    return Fitted(HeadSpec("svm", inputs, options, "votes", _RULE), arrays, {"support_vectors": len(support)})


def _one_if_alike(values: Array) -> Array:
    return values[:1] if (values == values[0]).all() else values
