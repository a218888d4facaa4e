"""Each numpy head against the library that trained it."""

import json

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.svm import SVC, LinearSVC

from asd_convert import WeightsError
from asd_convert.heads import HEADS, KINDS, Table, class_weights, fit_head
from asd_convert.heads.base import standardiser
from asd_convert.heads.ensemble import hkelm
from asd_convert.heads.ensemble.combine import meta_arrays
from asd_convert.heads.ensemble.dbn import Dbn, pretrain
from asd_convert.heads.ensemble.lstm import Lstm
from asd_convert.heads.ensemble.member import Task
from asd_convert.heads.ensemble.settings import EnsembleSettings
from asd_convert.heads.gated.streams import Streams
from asd_convert.heads.networks import named_arrays
from asd_convert.heads.svm.arrays import svm_head
from asd_convert.heads.svm.fusion import Fusion
from asd_runtime import heads
from asd_runtime.arrays import softmax
from asd_runtime.heads import ensemble, gated
from asd_runtime.heads.features import joined


def blobs(seed, classes, rows=90, width=7, spread=1.0):
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    centres = spread * random.normal(size=(classes, width))
    return (centres[labels] + random.normal(size=(rows, width))).astype(np.float32), labels


def unscaled(name, width):
    return {f"{name}.mean": np.zeros(width, np.float32), f"{name}.scale": np.ones(width, np.float32)}


def scored(model, features):
    head = svm_head(model, ["x"])
    return head, head.spec.score(head.arrays | unscaled("svm", features.shape[1]), {"x": features})


@pytest.mark.parametrize("seed", range(96))
def test_the_svm_equals_scikit_learn(seed):
    random = np.random.default_rng(seed)
    classes = 2 + seed % 3
    kernel = ["linear", "poly", "rbf", "sigmoid"][seed // 3 % 4]
    gamma = ["scale", "auto", 0.05][random.integers(3)]
    degree = int(random.integers(1, 6))
    model = SVC(
        C=random.uniform(0.2, 9),
        kernel=kernel,
        gamma=gamma,
        degree=degree,
        coef0=random.uniform(0, 1),
        decision_function_shape="ovo",
    )
    if bagged := seed >= 24:
        flags = {name: bool(random.integers(2)) for name in ("bootstrap", "bootstrap_features")}
        model = BaggingClassifier(
            model,
            int(random.integers(1, 7)),
            max_samples=0.7,
            max_features=[1.0, 0.6][random.integers(2)],
            random_state=seed,
            **flags,
        )
    features, labels = blobs(seed, classes)
    unseen = blobs(seed + 1000, classes, 200)[0]
    verdict = scored(model.fit(features, labels), unseen)[1]
    members = zip(model.estimators_, model.estimators_features_, strict=True) if bagged else [(model, slice(None))]
    expected = np.column_stack([member.decision_function(unseen[:, columns]) for member, columns in members])
    np.testing.assert_allclose(verdict.evidence, -expected if classes == 2 else expected, atol=1e-8)
    assert np.array_equal(verdict.labels, model.predict(unseen))
    assert np.array_equal(verdict.scores[np.arange(200), verdict.labels], verdict.scores.max(1))


@pytest.mark.parametrize("seed", range(8))
def test_a_member_that_misses_a_class_is_equal_or_refused(seed):
    features, labels = blobs(seed, 2, 60)
    labels[:2] = 2
    model = BaggingClassifier(SVC(), 6, max_samples=0.5, random_state=seed).fit(features, labels)
    try:
        assert np.array_equal(scored(model, features)[1].labels, model.predict(features))
    except WeightsError as error:
        assert "no photo of some class" in str(error)


def test_each_support_vector_is_stored_once():
    model = BaggingClassifier(SVC(), 10, random_state=0).fit(*blobs(0, 2, spread=0.3))
    stored = svm_head(model, ["x"]).arrays["svm.support_vectors"]
    assert len(np.unique(stored, axis=0)) == len(stored) < sum(len(member.support_) for member in model.estimators_) / 3


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (RandomForestClassifier(2), "RandomForestClassifier"),
        (BaggingClassifier(), "DecisionTreeClassifier"),
        (SVC(break_ties=True), "break_ties"),
        (SVC(kernel=lambda a, b: a @ b.T), "kernel"),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(model, name):
    with pytest.raises(WeightsError, match=name):
        svm_head(model.fit(*blobs(0, 3)), ["x"])


@pytest.fixture(params=range(6))
def draw(request):
    """Random sizes and inputs, with torch seeded."""
    torch.manual_seed(request.param)
    random = np.random.default_rng(request.param)
    return lambda: torch.from_numpy(3 * random.normal(size=(9, random.integers(3, 60))).astype(np.float32))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected.detach().numpy(), atol=1e-4)


def test_fusion_equals_torch(draw):
    first, second = draw(), draw()
    model = Fusion(first.shape[1], second.shape[1], 16, 2)
    assert_close(joined(model.arrays(), {"cnn": first.numpy(), "vit": second.numpy()}), model.fuse(first, second))


def test_the_lstm_and_the_dbn_equal_torch(draw):
    values = draw()
    lstm = Lstm(8, 11, 3, 0.5).eval()
    dbn = Dbn([values.shape[1], 12, 5], 3)
    steps = torch.nn.functional.pad(values, (0, -values.shape[1] % 8)).view(9, -1, 8)
    assert_close(ensemble.lstm(lstm.arrays(), values.numpy()), lstm(steps))
    assert_close(ensemble.dbn(dbn.arrays(), values.numpy()), dbn(values))


@pytest.mark.parametrize("names", [("cnn",), gated.LANDMARK_INPUTS, ("cnn", *gated.LANDMARK_INPUTS)])
def test_the_gated_streams_equal_torch(draw, names):
    inputs = {name: draw() for name in names}
    role = "cnn" if "cnn" in names else None
    model = Streams({name: values.shape[1] for name, values in inputs.items()}, role, 3, 0.5).eval()
    assert_close(
        gated.network(named_arrays("n", model.layers), "n", {name: own.numpy() for name, own in inputs.items()}, role),
        model(inputs),
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_hkelm_equals_an_independent_solution(seed):
    random = np.random.default_rng(seed)
    features, labels = blobs(seed, 2 + seed % 2, 80)
    unseen = blobs(seed + 9, 2)[0]
    labels[:15] = 0
    c = random.uniform(1, 30)
    alpha = random.random()
    sigma = random.uniform(0.5, 2)
    offset = random.random()
    degree = 1 + seed % 3
    chosen = {"c": c, "alpha": alpha, "sigma": sigma, "offset": offset, "degree": degree}
    arrays = hkelm.fit(Task(features, labels, labels.max() + 1, EnsembleSettings(), 0), chosen)

    def kernel(left, right):
        left, right = (
            rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (left.astype(float), right.astype(float))
        )
        return (
            alpha * np.exp(-cdist(left, right, "sqeuclidean") / (2 * sigma**2))
            + (1 - alpha) * (left @ right.T + offset) ** degree
        )

    costs = c * class_weights(labels, labels.max() + 1)[labels]
    targets = np.eye(labels.max() + 1)[labels]
    expected = kernel(unseen, features) @ np.linalg.inv(np.diag(1 / costs) + kernel(features, features)) @ targets
    np.testing.assert_allclose(ensemble.hkelm(arrays, unseen), expected, atol=1e-4)


def test_the_hkelm_keeps_few_centres_of_many_rows():
    features, labels = blobs(0, 3, 1500)
    kernel = {"c": 1.0, "alpha": 0.5, "sigma": 1.0, "offset": 1.0, "degree": 2}
    exact, reduced = (
        hkelm.fit(Task(features, labels, 3, EnsembleSettings(centres=most), 0), kernel) for most in (1500, 300)
    )
    assert len(reduced["hkelm.centres"]) == 300
    assert np.abs(ensemble.hkelm(exact, features) - ensemble.hkelm(reduced, features)).mean() < 0.01


@pytest.mark.parametrize("classes", [2, 3])
def test_the_meta_classifier_equals_scikit_learn(classes):
    features, labels = blobs(0, classes)
    model = LogisticRegression().fit(features, labels)
    np.testing.assert_allclose(
        softmax(heads.dense(meta_arrays(model), "meta", features)), model.predict_proba(features), atol=1e-4
    )


@pytest.mark.parametrize("gaussian", [True, False])
def test_contrastive_divergence_learns_to_reconstruct(gaussian):
    torch.manual_seed(0)
    data = torch.from_numpy(blobs(0, 4, 512, 30, spread=2)[0])
    errors = pretrain(
        torch.nn.Linear(30, 16), data / 2 if gaussian else (3 * data).sigmoid(), 0.05, 25, gaussian=gaussian
    )
    assert errors[-1] < 0.7 * errors[0]


CASES = [
    ("softmax", {}, ("cnn", "vit")),
    ("svm", {"fusion": "attention", "fusion_width": 16}, ("cnn", "vit")),
    ("svm", {"kernel": "rbf"}, ("cnn", *gated.LANDMARK_INPUTS)),
    ("ensemble", {"budget": 0, "step_width": 8}, ("cnn",)),
    ("ensemble", {"budget": 2, "step_width": 8, "combine": "meta", "search": "random"}, ("cnn",)),
    ("gated", {"rate": 3e-3, "epochs": 8}, gated.LANDMARK_INPUTS),
    ("gated", {"rate": 3e-3, "epochs": 8, "combine": "mean"}, ("cnn", "other")),
    (
        "gated",
        {"rate": 3e-3, "epochs": 8, "combine": "vote", "threshold_class": "b"},
        ("cnn", "other", *gated.LANDMARK_INPUTS),
    ),
]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("kind", [LinearSVC, LogisticRegression, RidgeClassifier, SGDClassifier])
def test_a_linear_classifier_keeps_its_labels(kind, classes, intercept):
    features, labels = blobs(classes, classes)
    unseen = blobs(9, classes, 400)[0]
    model = kind(fit_intercept=intercept, random_state=0).fit(features + 1, labels)
    head = svm_head(model, ["x"])
    arrays = head.arrays | {"svm.mean": np.zeros(7), "svm.scale": np.ones(7)}
    assert np.array_equal(head.spec.score(arrays, {"x": unseen + 1}).labels, model.predict(unseen + 1))


def test_every_head_has_both_sides_and_a_case():
    assert set(KINDS) == set(heads.KINDS) - {"blend"} == {kind for kind, _, _ in CASES}  # a blend is only imported


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("kind", "settings", "names"), CASES)
def test_each_head_learns_unbalanced_classes(kind, settings, names, classes):
    inputs = {name: blobs(index, classes, 600, 20)[0] for index, name in enumerate(names)}
    labels = np.arange(600) % classes
    rows = np.arange(600)
    table = Table(inputs, labels, list("abc"[:classes]), rows % 5 == 0, rows)
    head = fit_head(HEADS[kind].settings(**settings), table[(rows < 450) & ((labels > 0) | (rows % 7 < 2))], 0)
    assert json.loads(json.dumps(head.notes)) == head.notes
    verdict = head.spec.score(head.arrays, table[rows >= 450].inputs)
    assert verdict.scores.shape == (150, classes)
    assert (verdict.labels == labels[450:]).mean() > 0.9
    np.testing.assert_allclose(verdict.scores.sum(1), 1, atol=1e-5)
    assert np.array_equal(verdict.scores.argmax(1), verdict.labels)
    if "threshold_class" in settings:
        assert "'b' if its probability" in head.spec.rule
        assert len(head.arrays["thresholds"]) == 2


def test_a_threshold_moves_the_label_of_its_own_class():
    scores = np.array([[0.5, 0.3, 0.2]])
    assert [gated.decide(scores, *rule)[0] for rule in ((-1, 0.5), (2, 0.15), (0, 0.6))] == [0, 2, 1]


def test_a_constant_feature_stays_finite():
    assert np.isfinite(heads.standardised(standardiser("x", np.ones((5, 3))), "x", np.ones((1, 3)))).all()
