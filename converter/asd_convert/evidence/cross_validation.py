"""Cross-validation by subject: whatever the recipe trains is trained anew for each fold."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from asd_convert.data.dataset import Sample
from asd_convert.data.extract import Crops, GraphEmbedder
from asd_convert.data.rows import add_copies, add_photos
from asd_convert.data.splits import folds, validation_rows
from asd_convert.errors import DataError, UsageError
from asd_convert.evidence.predictions import UNSCORED, Predictions
from asd_convert.evidence.scoring import CrossValidation, measure
from asd_convert.recipes.recipe import Recipe
from asd_convert.support.lazy import LazyModule
from asd_convert.support.progress import log
from asd_convert.training.rows import Rows, Split
from asd_convert.training.sources import load_sources
from asd_runtime.arrays import Array
from asd_runtime.bundle import Bundle

if TYPE_CHECKING:
    from asd_convert.training import model
else:
    model = LazyModule("asd_convert.training.model")


def recipe_to_refit(bundle: Bundle) -> Recipe:
    """The bundle's recipe, or UsageError if no fold could start from weights that have not seen its photos."""
    about = bundle.manifest.about
    recipe = Recipe.from_fields(about.recipe)
    if about.training.imported:
        raise UsageError("the backbones may have learnt these photos, so folds would flatter them: leave out --folds")
    if recipe.training.fine_tune and any(own.origin.startswith("user") for own in about.backbones.values()):
        raise UsageError("each fold must fine-tune your own weights anew, and the bundle lacks them: leave out --folds")
    return recipe


def cross_validate(bundle: Bundle, samples: list[Sample], truth: Array, groups: Array, count: int) -> CrossValidation:
    recipe = recipe_to_refit(bundle)
    classes = bundle.manifest.classes
    found = Predictions(truth, np.full(len(truth), UNSCORED), np.zeros((len(truth), len(classes))), groups)
    accuracies = []
    with Crops(recipe) as crops:
        usable = add_photos(crops, samples)[0]
        rows = Rows(crops, np.concatenate([usable, add_copies(crops, samples, usable, 0)]), truth, groups, classes)
        features_for = _feature_source(bundle, rows)
        for number, fold in enumerate(folds(truth[usable], groups[usable], count, 0)):
            log.info("fold %d of %d", number + 1, count)
            used = np.isin(np.arange(len(truth)), usable[~fold])
            if len(set(truth[used])) < len(classes):
                raise DataError("a fold would train without one of the classes: give each class more subjects")
            split = Split(used, validation_rows(truth, groups, used, recipe.training.validation, number))
            trained = model.train_head(features_for(split, number), rows, split, number)
            assert trained.verdict is not None
            found.labels[trained.held_out] = trained.verdict.labels
            found.scores[trained.held_out] = trained.verdict.scores
            accuracies.append(float((trained.verdict.labels == truth[trained.held_out]).mean()))
    if not accuracies:
        raise DataError("there are too few distinct subjects for folds: add photos of other people")
    return CrossValidation(photos=len(usable), fold_accuracies=accuracies, **vars(measure(found, classes)))


def _feature_source(bundle: Bundle, rows: Rows) -> Callable[[Split, int], model.Features]:
    """From a fold's split and seed to its features. Frozen backbones are the bundle's own, and run only once."""
    recipe = rows.crops.recipe
    manifest = bundle.manifest
    if recipe.training.fine_tune:
        weights = {role: "random" for role, own in manifest.about.backbones.items() if own.origin == "random"}
        return lambda split, seed: model.adapted_features(load_sources(recipe, weights, seed, False), rows, split, seed)
    embedders = {role: GraphEmbedder(graph, manifest.graph_format) for role, graph in bundle.backbone_graphs.items()}
    frozen = model.Features(rows.crops.features(embedders))
    return lambda split, seed: frozen
