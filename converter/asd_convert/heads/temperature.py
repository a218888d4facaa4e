"""Temperature scaling (Guo et al., 2017): one divisor that makes the label's score the chance that it is right."""

from __future__ import annotations

import numpy as np

from asd_runtime.arrays import Array, softmax
from asd_runtime.heads.base import in_favour_of

_CANDIDATES = np.geomspace(0.01, 100, 186)  # times the logits' spread, in steps of 5%


def fit_temperature(logits: Array, truth: Array, labels: Array | None = None) -> float:
    """The divisor for `logits`, which a head gave for rows that it was not fitted on.

    `truth` holds those rows' classes. `labels` holds the head's answers, where they are not simply the highest logits.
    """
    labels = logits.argmax(1) if labels is None else labels
    rows = np.arange(len(truth))
    doubt = 1 / (len(truth) + 2)  # as in Platt scaling: a perfect score on few rows does not ask for certainty
    right = np.where(labels == truth, 1 - doubt, doubt)
    logits = logits.astype(np.float64)

    def log_loss(temperature: float) -> float:
        confidence = softmax(in_favour_of(logits / temperature, labels))[rows, labels]
        return float(-np.mean(right * np.log(confidence) + (1 - right) * np.log(1 - confidence + 1e-12)))

    spread = float(logits.std(1).mean()) or 1.0
    return float(min(spread * _CANDIDATES, key=log_loss))


def temperature_array(logits: Array, truth: Array, labels: Array | None = None) -> dict[str, Array]:
    """`fit_temperature`, as the array that the runtime's `calibrated` reads."""
    return {"temperature": np.array([fit_temperature(logits, truth, labels)], np.float32)}
