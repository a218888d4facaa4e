"""Imported scikit-learn classifiers against scikit-learn itself, through a skops file."""

import os

import numpy as np
import pytest
import skops.io
from scipy.stats import loguniform
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA, KernelPCA, TruncatedSVD
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, SGDClassifier
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV, RepeatedStratifiedKFold, StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler
from sklearn.svm import SVC, LinearSVC, NuSVC

from asd_convert import WeightsError
from asd_convert.evidence.privacy import leak_check
from asd_convert.heads.imported.estimator import estimator_head, load_estimator, load_original
from asd_convert.heads.privacy import holds_training_rows, without_training_rows

SPLITTER = StratifiedKFold(3, shuffle=True, random_state=0)
PLATT = SVC(probability=True, random_state=0)
BY_VOTES = {
    "pca": make_pipeline(StandardScaler(), PCA(5), SVC()),
    "whitened, then scaled": make_pipeline(PCA(5, whiten=True), MinMaxScaler(), NuSVC(nu=0.3)),
    "normalizers": make_pipeline(Normalizer("max"), StandardScaler(), Normalizer("l1"), SVC(kernel="poly", coef0=1)),
    "nested": Pipeline([("a", make_pipeline(TruncatedSVD(6), Normalizer())), ("b", "passthrough"), ("c", LinearSVC())]),
    "grid": GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1, 3]}, scoring="f1_macro", cv=SPLITTER),
    "random search": RandomizedSearchCV(SVC(), {"C": [0.1, 1, 9]}, n_iter=2, cv=2, random_state=0),
    "svc with probabilities": PLATT,
}
BY_PROBABILITIES = {
    "logistic": LogisticRegression(),
    "logistic after pca": make_pipeline(StandardScaler(), PCA(5, whiten=True), LogisticRegression()),
    "logistic after a normalizer": make_pipeline(PCA(6), Normalizer(), StandardScaler(), LogisticRegression()),
    "logistic with a splitter": LogisticRegressionCV(Cs=2, cv=RepeatedStratifiedKFold(n_splits=2, n_repeats=1)),
    "search in a pipeline": make_pipeline(StandardScaler(), GridSearchCV(LogisticRegression(), {"C": [1, 3]}, cv=2)),
    "sgd": make_pipeline(StandardScaler(), SGDClassifier(loss="log_loss", alpha=0.1, random_state=0)),
    "bagged logistic": BaggingClassifier(LogisticRegression(), 3, max_features=0.6, random_state=0),
    "sigmoid": CalibratedClassifierCV(make_pipeline(StandardScaler(), SVC()), cv=SPLITTER),
    "isotonic": CalibratedClassifierCV(LinearSVC(), method="isotonic", cv=2),
    "temperature": CalibratedClassifierCV(SVC(kernel="linear"), method="temperature", cv=2, ensemble=False),
    "calibrated bag": CalibratedClassifierCV(BaggingClassifier(SVC(), 2, random_state=0), cv=2),
    "bag of calibrated": BaggingClassifier(CalibratedClassifierCV(SVC(), cv=2), 2, max_features=0.8, random_state=0),
}
# libsvm stops its own iteration within half a percent.
BY_PAIRWISE_PROBABILITIES = {
    "soft bag": BaggingClassifier(PLATT, 3, max_features=0.8, random_state=0),
    "soft vote": make_pipeline(
        StandardScaler(),
        VotingClassifier(
            [("a", LogisticRegression()), ("b", "drop"), ("c", make_pipeline(PCA(5), PLATT))],
            voting="soft",
            weights=[1, 9, 2],
        ),
    ),
}
MODELS = BY_VOTES | BY_PROBABILITIES | BY_PAIRWISE_PROBABILITIES


def data(count, classes, seed=0, width=12):
    labels = np.arange(count) % classes
    features = np.random.default_rng(seed).normal(size=(count, width)) + 2.5 * np.eye(width)[labels] + 1
    return features, np.array(["x", "y", "z", "zz"])[labels]


def verdict_of(head, features):
    return head.spec.score(head.arrays, {"cnn": features.astype(np.float32)})


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", MODELS)
def test_a_classifier_keeps_its_answers(name, classes, tmp_path):
    model = clone(MODELS[name]).fit(*data(120, classes))
    unseen = data(200, classes, seed=1)[0]
    skops.io.dump(model, tmp_path / "model.skops")
    imported = estimator_head(load_estimator(tmp_path / "model.skops"), None, ["cnn"])
    verdict = verdict_of(imported.head, unseen)
    same = np.array(imported.classes)[verdict.labels] == model.predict(unseen)
    assert same.mean() >= (0.99 if name in BY_PAIRWISE_PROBABILITIES else 1)
    assert np.array_equal(load_original(imported.original).predict(unseen), model.predict(unseen))
    if name not in BY_VOTES:
        tolerance = 0.01 if name in BY_PAIRWISE_PROBABILITIES else 1e-4
        np.testing.assert_allclose(verdict.scores, model.predict_proba(unseen), atol=tolerance)


def test_a_separate_scaler_and_a_frozen_classifier():
    features, labels = data(120, 2)
    scaler = make_pipeline(StandardScaler(), PCA(4)).fit(features)
    reduced = scaler.transform(features)
    model = CalibratedClassifierCV(FrozenEstimator(SVC().fit(reduced[:60], labels[:60])))
    head = estimator_head(model.fit(reduced[60:], labels[60:]), scaler, ["cnn"]).head
    np.testing.assert_allclose(verdict_of(head, features).scores, model.predict_proba(reduced), atol=1e-4)


@pytest.mark.parametrize("name", ["pca", "sigmoid", "soft vote", "soft bag"])
def test_every_svm_inside_loses_its_training_rows(name):
    exact = estimator_head(clone(MODELS[name]).fit(*data(200, 2)), None, ["cnn"]).head
    private = without_training_rows(exact)
    unseen = data(300, 2, seed=1)[0]
    assert holds_training_rows(exact.spec)
    assert not holds_training_rows(private.spec)
    assert not leak_check(exact, exact, {}, {"cnn": unseen}).check.passed
    assert leak_check(private, exact, {}, {"cnn": unseen}).check.passed
    assert np.mean(verdict_of(private, unseen).labels == verdict_of(exact, unseen).labels) >= 0.98


@pytest.mark.parametrize(("classifier", "safe"), [(SVC(), False), (LogisticRegression(), True), (LinearSVC(), True)])
def test_a_pca_that_spans_its_rows_fails_the_gate_unless_it_is_folded_away(classifier, safe):
    features, labels = data(30, 2, width=80)
    model = make_pipeline(PCA(), classifier).fit(features, labels)
    head = estimator_head(model, None, ["cnn"]).head
    strangers = {"cnn": data(30, 2, 1, width=80)[0]}
    assert leak_check(without_training_rows(head), head, {}, strangers).check.passed == safe


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (make_pipeline(KernelPCA(3), SVC()), "KernelPCA"),
        (make_pipeline(MinMaxScaler(clip=True), SVC()), "without clip"),
        (VotingClassifier([("a", SVC())]), "hard votes"),
        (VotingClassifier([("a", RandomForestClassifier(2))], voting="soft"), "RandomForestClassifier"),
        (CalibratedClassifierCV(RandomForestClassifier(2), cv=2), "RandomForestClassifier"),
        (BaggingClassifier(n_estimators=2), "DecisionTreeClassifier"),
        (GridSearchCV(SVC(), {"C": [1]}, cv=2, refit=False), "refit=True"),
        (StandardScaler(), "StandardScaler as the classifier"),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(model, cause):
    with pytest.raises(WeightsError, match=cause):
        estimator_head(model.fit(*data(60, 3)), None, ["cnn"])


@pytest.mark.parametrize(
    ("search", "culprit"),
    [
        (GridSearchCV(SVC(), {}, scoring=make_scorer(os.path.join)), "join"),
        (RandomizedSearchCV(SVC(), {"C": loguniform(0.1, 9)}), "rv_continuous_frozen"),
    ],
)
def test_a_file_that_could_run_other_code_is_not_loaded(search, culprit, tmp_path):
    skops.io.dump(search, tmp_path / "model.skops")
    with pytest.raises(WeightsError, match=f"{culprit}.*best_estimator_"):
        load_estimator(tmp_path / "model.skops")
