"""A scikit-learn SVC, a bag of them or a linear classifier, as arrays. What cannot be matched is refused by name."""

from __future__ import annotations

import itertools
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeClassifier, SGDClassifier
from sklearn.svm import SVC, LinearSVC

from asd_convert.errors import WeightsError
from asd_convert.heads.base import Fitted
from asd_runtime.arrays import Array
from asd_runtime.heads import HeadSpec

_RULE = "the class with most of the members' votes; in a tie, the one listed first"
_LINEAR = (LinearSVC, LogisticRegression, LogisticRegressionCV, RidgeClassifier, SGDClassifier)


def svm_head(model: Any, inputs: list[str]) -> Fitted:
    if type(model) not in (SVC, BaggingClassifier, *_LINEAR):
        hint = "use an SVC, a BaggingClassifier of them, or a linear classifier such as LogisticRegression"
        _refuse(type(model).__name__, "pass its best_estimator_" if hasattr(model, "best_estimator_") else hint)
    if not hasattr(model, "classes_"):
        _refuse(f"an unfitted {type(model).__name__}", "fit it first")
    members = [_as_pairs(model)] if type(model) in _LINEAR else _members(model)
    width, pairs = model.n_features_in_, list(itertools.combinations(range(len(model.classes_)), 2))
    bagged = isinstance(model, BaggingClassifier)
    columns = model.estimators_features_ if bagged else [np.arange(width)]
    counts = np.array([np.bincount(own, minlength=width) for own in columns], np.float64)
    rows: dict[bytes, int] = {}  # each support vector is stored once
    slots = []
    for member, own in zip(members, columns, strict=True):
        vectors = np.zeros((len(member.support_vectors_), width))
        vectors[:, own] = member.support_vectors_
        slots.append(np.array([rows.setdefault(vector.tobytes(), len(rows)) for vector in vectors]))
    support = np.frombuffer(b"".join(rows)).reshape(-1, width)
    coefficients, intercepts = np.zeros((len(members), len(pairs), len(rows))), np.zeros((len(members), len(pairs)))
    present = np.zeros(intercepts.shape, bool)
    for index, member in enumerate(members):
        classes = member.classes_.astype(int) if bagged else np.arange(len(member.classes_))
        # scikit-learn flips libsvm's signs for two classes.
        sign, owners = -1 if len(classes) == 2 else 1, np.repeat(np.arange(len(classes)), member.n_support_)
        for own_pair, (first, second) in enumerate(itertools.combinations(range(len(classes)), 2)):
            pair = pairs.index((classes[first], classes[second]))
            dual = member.dual_coef_[second - 1] * (owners == first) + member.dual_coef_[first] * (owners == second)
            np.add.at(coefficients[index, pair], slots[index], sign * dual)
            intercepts[index, pair], present[index, pair] = sign * member.intercept_[own_pair], True
    counts = _one_if_alike(counts)
    arrays = {
        "svm.support_vectors": support,
        "svm.square_norms": counts @ (support**2).T,
        "svm.feature_counts": counts,
        "svm.gamma": _one_if_alike(np.array([member._gamma for member in members], np.float64)),
        "svm.coefficients": coefficients,
        "svm.intercepts": intercepts,
        "svm.pair_present": present,
    }
    options = {"kernel": members[0].kernel, "degree": int(members[0].degree), "coef0": float(members[0].coef0)}
    return Fitted(HeadSpec("svm", inputs, options, "votes", _RULE), arrays, {"support_vectors": len(support)})


def _one_if_alike(values: Array) -> Array:
    return values[:1] if (values == values[0]).all() else values


def _refuse(what: str, remedy: str) -> NoReturn:
    raise WeightsError(f"{what} is not supported: {remedy}")


def _as_pairs(model: Any) -> Any:
    """A linear classifier as the SVC with its labels: the class with the highest output wins all its pairs."""
    if not isinstance(model.coef_, np.ndarray):
        _refuse(f"a sparse {type(model).__name__}", "call its densify()")
    count, weights = len(model.classes_), np.atleast_2d(model.coef_).astype(np.float64)
    biases = np.broadcast_to(model.intercept_, len(weights))
    if count == 2:  # one output, for the second class
        weights, biases = np.vstack([0 * weights, weights]), np.append(0, biases)
    sign, (first, second) = -1 if count == 2 else 1, np.triu_indices(count, 1)
    return SimpleNamespace(
        classes_=model.classes_,
        support_vectors_=weights,
        n_support_=np.ones(count, int),
        dual_coef_=sign * (2 * np.tri(count - 1, count) - 1),
        intercept_=sign * (biases[first] - biases[second]),
        kernel="linear",
        degree=1,
        coef0=0,
        _gamma=1,
    )


def _members(model: Any) -> list[Any]:
    members = model.estimators_ if isinstance(model, BaggingClassifier) else [model]
    for member in members:
        if type(member) is not SVC:
            _refuse(f"a bag of {type(member).__name__}", "bag plain SVCs, with the scaler outside the bag")
        if member.kernel not in ("linear", "poly", "rbf", "sigmoid"):
            _refuse(
                f"the kernel {getattr(member.kernel, '__name__', member.kernel)!r}", "use linear, poly, rbf or sigmoid"
            )
        if not isinstance(member.support_vectors_, np.ndarray):
            _refuse("an SVC fitted on sparse features", "fit it on a dense array")
        if member.break_ties and len(member.classes_) > 2:
            _refuse("break_ties=True", "set it to False")
        if member is not model and hasattr(member, "predict_proba"):
            _refuse("soft voting (a bag of SVC(probability=True))", "fit the SVCs without probability")
        if len(member.dual_coef_) != len(member.classes_) - 1 or not member.n_support_.all():
            _refuse(
                "a member that drew no photo of some class", "give each class more photos, or each member more samples"
            )
    return list(members)
