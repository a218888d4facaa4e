"""edlm's head: an LSTM, a DBN and an HKELM, each tuned on validation data, then combined."""

from __future__ import annotations

import functools
import importlib
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from asd_convert.heads import Fitted, HeadSettings, Table, class_weights, require_positive, standardiser
from asd_convert.support.progress import log
from asd_runtime.arrays import Array, softmax
from asd_runtime.heads import HeadSpec, ensemble

Member = Literal["lstm", "dbn", "hkelm"]
_LOSS_SHARE = 0.05  # of the fitness: it parts candidates whose few validation errors are equal


@dataclass(frozen=True)
class Settings(HeadSettings):
    members: list[Member] = field(default_factory=lambda: ["lstm", "dbn", "hkelm"])
    combine: Literal["vote", "meta"] = "vote"
    search: Literal["cpo", "random"] = "cpo"
    budget: int = 20  # candidates for each member; 0 takes the middle of each range
    population: int = 6
    search_rows: int = 1200  # candidates are trained on at most this many rows
    step_width: int = 128  # features in each of the LSTM's steps
    centres: int = 3000  # with more rows, the HKELM keeps this many as centres

    def __post_init__(self) -> None:
        require_positive(self, "population", "search_rows", "step_width", "centres")
        if self.budget < 0 or self.centres > 8000 or not self.members or len(set(self.members)) < len(self.members):
            raise ValueError(
                "budget must be 0 or more, centres at most 8000, and members must name each classifier once"
            )


def spec(inputs: list[str], members: str, combine: str) -> HeadSpec:
    options: dict[str, str | float | int] = {"members": members, "combine": combine}
    return HeadSpec("ensemble", inputs, options, "probabilities", "the class with the highest score")


def fit(settings: Settings, table: Table, seed: int) -> Fitted:
    from asd_convert.learn.combine import fit_meta, fit_temperature, vote_weights

    features, labels = np.concatenate(list(table.inputs.values()), 1), table.labels
    arrays: dict[str, Array] = {}
    opinions = []
    notes: dict[str, Any] = {}
    for name in settings.members:
        chosen = tune(name, settings, features, table, seed)[0]
        trial = _fit_member(name, settings, chosen, features[~table.valid], labels[~table.valid], seed)
        logits = ensemble.MEMBERS[name](trial, features[table.valid])
        temperature = fit_temperature(logits, labels[table.valid])
        opinions.append(softmax(logits / temperature))
        notes[name] = chosen | {
            "validation_accuracy": round(float((logits.argmax(1) == labels[table.valid]).mean()), 4)
        }
        final = _fit_member(name, settings, chosen, features, labels, seed)  # with the validation rows too
        arrays |= final | {key: final[key] / temperature for key in _trainer(name).OUTPUT_ARRAYS}
    combine = fit_meta if settings.combine == "meta" else vote_weights
    arrays |= combine(np.stack(opinions, 1), labels[table.valid])
    return Fitted(spec(list(table.inputs), ",".join(settings.members), settings.combine), arrays, notes)


def tune(name: str, settings: Settings, features: Array, table: Table, seed: int) -> tuple[dict[str, float], float]:
    """One member's best hyperparameters, and their fitness."""
    from asd_convert.learn.optimizers import SEARCHES

    log.info("tuning the %s", name.upper())
    random = np.random.default_rng(seed)
    train, valid = (
        _sample(np.flatnonzero(side), table.labels, settings.search_rows, random)
        for side in (~table.valid, table.valid)
    )
    data = (features[train], table.labels[train], features[valid], table.labels[valid])
    fitness = functools.partial(_fitness, name, settings, data, seed)
    point, value = SEARCHES[settings.search](
        fitness, len(_trainer(name).SPACE), settings.budget, settings.population, random
    )
    return _decoded(name, point), value


def _trainer(name: str) -> Any:
    return importlib.import_module(f"asd_convert.learn.{name}")


def _sample(rows: Array, labels: Array, most: int, random: np.random.Generator) -> Array:
    """At most about `most` rows, with every class among them."""
    rows = random.permutation(rows)
    return np.union1d(rows[:most], rows[np.unique(labels[rows], return_index=True)[1]])


def _decoded(name: str, point: Array) -> dict[str, float]:
    return {key: scale.at(share) for (key, scale), share in zip(_trainer(name).SPACE.items(), point, strict=True)}


def _fit_member(
    name: str, settings: Settings, chosen: dict[str, float], features: Array, labels: Array, seed: int
) -> dict[str, Array]:
    arrays = standardiser("features", features, floor=2)
    return arrays | dict(_trainer(name).fit(arrays, features, labels, settings, seed, **chosen))


def _fitness(name: str, settings: Settings, data: tuple[Array, ...], seed: int, point: Array) -> float:
    """The validation error, with the classes weighted alike."""
    from asd_convert.learn.combine import fit_temperature, log_loss

    features, labels, valid_features, valid_labels = data
    logits = ensemble.MEMBERS[name](
        _fit_member(name, settings, _decoded(name, point), features, labels, seed), valid_features
    )
    error = np.average(
        logits.argmax(1) != valid_labels, weights=class_weights(valid_labels, logits.shape[1])[valid_labels]
    )
    return float(error + _LOSS_SHARE * log_loss(logits / fit_temperature(logits, valid_labels), valid_labels))
