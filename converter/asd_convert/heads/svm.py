"""aff-svm's head: attentional fusion, then bagged SVMs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from asd_convert.heads import Fitted, HeadSettings, Table, require_positive, standardiser
from asd_convert.support.progress import log
from asd_runtime.heads import standardised
from asd_runtime.heads.svm import joined
from asd_runtime.threads import usable_cores


@dataclass(frozen=True)
class Settings(HeadSettings):
    fusion: Literal["attention", "none"] = "none"
    fusion_width: int = 256
    fusion_epochs: int = 10
    kernel: Literal["poly", "rbf", "linear"] = "poly"
    degree: int = 3
    coef0: float = 1.0
    c: float = 1.0
    members: int = 10
    member_rows: int = 6000  # each member's largest sample, which keeps libsvm's quadratic time in bounds

    def __post_init__(self) -> None:
        require_positive(self, "fusion_width", "fusion_epochs", "degree", "c", "members", "member_rows")

    def check_inputs(self, inputs: list[str]) -> None:
        if self.fusion == "attention" and len(inputs) != 2:
            raise ValueError(f"attentional fusion joins two inputs, but there are {len(inputs)}: set fusion=none")


def fit(settings: Settings, table: Table, seed: int) -> Fitted:
    from joblib import parallel_config
    from sklearn.ensemble import BaggingClassifier
    from sklearn.svm import SVC

    from asd_convert.learn.fusion import fit_fusion
    from asd_convert.learn.svm_arrays import svm_head

    arrays = (
        fit_fusion(table, settings.fusion_width, settings.fusion_epochs, seed) if settings.fusion == "attention" else {}
    )
    features = joined(arrays, table.inputs)
    arrays |= standardiser("svm", features)
    log.info("fitting %d SVMs on %d rows", settings.members, len(features))
    model = SVC(C=settings.c, kernel=settings.kernel, degree=settings.degree, coef0=settings.coef0)
    rows = min(settings.member_rows, len(features))
    bag = BaggingClassifier(model, settings.members, max_samples=rows, random_state=seed, n_jobs=min(usable_cores(), 4))
    with parallel_config("threading"):  # libsvm releases the GIL
        # As sampling weights, these give each member about as many rows of each class.
        bag.fit(standardised(arrays, "svm", features), table.labels, table.class_weights()[table.labels])
    fitted = svm_head(bag, list(table.inputs))
    return Fitted(fitted.spec, arrays | fitted.arrays, fitted.notes)
