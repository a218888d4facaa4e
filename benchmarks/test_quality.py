"""Figures that take too long for the tests: accuracy by folds, and whether the porcupines beat random search."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pytest

import asd_convert
from asd_convert.data.dataset import read_samples
from asd_convert.data.extract import Crops, GraphEmbedder
from asd_convert.data.rows import add_copies, add_photos
from asd_convert.data.splits import set_aside
from asd_convert.evidence.predictions import class_indices
from asd_convert.heads import Table, ensemble
from asd_convert.recipes.recipe_file import load_recipe
from asd_runtime.bundle import read_bundle
from benchmarks import recipes
from benchmarks.photos import labels
from benchmarks.recipes import Built

SEEDS = 3


@pytest.mark.parametrize("name", recipes.PRETRAINED)
def test_accuracy(benchmark: Any, name: str) -> None:
    bundles = {form: asd_convert.inspect(Built(name).path(form)) for form in ("tflite", "onnx")}
    gates = {
        form: own["about"]["gate"] | {key: own[key] for key in ("int8_share", "bytes")} for form, own in bundles.items()
    }
    result = benchmark.pedantic(asd_convert.evaluate, (Built(name).path("onnx"), labels()), {"folds": 5, "quick": True})
    folds = result.cross_validation
    benchmark.extra_info.update(gates=gates, accuracy=asdict(folds["accuracy"]), photos=folds["photos"])


def test_search(benchmark: Any) -> None:
    bundle, samples, recipe = read_bundle(Built("edlm").path("onnx")), read_samples(labels()), load_recipe("edlm")
    with Crops(recipe) as crops:
        usable = add_photos(crops, samples)[0]
        photos = np.concatenate([usable, add_copies(crops, samples, usable, 0)])
        inputs = crops.features({"cnn": GraphEmbedder(bundle.backbone_graphs["cnn"], "onnx")})
    truth, subjects = (
        class_indices(samples, bundle.manifest.classes)[photos],
        np.array([sample.subject for sample in samples])[photos],
    )
    settings = ensemble.Settings()
    fitness: dict[str, dict[str, list[float]]] = {member: {"cpo": [], "random": []} for member in settings.members}

    def compare() -> None:
        for seed in range(SEEDS):
            table = Table(
                inputs, truth, bundle.manifest.classes, set_aside(truth, subjects, truth >= 0, 0.2, seed), photos
            )
            for member, found in fitness.items():
                found["cpo"].append(ensemble.tune(member, settings, inputs["cnn"], table, seed)[1])
                found["random"].append(
                    ensemble.tune(member, replace(settings, search="random"), inputs["cnn"], table, seed)[1]
                )

    benchmark.pedantic(compare)
    benchmark.extra_info.update(fitness=fitness, budget=settings.budget)
