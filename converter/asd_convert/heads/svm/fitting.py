"""Fit the fusion and the bag of SVMs: once without the validation rows, to calibrate on those, then on all rows."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from joblib import parallel_config
from sklearn.ensemble import BaggingClassifier
from sklearn.svm import SVC

from asd_convert.heads.base import Fitted, Table, standardiser
from asd_convert.heads.svm.arrays import svm_head
from asd_convert.heads.svm.private import private_svm
from asd_convert.heads.svm.settings import SvmSettings
from asd_convert.heads.temperature import temperature_array
from asd_convert.support.lazy import LazyModule
from asd_convert.support.progress import log
from asd_runtime.heads import svm
from asd_runtime.heads.base import standardised
from asd_runtime.heads.features import joined
from asd_runtime.threads import usable_cores

if TYPE_CHECKING:
    from asd_convert.heads.svm import fusion
else:
    fusion = LazyModule("asd_convert.heads.svm.fusion")

_RULE = "the class with most of the members' votes, ties going to the larger margin; it has the highest score"


def fit(settings: SvmSettings, table: Table, seed: int) -> Fitted:
    head = _fit_private(settings, table[~table.valid], seed)
    valid = table[table.valid & table.originals]
    decisions = svm.decision_values(head.arrays, joined(head.arrays, valid.inputs), head.spec.options)
    margins, labels = svm.margins_and_labels(head.arrays, decisions)
    temperature = temperature_array(margins, valid.labels, labels)
    if not table.trained_on_rows:
        head = _fit_private(settings, table, seed)
    spec = replace(head.spec, scores="probabilities", rule=_RULE)
    return Fitted(spec, head.arrays | temperature, head.notes)


def _fit_private(settings: SvmSettings, table: Table, seed: int) -> Fitted:
    return private_svm(fit_exact(settings, table, seed), table.photo_count)


def fit_exact(settings: SvmSettings, table: Table, seed: int) -> Fitted:
    """The exact head, whose support vectors are training rows."""
    arrays = {}
    if settings.fusion == "attention":
        arrays = fusion.fit_fusion(table, settings.fusion_width, settings.fusion_epochs, seed)
    features = joined(arrays, table.inputs)
    arrays |= standardiser("svm", features)
    log.info("fitting %d SVMs on %d rows", settings.members, len(features))
    model = SVC(C=settings.c, kernel=settings.kernel, degree=settings.degree, coef0=settings.coef0)
    rows = min(settings.member_rows, len(features))
    bag = BaggingClassifier(model, settings.members, max_samples=rows, random_state=seed, n_jobs=min(usable_cores(), 4))
    with parallel_config("threading"):  # libsvm releases the GIL
        # As sampling weights, these give each member about as many rows of each class.
        bag.fit(standardised(arrays, "svm", features), table.labels, table.class_weights()[table.labels])
    head = svm_head(bag, list(table.inputs))
    return Fitted(head.spec, arrays | head.arrays, head.notes)
