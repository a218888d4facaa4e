"""Every kind of head. Reading this table loads neither torch nor scikit-learn."""

from __future__ import annotations

import importlib
from dataclasses import dataclass

from asd_convert.heads import softmax
from asd_convert.heads.base import Fitted, HeadSettings, Table
from asd_convert.heads.ensemble.settings import EnsembleSettings
from asd_convert.heads.gated.settings import GatedSettings
from asd_convert.heads.svm.settings import SvmSettings


@dataclass(frozen=True)
class HeadKind:
    settings: type[HeadSettings]
    module: str  # has `fit(settings, table, seed) -> Fitted`, and loads on first use


HEADS = {
    "ensemble": HeadKind(EnsembleSettings, "asd_convert.heads.ensemble.fitting"),
    "gated": HeadKind(GatedSettings, "asd_convert.heads.gated.fitting"),
    "softmax": HeadKind(softmax.SoftmaxSettings, "asd_convert.heads.softmax"),
    "svm": HeadKind(SvmSettings, "asd_convert.heads.svm.fitting"),
}
KINDS = tuple(HEADS)


def fit_head(settings: HeadSettings, table: Table, seed: int) -> Fitted:
    """Fit the head that `settings` belong to on the rows of `table`. The same `seed` gives the same arrays."""
    (kind,) = (kind for kind in HEADS.values() if kind.settings is type(settings))
    fitted: Fitted = importlib.import_module(kind.module).fit(settings, table, seed)
    return fitted
