"""Heads hold no training row, and the gate's attack finds those that do."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import BaggingClassifier
from sklearn.svm import SVC

from asd_convert.evidence.privacy import attack, has_vectors, leak_check
from asd_convert.heads import HEADS, Fitted, Table, fit_head
from asd_convert.heads.privacy import holds_training_rows, kernel_machines, what_vectors_reveal, without_training_rows
from asd_convert.heads.svm.arrays import svm_head
from asd_convert.heads.svm.fitting import fit_exact
from asd_convert.workflows.checkpoint import load_checkpoint
from tests.support import ROOT


def photos(count, width, seed, classes=2, gap=2.5):
    """Features like a backbone's: a few strong factors, a long tail, and the class in some of them."""
    world = np.random.default_rng(width)
    factors = world.normal(size=(40, width)) / np.arange(1, 41)[:, None] ** 0.5
    random = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    causes = random.normal(size=(count, 40))
    causes[np.arange(count), 3 + labels] += gap
    return (causes @ factors + random.normal(size=(count, width))).astype(np.float32), labels


def table_of(count, width, copies=0, classes=2):
    features, labels = photos(count, width, 1, classes)
    sources = np.tile(np.arange(count), copies + 1)
    variation = 0.3 * photos(len(sources), width, 2, gap=0)[0] * (np.arange(len(sources)) >= count)[:, None]
    return Table(
        {"x": features[sources] + variation}, labels[sources], list("abc"[:classes]), sources % 5 == 0, sources
    )


def imported(model, features, labels):
    head = svm_head(model.fit(features, labels), ["x"])
    width = features.shape[1]
    return replace(head, arrays=head.arrays | {"svm.mean": np.zeros(width), "svm.scale": np.ones(width)})


def labels_of(head, features):
    return head.spec.score(head.arrays, {"x": features}).labels


@pytest.mark.parametrize(("count", "width", "copies"), [(400, 64, 0), (150, 600, 0), (60, 600, 5)])
@pytest.mark.parametrize(
    ("kind", "settings"), [("svm", {}), ("svm", {"kernel": "rbf"}), ("ensemble", {"members": ["hkelm"], "budget": 0})]
)
def test_a_fitted_head_gives_no_training_photo_away(kind, settings, count, width, copies):
    table = table_of(count, width, copies)
    head = fit_head(HEADS[kind].settings(**settings), table, 0)
    strangers, truth = photos(300, width, 3)
    (machine,) = kernel_machines(head.spec)
    members = machine.points(head, table[table.originals].inputs)
    found = attack(machine.vectors(head.arrays), members, machine.points(head, {"x": strangers}))
    assert found.auc <= 0.6
    assert found.exposed <= 0.02
    assert not found.stored
    assert np.mean(labels_of(head, strangers) == truth) > 0.85
    assert without_training_rows(head) is head
    assert head.spec.score(head.arrays, {"x": strangers}).scores.dtype == np.float32


def test_the_vectors_do_not_span_few_training_rows():
    table = table_of(150, 600)
    head = fit_head(HEADS["svm"].settings(), table, 0)
    (machine,) = kernel_machines(head.spec)
    basis = np.linalg.svd(machine.vectors(head.arrays), full_matrices=False)[2]

    def share_inside(features):
        points = machine.points(head, {"x": features})
        return ((points @ basis.T) ** 2).sum(1) / (points**2).sum(1)

    assert np.mean(share_inside(table.inputs["x"])[:, None] > share_inside(photos(300, 600, 3)[0])) < 0.65


@pytest.mark.parametrize("shift", [0, 4])
@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (SVC(), 2),
        (SVC(), 3),
        (SVC(kernel="poly", coef0=1), 2),
        (SVC(kernel="sigmoid"), 2),
        (BaggingClassifier(SVC(), 3, max_features=0.7, random_state=0), 2),
    ],
)
def test_a_distilled_svm_keeps_its_labels_and_passes_where_the_exact_one_fails(model, classes, shift):
    features, labels = photos(300, 200, 1, classes, gap=4)
    strangers = photos(500, 200, 3, classes, gap=4)[0] + shift
    exact = imported(model, features + shift, labels)
    private = without_training_rows(exact)
    assert np.mean(labels_of(private, strangers) == labels_of(exact, strangers)) >= 0.98
    assert leak_check(private, exact, {}, {"x": strangers}).check.passed
    assert not leak_check(exact, exact, {}, {"x": strangers[:12]}).check.passed
    assert "can tell whether" in what_vectors_reveal(exact.spec)
    assert "synthetic" in what_vectors_reveal(private.spec)


def test_a_distilled_svm_keeps_a_curved_boundary():
    random = np.random.default_rng(0)
    causes = random.normal(size=(1200, 4))
    features = (causes @ random.normal(size=(4, 100))).astype(np.float32)
    labels = (causes[:, 0] * causes[:, 1] > 0).astype(int)
    rows = np.arange(600)
    head = fit_head(HEADS["svm"].settings(), Table({"x": features[:600]}, labels[:600], ["a", "b"], rows < 99, rows), 0)
    assert np.mean(labels_of(head, features[600:]) == labels[600:]) > 0.9


@pytest.mark.parametrize("classes", [2, 3])
def test_a_linear_kernel_becomes_weight_vectors(classes):
    bag = BaggingClassifier(SVC(kernel="linear"), 3, max_features=0.7, random_state=0)
    exact = imported(bag, *photos(90, 50, 1, classes))
    private = without_training_rows(exact)
    strangers = {"x": photos(50, 50, 3)[0]}
    expected = exact.spec.score(exact.arrays, strangers).evidence
    np.testing.assert_allclose(private.spec.score(private.arrays, strangers).evidence, expected, atol=1e-4)
    assert len(private.arrays["svm.support_vectors"]) == expected.shape[1]
    assert not has_vectors(private.spec)
    assert leak_check(private, exact, {}, strangers).check.passed


@pytest.mark.parametrize("kind", ["svm", "ensemble", "gated"])
def test_a_checkpoint_of_the_first_format_loses_its_rows(kind):
    head = load_checkpoint(ROOT / f"tests/formats/v1/{kind}.ckpt").head
    private = without_training_rows(head)
    assert holds_training_rows(head.spec) == (kind != "gated")
    assert not holds_training_rows(private.spec)
    for machine in kernel_machines(head.spec):
        rows = machine.vectors(head.arrays)
        distances = np.linalg.norm(rows[:, None] - machine.vectors(private.arrays), axis=2)
        assert distances.min() > 0.1 * np.linalg.norm(rows - rows.mean(0), axis=1).mean()


@pytest.mark.parametrize("strangers", [12, 40, 300])
@pytest.mark.parametrize("leak", ["rows", "a few rows", "noisy rows", "mixtures"])
def test_the_attack_finds_each_kind_of_leak(leak, strangers):
    members = photos(100, 400, 1)[0]
    random = np.random.default_rng(0)
    vectors = {
        "rows": members,
        "a few rows": np.vstack([members[:3], random.normal(size=(500, 400))]),
        "noisy rows": members + random.normal(size=members.shape),
        "mixtures": random.normal(size=(300, 100)) @ members,
    }[leak]
    assert attack(vectors, members, photos(strangers, 400, 3)[0]).leaks


def test_a_false_mark_does_not_hide_rows_from_the_gate():
    table = table_of(100, 200)
    exact = fit_exact(HEADS["svm"].settings(), table, 0)
    marked = Fitted(replace(exact.spec, options=exact.spec.options | {"vectors": "synthetic"}), exact.arrays)
    assert not leak_check(marked, marked, table.inputs, {"x": photos(20, 200, 3)[0]}).check.passed


def test_few_strangers_raise_no_false_alarm():
    table = table_of(100, 200)
    head = fit_head(HEADS["svm"].settings(), table, 0)
    for seed in range(29):
        strangers = photos(12 + seed, 200, 10 + seed)[0] + seed % 2  # every other set is from another camera
        assert leak_check(head, head, table.inputs, {"x": strangers}).check.passed
