"""The softmax head: multinomial logistic regression, with the classes weighted alike.

The L2 penalty is lowered step by step, each fit starting from the last, until held-out rows stop gaining. The table
is never copied: standardising is folded into the weights, and a fold leaves a row out by giving it no weight.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy  # its subpackages load on first use

from asd_convert.heads.base import HIGHEST_SCORE, Fitted, HeadSettings, Table, in_float32, row_weights, standardiser
from asd_convert.heads.temperature import fit_temperature
from asd_convert.support.progress import log
from asd_runtime.arrays import Array, softmax
from asd_runtime.heads import HeadSpec

_PENALTIES = np.geomspace(1e4, 0.1, 11)  # against the sum of the photos' losses
_PATIENCE = 2  # penalties without a gain
_ITERATIONS = 60
_FOLDS = 5
_ENOUGH_VALIDATION_PHOTOS = 500  # with fewer, the other rows take turns at validating too


@dataclass(frozen=True)
class SoftmaxSettings(HeadSettings):
    """It has none of its own: held-out rows choose the penalty."""


@dataclass(frozen=True)
class _Trial:
    """One penalty, judged on held-out rows."""

    penalty: float
    parameters: Array  # [folds, classes, width + 1]
    temperature: float
    loss: float
    accuracy: float


def softmax_head(inputs: list[str], weight: Array, bias: Array) -> Fitted:
    """The head `softmax(x @ weight.T + bias)`, where `x` is the named `inputs` end to end."""
    spec = HeadSpec("softmax", inputs, {}, "probabilities", HIGHEST_SCORE)
    return Fitted(spec, in_float32({"softmax.weight": weight, "softmax.bias": bias}))


def fit(settings: SoftmaxSettings, table: Table, seed: int) -> Fitted:
    log.info("fitting the softmax head on %d rows", len(table.labels))
    regression = _Regression(table)
    best = _best_trial(regression, table, _held_out(table, seed))
    parameters = best.parameters[:1]
    penalty = best.penalty
    if not table.trained_on_rows:
        every_row = np.ones((1, len(table.labels)), bool)
        penalty /= float(np.mean(~table.valid))  # the same for each row, so that the temperature still fits
        parameters = regression.solve(every_row, penalty, parameters)
    weight, bias = regression.dense_layers(parameters / best.temperature)
    head = softmax_head(list(table.inputs), weight[0], bias[0])
    return Fitted(head.spec, head.arrays, {"penalty": round(penalty, 3), "validation_accuracy": best.accuracy})


def _held_out(table: Table, seed: int) -> Array:
    """[folds, rows]: the rows that each fold validates on. The first has the table's validation rows."""
    if table.trained_on_rows or table.groups is None or table.originals[table.valid].sum() >= _ENOUGH_VALIDATION_PHOTOS:
        return table.valid[None]
    groups = np.random.default_rng(seed).permutation(np.unique(table.groups[~table.valid]))
    folds = [np.isin(table.groups, part) & ~table.valid for part in np.array_split(groups, _FOLDS - 1)]
    usable = [fold for fold in folds if fold.any() and set(table.labels[~fold]) == set(table.labels)]
    return np.array([table.valid, *usable])


def _best_trial(regression: _Regression, table: Table, held_out: Array) -> _Trial:
    folds, rows = np.nonzero(held_out & table.originals)  # copies are harder than the photos that a model will see
    truth = table.labels[rows]
    weights = row_weights(truth)
    parameters = np.zeros((len(held_out), len(table.classes), regression.width + 1))
    trials = []
    for penalty in _PENALTIES.tolist():
        parameters = regression.solve(~held_out, penalty, parameters)
        logits = regression.logits(parameters)[rows, folds]
        temperature = fit_temperature(logits, truth)
        losses = -scipy.special.log_softmax(logits / temperature, axis=1)[np.arange(len(truth)), truth]
        accuracy = round(float(np.mean(logits.argmax(1) == truth)), 4)
        trials.append(_Trial(penalty, parameters, temperature, np.average(losses, weights=weights), accuracy))
        best = min(trials, key=lambda trial: trial.loss)
        if all(trial is not best for trial in trials[-_PATIENCE:]):
            break
    return best


class _Regression:
    """Solves several folds at once. Parameters are for standardised features, with the bias last."""

    def __init__(self, table: Table) -> None:
        self._features = table.end_to_end().astype(np.float32, copy=False)
        self.width = self._features.shape[1]
        self._labels = table.labels
        self._targets = np.eye(len(table.classes), dtype=np.float32)[table.labels, None]
        self._photos_per_row = table.photo_count / len(table.labels)
        scales = standardiser("x", self._features, floor=1)
        self._mean = scales["x.mean"].astype(np.float64)
        self._scale = scales["x.scale"].astype(np.float64)

    def dense_layers(self, parameters: Array) -> tuple[Array, Array]:
        """Each fold's weights and biases, for features as they are."""
        weight = parameters[..., :-1] / self._scale
        return weight, parameters[..., -1] - weight @ self._mean

    def logits(self, parameters: Array) -> Array:
        """[rows, folds, classes]"""
        weight, bias = self.dense_layers(parameters)
        products = self._features @ weight.reshape(-1, self.width).T.astype(np.float32)
        return products.reshape(-1, *bias.shape) + bias

    def solve(self, used: Array, penalty: float, start: Array) -> Array:
        """The parameters of each fold, fitted on its rows in `used`, which is [folds, rows]."""
        weights = np.zeros((*used.T.shape, 1))
        for fold, rows in enumerate(used):
            weights[rows, fold, 0] = row_weights(self._labels[rows]) * self._photos_per_row
        penalties = np.append(np.full(self.width, penalty), 0)

        def loss_and_gradient(flat: Array) -> tuple[float, Array]:
            parameters = flat.reshape(start.shape)
            logits = self.logits(parameters)
            loss = -np.sum(weights * self._targets * scipy.special.log_softmax(logits, axis=-1))
            gradient = self._gradient(weights * (softmax(logits) - self._targets)).reshape(start.shape)
            return loss + np.sum(penalties * parameters**2) / 2, (gradient + penalties * parameters).ravel()

        options = {"maxiter": _ITERATIONS, "ftol": 1e-5}
        found = scipy.optimize.minimize(loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options=options)
        return found.x.reshape(start.shape)

    def _gradient(self, errors: Array) -> Array:
        errors = errors.reshape(len(errors), -1).T
        totals = errors.sum(1, keepdims=True)
        products = errors.astype(np.float32) @ self._features
        return np.hstack([(products - totals * self._mean) / self._scale, totals])
