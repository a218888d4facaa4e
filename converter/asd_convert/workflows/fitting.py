"""`fit`: from labelled photos to a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from asd_convert.backbones.source import Normalisation, SourceModel, load_source, weights_key
from asd_convert.data.dataset import Sample, classes_of, read_samples
from asd_convert.data.extract import Crops
from asd_convert.data.identity import describe_samples, groups_of, identify
from asd_convert.data.rows import add_copies, add_photos, list_skipped
from asd_convert.data.splits import set_aside, validation_rows
from asd_convert.errors import DataError, UsageError, suggestion
from asd_convert.heads import Table, class_weights, head_module
from asd_convert.recipes.recipe import Recipe
from asd_convert.recipes.recipe_file import load_recipe
from asd_convert.support.cache import Entry, cached
from asd_convert.support.files import PathLike, check_output
from asd_convert.support.progress import log
from asd_convert.workflows.checkpoint import Checkpoint, StoredBackbone
from asd_runtime.arrays import Array

_NORMALISATIONS = {
    "imagenet": Normalisation([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
    "unit": Normalisation([0.0] * 3, [255.0] * 3),
    "symmetric": Normalisation([127.5] * 3, [127.5] * 3),
    "raw": Normalisation([0.0] * 3, [1.0] * 3),
}
_ZSCORE_PHOTOS = 2048


@dataclass(frozen=True)
class FitResult:
    checkpoint: Checkpoint
    skipped: dict[str, str]  # each photo without a usable face, and why

    def summary(self) -> dict[str, Any]:
        checkpoint = self.checkpoint
        random = any(stored.info.origin == "random" for stored in checkpoint.backbones.values())
        facts = {"recipe": checkpoint.recipe.name, "classes": checkpoint.classes, "random_weights": random}
        return facts | checkpoint.training | {"head": checkpoint.head.notes, "skipped": self.skipped}


def fit(
    recipe: PathLike,
    data: PathLike,
    output: PathLike | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    seed: int = 0,
    offline: bool = False,
) -> FitResult:
    """Fit a recipe. `weights` gives a backbone's role a file, or "random"."""
    parsed, samples, weights = load_recipe(recipe, settings), read_samples(data), weights or {}
    parsed.head_settings.check_classes(classes_of(samples))
    check_roles(weights, list(parsed.backbones))
    if output:
        check_output(output, data, recipe, *weights.values())

    def make() -> Entry:
        sources = load_sources(parsed, weights, seed, offline)
        with Crops(parsed, offline=offline) as crops:
            checkpoint, skipped = _fit(parsed, samples, sources, crops, seed)
        fields, members = checkpoint.entry()
        return fields | {"skipped": list(skipped.items())}, members

    inputs = [
        repr(asdict(parsed)),
        describe_samples(samples),
        {role: weights_key(own) for role, own in weights.items()},
        seed,
    ]
    fields, members = cached("fitting", inputs, make)
    result = FitResult(Checkpoint.from_entry(fields, members), list_skipped(samples, dict(fields["skipped"])))
    if output:
        result.checkpoint.save(output)
    return result


def check_roles(weights: Mapping[str, Any], roles: list[str]) -> None:
    for role in weights:
        if role not in roles:
            raise UsageError(f"the recipe takes no weights for {role!r}: {suggestion(role, roles or ['no --weights'])}")


def load_sources(recipe: Recipe, weights: Mapping[str, Any], seed: int, offline: bool) -> dict[str, SourceModel]:
    sources = {}
    for role, name in recipe.roles.items():
        log.info("loading %s", name)
        source = sources[role] = load_source(name, weights.get(role), size=recipe.crop.size, seed=seed, offline=offline)
        source.info = replace(
            source.info, normalisation=_NORMALISATIONS.get(recipe.normalise, source.info.normalisation)
        )
    return sources


def _fit(
    recipe: Recipe, samples: list[Sample], sources: dict[str, SourceModel], crops: Crops, seed: int
) -> tuple[Checkpoint, dict[int, str]]:
    from asd_convert.conversion.convert import fast_embedder

    classes = classes_of(samples)
    log.info("finding the faces in %d photos", len(samples))
    usable, skipped = add_photos(crops, samples)
    identities, labels = identify(samples), np.array([classes.index(sample.label) for sample in samples])
    used, valid = _split(recipe, samples, labels, groups_of(identities), usable, seed)
    photos = np.concatenate([usable, add_copies(crops, samples, np.flatnonzero(used), seed)])
    training_rows = np.flatnonzero(used[photos] & ~valid[photos])
    if recipe.normalise == "zscore":
        normalisation = _zscore(crops, training_rows[training_rows < len(usable)])
        for source in sources.values():
            source.info = replace(source.info, normalisation=normalisation)
    if recipe.training.fine_tune:
        _fine_tune(recipe, sources, crops, training_rows, labels[photos], seed)
    log.info("computing the features of %d crops", len(crops))
    example = recipe.filters.stack([crops.crop(0)])
    features = crops.features({role: fast_embedder(source, example) for role, source in sources.items()})
    table = Table(features, labels[photos], classes, valid[photos], photos)[used[photos]]
    del features
    head = head_module(recipe.head["kind"]).fit(recipe.head_settings, table, seed)
    subjects = {sample.subject for sample, fitted in zip(samples, used, strict=True) if fitted} - {""}
    training = {
        "photos": {name: int((labels[used] == index).sum()) for index, name in enumerate(classes)},
        "subjects": len(subjects) or None,
        "rows": len(table.labels),
        "held_out": len(usable) - int(used.sum()),
        "left_out": len(skipped),
        "seed": seed,
    }
    stored = {role: StoredBackbone.of(source) for role, source in sources.items()}
    return Checkpoint(recipe, classes, stored, head, identities[used], training), skipped


def _split(
    recipe: Recipe, samples: list[Sample], labels: Array, groups: Array, usable: Array, seed: int
) -> tuple[Array, Array]:
    """Which photos are fitted on, and which of those validate. Splits that the data gives are kept."""
    given, used = np.array([sample.split for sample in samples]), np.isin(np.arange(len(samples)), usable)
    valid = used & (given == "valid")
    if (given == "test").any():
        used &= given != "test"
    else:
        used &= ~set_aside(labels, groups, used & ~np.isin(groups, groups[valid]), recipe.training.holdout, seed)
    for index, name in enumerate(classes_of(samples)):
        if not (labels[used & ~valid] == index).any():
            raise DataError(f"the class {name!r} has no usable photo to train on: add some to the train split")
    return used, valid if valid.any() else validation_rows(labels, groups, used, recipe.training.validation, seed)


def _zscore(crops: Crops, rows: Array) -> Normalisation:
    sums, count = np.zeros((2, 3)), 0
    for _, pixels in crops.batches(rows[:: -(-len(rows) // _ZSCORE_PHOTOS)], "measuring the channels"):
        planes = pixels.reshape(-1, 3).T.astype(np.float64, order="C")
        sums, count = sums + np.array([planes.sum(1), (planes**2).sum(1)]), count + planes.shape[1]
    mean, square = sums / count
    return Normalisation(mean.round(3).tolist(), np.sqrt((square - mean**2).clip(1)).round(3).tolist())


def _fine_tune(
    recipe: Recipe, sources: dict[str, SourceModel], crops: Crops, rows: Array, labels: Array, seed: int
) -> None:
    training, random = recipe.training, np.random.default_rng(seed)
    order = np.concatenate([random.permutation(rows) for _ in range(training.fine_tune_epochs)])
    weights = class_weights(labels[rows], int(labels.max()) + 1)
    for source in sources.values():
        log.info("fine-tuning the last %d blocks of %s", training.fine_tune, source.info.name)
        batches = ((pixels, labels[batch]) for batch, pixels in crops.batches(order, "fine-tuning", 16))
        source.fine_tune(training.fine_tune, batches, weights, training.fine_tune_rate, seed)
