"""Whole recipes and their stages, from JPEG bytes to the result."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

import asd_runtime
from asd_runtime.bundle import read_bundle
from asd_runtime.photo import Photo
from asd_runtime.pipeline import Pipeline, Stopwatch
from benchmarks import recipes, stock_stages
from benchmarks.conftest import Race
from benchmarks.photos import SIZES, jpegs
from benchmarks.recipes import Built


def in_turn(call: Callable[[Any], object], inputs: list[Any]) -> Callable[[], object]:
    cycle = itertools.cycle(inputs)
    return lambda: call(next(cycle))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", recipes.RECIPES)
@pytest.mark.usefixtures("one_core")
def test_recipe(race: Race, name: str, size: str) -> None:
    built, photos, large = Built(name), jpegs(size), size == "12 MP"
    models = {form: asd_runtime.load(built.path(form), 1) for form in ("tflite", "onnx")}
    runs: dict[str, Callable[[bytes], Any]] = {
        f"ours {form}": lambda jpeg, model=model: model.predict(jpeg).label  # type: ignore[misc]
        for form, model in models.items()
    }
    runs["best stock"] = recipes.best_stock(built, reduction=4 if large else 1, our_faces=False)
    runs["best stock, with our face stage"] = recipes.best_stock(built, reduction=4 if large else 1, our_faces=True)
    if not large:  # the mtcnn package takes many seconds for 12 megapixels
        runs["paper style"] = recipes.paper_style(built)
    answers = {label: np.array([run(jpeg) for jpeg in photos]) for label, run in runs.items()}
    same = {label: float((own == answers["ours tflite"]).mean()) for label, own in answers.items()}
    manifest = models["tflite"].manifest
    assert manifest.random_weights or min(same.values()) > 0.5, "a peer answers no better than chance"
    timings = [models["tflite"].predict(jpeg).timings_ms for jpeg in photos]
    stages = {stage: float(np.median([own[stage] for own in timings])) for stage in timings[0]}
    routes = {model: recipes.best_stock_route(model) for model in manifest.backbones.values()}
    race(
        {label: in_turn(run, photos) for label, run in runs.items()},
        len(photos),
        same=same,
        stages=stages,
        routes=routes,
    )


@pytest.mark.parametrize("name", ["edlm", "dual-stream"])
@pytest.mark.usefixtures("one_core")
def test_face_stage(race: Race, name: str) -> None:
    stages = {form: Pipeline.open(read_bundle(Built(name).path(form))).faces for form in ("tflite", "onnx")}
    frames = [stock_stages.decode(jpeg) for jpeg in jpegs("640 x 480")]
    photos, kind = [Photo(frame) for frame in frames], stages["tflite"].settings.stage
    calls = {f"ours {form}": in_turn(stage.find, photos) for form, stage in stages.items()}
    pairs = [(photo, stages["tflite"].find(photo)[0]) for photo in photos]
    calls["ours tflite, following"] = in_turn(lambda pair: stages["tflite"].follow(*pair), pairs)
    scene = Photo(Image.fromarray(load_sample_image("china.jpg")).resize((640, 480)))
    assert not stages["tflite"].find(scene)
    calls["ours tflite, a landscape without a face"] = functools.partial(stages["tflite"].find, scene)
    calls["package"] = in_turn(recipes.package_finder(kind, False), frames)
    if kind == "mtcnn":
        calls["package, tuned"] = in_turn(recipes.package_finder(kind, True), frames)
    race(calls, len(frames), stage=kind)


@pytest.mark.parametrize(("size", "photos"), [("640 x 480", 0), ("640 x 480", 2536), ("12 MP", 2536)])
@pytest.mark.parametrize("name", recipes.PRETRAINED)
@pytest.mark.usefixtures("one_core")
def test_decoding_filters_and_head(race: Race, name: str, size: str, photos: int) -> None:
    built, jpeg = Built(name, photos), jpegs(size)[0]
    bundle = read_bundle(built.path())
    pipeline, classify = Pipeline.open(bundle), stock_stages.head(bundle, built.bag())
    face = pipeline.faces.find(Photo(jpeg))[0]
    features = pipeline.features(Photo(jpeg), face, Stopwatch())
    features = {key: features[key] for key in bundle.manifest.head.inputs}
    assert classify(features) == bundle.manifest.head.score(bundle.head, features).labels[0]
    calls: dict[str, Callable[[], object]] = {
        "ours pixels": lambda: pipeline.pixels(Photo(jpeg), face, Stopwatch()),
        "stock pixels": lambda: stock_stages.crop_and_filter(bundle.manifest, stock_stages.decode(jpeg), face.box),
        "ours head": functools.partial(bundle.manifest.head.score, bundle.head, features),
        "stock head": functools.partial(classify, features),
    }
    race(calls, 10 if size == "12 MP" else 60, rows=bundle.manifest.about["training"]["rows"])
