"""Tune each classifier on the validation rows, learn there how to combine them, then refit each on all rows."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from asd_convert.heads.base import Fitted, Notes, Table, row_weights, standardiser
from asd_convert.heads.ensemble import dbn, hkelm, lstm
from asd_convert.heads.ensemble.arrays import ensemble_spec
from asd_convert.heads.ensemble.combine import fit_meta, vote_weights
from asd_convert.heads.ensemble.member import Hyperparameters, Task
from asd_convert.heads.ensemble.optimizers import SEARCHES
from asd_convert.heads.ensemble.private import private_hkelm
from asd_convert.heads.ensemble.settings import EnsembleSettings
from asd_convert.heads.temperature import fit_temperature, temperature_array
from asd_convert.support.progress import log
from asd_runtime.arrays import Array, softmax
from asd_runtime.heads import ensemble
from asd_runtime.heads.base import log_of, standardised

_MEMBERS = {"lstm": lstm.MEMBER, "dbn": dbn.MEMBER, "hkelm": hkelm.MEMBER}
_LOSS_SHARE = 0.05  # of the fitness: it parts candidates whose few validation errors are equal


def fit(settings: EnsembleSettings, table: Table, seed: int) -> Fitted:
    truth = table.labels[table.valid]
    arrays: dict[str, Array] = {}
    notes: Notes = {}
    opinions = []
    for name in settings.members:
        chosen = tune(name, settings, table, seed)[0]
        member = _fit_private(name, settings, chosen, table[~table.valid], seed)
        logits = _logits(name, member, table[table.valid])
        temperature = fit_temperature(logits, truth)
        opinions.append(softmax(logits / temperature))
        notes[name] = chosen | {"validation_accuracy": round(float(np.mean(logits.argmax(1) == truth)), 4)}
        if not table.trained_on_rows:
            member = _fit_private(name, settings, chosen, table, seed)
        arrays |= member | {key: member[key] / temperature for key in _MEMBERS[name].output_arrays}
    stacked = np.stack(opinions, 1)
    arrays |= fit_meta(stacked, truth) if settings.combine == "meta" else vote_weights(stacked, truth)
    originals = table.originals[table.valid]
    scores = ensemble.combined(arrays, stacked[originals], settings.combine)
    arrays |= temperature_array(log_of(scores), truth[originals])
    spec = ensemble_spec(list(table.inputs), ",".join(settings.members), settings.combine)
    return Fitted(replace(spec, options=spec.options | {"vectors": "synthetic"}), arrays, notes)


def tune(name: str, settings: EnsembleSettings, table: Table, seed: int) -> tuple[Hyperparameters, float]:
    """The best hyperparameters of the member called `name`, and their fitness."""
    log.info("tuning the %s", name.upper())
    random = np.random.default_rng(seed)
    train = _sample(table, ~table.valid, settings.search_rows, random)
    valid = _sample(table, table.valid, settings.search_rows, random)
    fitness = functools.partial(_fitness, name, settings, train, valid, seed)
    member = _MEMBERS[name]
    point, value = SEARCHES[settings.search](fitness, len(member.space), settings.budget, settings.population, random)
    return member.at(point), value


def _sample(table: Table, among: Array, most: int, random: np.random.Generator) -> Table:
    """At most about `most` rows, with every class among them."""
    rows = random.permutation(np.flatnonzero(among))
    one_of_each = rows[np.unique(table.labels[rows], return_index=True)[1]]
    return table[np.union1d(rows[:most], one_of_each)]


def _fit_member(
    name: str, settings: EnsembleSettings, chosen: Hyperparameters, table: Table, seed: int
) -> dict[str, Array]:
    features = table.end_to_end()
    scales = standardiser("features", features, floor=2)
    task = Task(standardised(scales, "features", features), table.labels, len(table.classes), settings, seed)
    return scales | _MEMBERS[name].fit(task, chosen)


def _fit_private(
    name: str, settings: EnsembleSettings, chosen: Hyperparameters, table: Table, seed: int
) -> dict[str, Array]:
    member = _fit_member(name, settings, chosen, table, seed)
    return private_hkelm(member, table.photo_count) if name == "hkelm" else member


def _logits(name: str, member: dict[str, Array], table: Table) -> Array:
    return ensemble.MEMBERS[name](member, standardised(member, "features", table.end_to_end()))


def _fitness(name: str, settings: EnsembleSettings, train: Table, valid: Table, seed: int, point: Array) -> float:
    """The validation error, with the classes weighted alike."""
    member = _fit_member(name, settings, _MEMBERS[name].at(point), train, seed)
    logits = _logits(name, member, valid)
    logs = log_softmax(logits / fit_temperature(logits, valid.labels), axis=1)
    losses = -logs[np.arange(len(logs)), valid.labels]
    wrong = logits.argmax(1) != valid.labels
    return float(np.average(wrong + _LOSS_SHARE * losses, weights=row_weights(valid.labels)))
