"""`import`: a checkpoint from models that are already trained. Nothing is refitted, and no pickle is loaded."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from asd_convert.backbones.base import sample_inputs
from asd_convert.backbones.source import SourceModel, is_file, weights_key
from asd_convert.errors import UsageError, WeightsError
from asd_convert.heads import Fitted
from asd_convert.recipes.recipe import Recipe
from asd_convert.recipes.recipe_file import load_recipe
from asd_convert.support.files import PathLike
from asd_convert.support.lazy import LazyModule
from asd_convert.support.outputs import check_output
from asd_convert.support.progress import log
from asd_convert.training.sources import load_sources
from asd_convert.workflows.checkpoint import Checkpoint, StoredBackbone
from asd_convert.workflows.fitting import check_roles
from asd_convert.workflows.importing_classifier import CLASSIFIER, class_names, import_classifier
from asd_runtime.about import TrainingRecord
from asd_runtime.arrays import Array
from asd_runtime.errors import brief
from asd_runtime.heads import Arrays
from asd_runtime.heads.features import joined

if TYPE_CHECKING:
    from asd_convert.heads.imported import estimator, hkelm
else:
    estimator = LazyModule("asd_convert.heads.imported.estimator")
    hkelm = LazyModule("asd_convert.heads.imported.hkelm")

_HEAD_PARTS = ("svm", "hkelm", "scaler", "fusion")
_FUSION = [
    f"{layer}.{part}"
    for layer in ("first", "second", "local_in", "local_out", "whole_in", "whole_out")
    for part in ("weight", "bias")
]


def import_models(
    recipe: PathLike,
    weights: Mapping[str, Any],
    output: PathLike | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    classes: Sequence[str] | None = None,
    offline: bool = False,
) -> Checkpoint:
    """Make a checkpoint of models that are already trained.

    Args:
        recipe: A built-in recipe's name, or a TOML file. "classifier" takes a whole classifier.
        weights: Files or live objects. For "classifier", "model" alone. Otherwise any of the backbones' roles, "svm" or
            "hkelm", and optionally "scaler" and "fusion".
        output: Where to write the checkpoint, if anywhere.
        settings: Changes to the recipe, which describe how the models' pictures were prepared.
        classes: The classes' names, in the classifier's order.
        offline: Fail instead of downloading a backbone that has no entry in `weights`.

    Example:
        >>> import_models("classifier", {"model": "model.keras"}, "model.ckpt", classes=["neutral", "smiling"])
    """
    for source in weights.values():  # before any framework loads
        weights_key(source)
    if output:
        check_output(output, "checkpoint", recipe, *filter(is_file, weights.values()))
    if "model" in weights or recipe == CLASSIFIER:
        check_roles(weights, ["model"])
        checkpoint = import_classifier(recipe, weights.get("model"), settings or {}, classes)
    else:
        checkpoint = _import_parts(load_recipe(recipe, settings), weights, classes, offline)
    if output:
        checkpoint.save(output)
    return checkpoint


def _import_parts(
    recipe: Recipe, weights: Mapping[str, Any], classes: Sequence[str] | None, offline: bool
) -> Checkpoint:
    _check_parts(recipe, weights)
    scaler = _estimator(weights.get("scaler"))
    if "svm" in weights:
        imported = estimator.estimator_head(_estimator(weights["svm"]), scaler, recipe.inputs)
    else:
        imported = hkelm.hkelm_head(_arrays(weights["hkelm"], "HKELM", hkelm.NEEDED), scaler, recipe.inputs)
    head = imported.head
    if "fusion" in weights:
        fusion = _arrays(weights["fusion"], "fusion", _FUSION)
        head = replace(head, arrays={f"fusion.{name}": fusion[name] for name in _FUSION} | head.arrays)
    sources = load_sources(recipe, weights, 0, offline)
    names = class_names(classes, imported.classes, _count_classes(recipe, sources, head))
    stored = {role: StoredBackbone.of(source) for role, source in sources.items()}
    return Checkpoint(recipe, names, stored, head, None, TrainingRecord(imported=True), imported.original)


def _check_parts(recipe: Recipe, weights: Mapping[str, Any]) -> None:
    check_roles(weights, [*recipe.backbones, *_HEAD_PARTS])
    if ("svm" in weights) == ("hkelm" in weights):
        raise UsageError(
            "import needs one classifier: pass --weights svm=FILE.skops or --weights hkelm=FILE.npz, "
            "or use import classifier --weights model=FILE for a network with its own last layer"
        )
    if recipe.head.streams != "pixels" or recipe.normalise == "zscore":
        raise UsageError(
            "imported models read backbone features with a fixed normalisation: "
            "set streams=pixels and normalise=backbone"
        )
    if (getattr(recipe.head, "fusion", "none") == "attention") != ("fusion" in weights):
        raise UsageError("fusion=attention and --weights fusion=FILE.npz go together: give both, or set fusion=none")


def _count_classes(recipe: Recipe, sources: Mapping[str, SourceModel], head: Fitted) -> int:
    """By scoring two pictures, which also shows that the head and the backbones belong together."""
    width, height = recipe.crop.pixels
    pixels = recipe.filters.stack(list(sample_inputs((height, width), 2)))
    features = {role: source.features(pixels) for role, source in sources.items()}
    try:
        return head.spec.score(head.arrays, features).scores.shape[1]
    except ValueError as error:
        widths = ", ".join(f"{role} {values.shape[1]}" for role, values in features.items())
        raise WeightsError(
            f"the head does not fit the backbones' features ({widths}; {brief(error)}): name the ones it was trained "
            "on, as NAME@LAYER if it read a Keras model's last layer"
        ) from error


def reference_labels(checkpoint: Checkpoint) -> Callable[[Arrays], Array]:
    """What the gate holds a bundle's labels to: the user's own objects if there are any, or else the float head."""
    head = checkpoint.head
    original = _original(checkpoint)

    def labels(features: Arrays) -> Array:
        if original is None:
            return head.spec.score(head.arrays, features).labels
        predicted = original.predict(joined(head.arrays, features).astype(np.float64))
        return np.searchsorted(original.classes_, predicted)

    return labels


def _original(checkpoint: Checkpoint) -> Any:
    if not checkpoint.original:
        return None
    load_original = estimator.load_original  # outside the try, so that a missing package is reported as that
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):  # saved by another scikit-learn
            return load_original(checkpoint.original)
    except Exception as error:
        log.warning("the imported objects do not load here (%s); the gate uses their arrays instead", brief(error))
        return None


def _estimator(source: Any) -> Any:
    return estimator.load_estimator(source) if is_file(source) else source


def _arrays(source: Any, what: str, needed: list[str]) -> dict[str, Array]:
    try:
        if is_file(source):
            with np.load(Path(source), allow_pickle=False) as file:
                source = dict(file)
        arrays = {name: np.asarray(value) for name, value in source.items()}
        if missing := [name for name in needed if name not in arrays or not np.isfinite(arrays[name]).all()]:
            raise WeightsError(
                f"the {what} arrays {', '.join(missing)} are missing or not finite: see docs/importing.md"
            )
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise WeightsError(
            f"cannot read the {what} arrays ({brief(error)}): save plain arrays with numpy.savez"
        ) from error
    return arrays
