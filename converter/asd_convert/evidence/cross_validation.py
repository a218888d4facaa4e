"""Cross-validation by subject: the bundle's own backbones, with its head fitted anew for each fold."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import dacite
import numpy as np

from asd_convert.data.dataset import Sample
from asd_convert.data.extract import Crops, GraphEmbedder
from asd_convert.data.rows import add_copies, add_photos
from asd_convert.data.splits import folds, validation_rows
from asd_convert.errors import DataError, UsageError
from asd_convert.evidence.predictions import UNSCORED, Predictions
from asd_convert.evidence.scoring import summarise
from asd_convert.heads import Table, head_module
from asd_convert.recipes.recipe import Recipe
from asd_convert.support.progress import log
from asd_runtime.arrays import Array
from asd_runtime.bundle import Bundle


def recipe_to_refit(bundle: Bundle) -> Recipe:
    about = bundle.manifest.about
    recipe = dacite.from_dict(Recipe, about["recipe"])
    if recipe.training.fine_tune or about["training"].get("imported"):
        raise UsageError("the backbones may have learnt these photos, so folds would flatter them: leave out --folds")
    return recipe


def cross_validate(bundle: Bundle, samples: list[Sample], truth: Array, groups: Array, count: int) -> dict[str, Any]:
    recipe, manifest = recipe_to_refit(bundle), bundle.manifest
    with Crops(recipe) as crops:
        usable = add_photos(crops, samples)[0]
        photos = np.concatenate([usable, add_copies(crops, samples, usable, 0)])
        features = crops.features(
            {role: GraphEmbedder(graph, manifest.graph_format) for role, graph in bundle.backbone_graphs.items()}
        )
    table = Table(features, truth[photos], manifest.classes, np.zeros(len(photos), bool), photos)
    found = Predictions(truth, np.full(len(truth), UNSCORED), np.zeros((len(truth), len(manifest.classes))), groups)
    accuracies = []
    for number, fold in enumerate(folds(truth[usable], groups[usable], count, 0)):
        log.info("fold %d of %d", number + 1, count)
        training = np.isin(np.arange(len(truth)), usable[~fold])
        if len(set(truth[training])) < len(manifest.classes):
            raise DataError("a fold would train without one of the classes: give each class more subjects")
        valid = validation_rows(truth, groups, training, recipe.training.validation, number)
        head = head_module(recipe.head["kind"]).fit(
            recipe.head_settings, replace(table, valid=valid[photos])[training[photos]], number
        )
        verdict = head.spec.score(head.arrays, table[np.flatnonzero(fold)].inputs)  # the unvaried photos come first
        found.labels[usable[fold]], found.scores[usable[fold]] = verdict.labels, verdict.scores
        accuracies.append(float((verdict.labels == truth[usable[fold]]).mean()))
    if not accuracies:
        raise DataError("there are too few distinct subjects for folds: add photos of other people")
    return {"photos": len(usable), "fold_accuracies": accuracies, **summarise(found, manifest.classes)}
