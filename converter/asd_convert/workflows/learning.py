"""The work behind `fit`: split the photos, train on one part, and measure on the other."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from asd_convert.data.dataset import Sample, classes_of
from asd_convert.data.extract import Crops
from asd_convert.data.identity import groups_of, identify
from asd_convert.data.rows import add_copies, add_photos
from asd_convert.data.splits import set_aside, validation_rows
from asd_convert.errors import DataError
from asd_convert.evidence.scoring import held_out
from asd_convert.recipes.recipe import Recipe, Training
from asd_convert.support.progress import log
from asd_convert.training.model import Trained, adapted_features, train_head
from asd_convert.training.rows import Rows, Split
from asd_convert.training.sources import load_sources
from asd_convert.workflows.checkpoint import Checkpoint, StoredBackbone
from asd_runtime.about import HeldOut, TrainingRecord
from asd_runtime.arrays import Array


def learn(
    recipe: Recipe, samples: list[Sample], weights: Mapping[str, Any], seed: int, offline: bool
) -> tuple[Checkpoint, dict[int, str]]:
    """The checkpoint, and why each sample without a usable face has none."""
    sources = load_sources(recipe, weights, seed, offline)
    classes = classes_of(samples)
    labels = np.array([classes.index(sample.label) for sample in samples])
    with Crops(recipe, offline=offline) as crops:
        log.info("finding the faces in %d photos", len(samples))
        usable, skipped = add_photos(crops, samples)
        identities = identify(samples)
        groups = groups_of(identities)
        split = _split(recipe.training, samples, labels, groups, usable, seed)
        copies = add_copies(crops, samples, np.flatnonzero(split.used), seed)
        rows = Rows(crops, np.concatenate([usable, copies]), labels, groups, classes)
        trained = train_head(adapted_features(sources, rows, split, seed), rows, split, seed)
    subjects = {samples[photo].subject for photo in np.flatnonzero(split.used)} - {""}
    record = TrainingRecord(
        photos={name: int((labels[split.used] == index).sum()) for index, name in enumerate(classes)},
        subjects=len(subjects) or None,
        rows=trained.rows,
        held_out=len(trained.held_out),
        left_out=len(skipped),
        seed=seed,
        held_out_result=_measured(trained, rows),
    )
    stored = {role: StoredBackbone.of(source) for role, source in sources.items()}
    readable = identities.files != 0
    seen = split.used | (readable & _faceless_in_training(recipe.training, samples, groups, usable, seed))
    return Checkpoint(recipe, classes, stored, trained.head, identities[seen], record), skipped


def _split(training: Training, samples: list[Sample], labels: Array, groups: Array, usable: Array, seed: int) -> Split:
    """Splits that the data gives are kept."""
    given = np.array([sample.split for sample in samples])
    used = np.isin(np.arange(len(samples)), usable)
    valid = used & (given == "valid")
    if (given == "test").any():
        used &= given != "test"
    else:
        used &= ~set_aside(labels, groups, used & ~np.isin(groups, groups[valid]), training.holdout, seed)
    for index, name in enumerate(classes_of(samples)):
        if not (labels[used & ~valid] == index).any():
            raise DataError(f"the class {name!r} has no usable photo to train on: add some to the train split")
    return Split(used, valid if valid.any() else validation_rows(labels, groups, used, training.validation, seed))


def _faceless_in_training(training: Training, samples: list[Sample], groups: Array, usable: Array, seed: int) -> Array:
    """Photos without a usable face are split too. All of them among the few held-out ones would sink the accuracy.

    One that is related to a usable photo follows that photo by itself.
    """
    tested = np.array([sample.split == "test" for sample in samples])
    if tested.any():
        held_out = np.isin(groups, groups[tested])
    else:
        held_out = np.random.default_rng(seed).random(len(samples))[groups] < training.holdout
    return ~held_out & ~np.isin(groups, groups[usable])


def _measured(trained: Trained, rows: Rows) -> HeldOut | None:
    if trained.verdict is None:
        return None
    photos = trained.held_out
    return held_out(rows.labels[photos], trained.verdict.labels, rows.groups[photos], rows.classes)
