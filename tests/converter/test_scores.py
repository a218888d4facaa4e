"""Every fitted head's scores are honest probabilities, with the label on top."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from asd_convert.heads import HEADS, Table, fit_head
from asd_convert.heads.base import standardiser
from asd_convert.heads.temperature import fit_temperature
from asd_runtime.arrays import softmax
from asd_runtime.heads.base import standardised
from tests.support import run

QUICK = {
    "softmax": {},
    "svm": {"members": 4, "member_rows": 400},
    "ensemble": {"budget": 0, "members": ["dbn", "hkelm"], "centres": 300},
    "gated": {"rate": 3e-3, "epochs": 4},
}


def overlapping(count, seed, width=70):
    """Three uneven classes that no head can part cleanly."""
    random = np.random.default_rng(seed)
    labels = random.choice(3, count, p=[0.6, 0.3, 0.1])
    features = (random.normal(size=(count, 2 * width)) + 1.7 * np.eye(2 * width)[labels * (width - 5)]).astype("f")
    rows = np.arange(count)
    return Table({"a": features[:, :width], "b": features[:, width:]}, labels, list("abc"), rows % 5 == 0, rows)


def calibration_error(verdict, truth):
    confidence = verdict.scores.max(1)
    bins = np.minimum(10 * confidence, 9).astype(int)
    return np.abs(np.bincount(bins, confidence - (verdict.labels == truth))).sum() / len(truth)


def fitted(kind, table):
    return fit_head(HEADS[kind].settings(**QUICK[kind]), table, 0)


@pytest.mark.parametrize("kind", QUICK)
def test_scores_are_calibrated_and_never_contradict_the_label(kind):
    head = fitted(kind, overlapping(4000, 0))  # with fewer validation rows, chance alone moves the error by 0.03
    unseen = overlapping(4000, 1)
    verdict = head.spec.score(head.arrays, unseen.inputs)
    assert head.spec.scores == "probabilities"
    assert np.array_equal(verdict.scores.argmax(1), verdict.labels)
    assert calibration_error(verdict, unseen.labels) <= (0.04 if kind == "softmax" else 0.05)
    assert np.mean(verdict.labels[unseen.labels == 2] == 2) > 0.3


@pytest.mark.parametrize("kind", ["softmax", "svm"])
def test_rows_that_the_backbone_has_learnt_do_not_make_a_head_too_sure(kind):
    table = replace(overlapping(1600, 0), trained_on_rows=True)
    table.inputs["a"][:, :3] += 3 * np.eye(3, dtype="f")[table.labels] * ~table.valid[:, None]
    head = fitted(kind, table)
    unseen = overlapping(4000, 1)
    assert calibration_error(head.spec.score(head.arrays, unseen.inputs), unseen.labels) <= 0.06


@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("kind", QUICK)
def test_seven_photos_or_constant_features_give_finite_scores(kind, spread):
    rows = np.tile(np.arange(7), 5)
    features = (1 + spread * np.random.default_rng(0).normal(size=(35, 300))).astype(np.float32)
    table = Table({"a": features}, rows % 3, list("abc"), rows == 6, rows, groups=rows)
    head = fit_head(HEADS[kind].settings(**QUICK[kind]), table, 0)
    np.testing.assert_allclose(head.spec.score(head.arrays, table.inputs).scores.sum(1), 1, atol=1e-5)


def test_the_temperature_undoes_a_known_one():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(5000, 3))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(7 * logits, truth) == pytest.approx(7, rel=0.1)


def test_the_softmax_head_is_scikit_learns_logistic_regression_up_to_its_temperature():
    table = overlapping(300, 0, width=10)
    head = fitted("softmax", replace(table, groups=table.photos))
    rows = standardised(standardiser("x", table.end_to_end(), floor=1), "x", table.end_to_end())
    model = LogisticRegression(C=1 / head.notes["penalty"], class_weight="balanced", tol=1e-8).fit(rows, table.labels)
    expected = model.decision_function(rows)
    logits = head.spec.score(head.arrays, table.inputs).evidence
    np.testing.assert_allclose(softmax(logits * expected.std() / logits.std()), softmax(expected), atol=0.01)


def test_the_softmax_head_does_not_copy_its_table():
    table = overlapping(16000, 0, width=250)
    table = replace(table, inputs={"x": table.end_to_end()})
    fitted("softmax", table[np.arange(50)])  # so that scipy has loaded
    tracemalloc.start()
    fitted("softmax", table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.inputs["x"].nbytes / 2


def test_settings_load_no_framework():
    code = "import sys, asd_convert.heads.privacy; print(sorted({'torch', 'sklearn'} & set(sys.modules)))"
    assert run("python", "-c", code).stdout.strip() == "[]"
