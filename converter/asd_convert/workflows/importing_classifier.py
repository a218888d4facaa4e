"""`import classifier`: a whole trained classifier, as a backbone and the softmax head that its last layer makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from asd_convert.backbones.base import LastLayer
from asd_convert.backbones.registry import CUSTOM, find_architecture
from asd_convert.backbones.source import Preprocessing, SourceModel, load_source
from asd_convert.backbones.weights import framework_of, origin_of
from asd_convert.errors import RecipeError, UsageError
from asd_convert.heads.softmax import softmax_head
from asd_convert.recipes.recipe import Recipe
from asd_convert.recipes.recipe_file import load_recipe
from asd_convert.support.files import PathLike
from asd_convert.support.lazy import LazyModule
from asd_convert.support.progress import log
from asd_convert.workflows.checkpoint import Checkpoint, StoredBackbone
from asd_runtime.about import TrainingRecord

if TYPE_CHECKING:
    from asd_convert.backbones import timm_settings
else:
    timm_settings = LazyModule("asd_convert.backbones.timm_settings")

CLASSIFIER = "classifier"
_UNNAMED = f"keras:{CUSTOM}"  # the recipe's backbone, until the file or the user names another


def import_classifier(
    recipe: PathLike, model: Any, settings: Mapping[str, Any], classes: Sequence[str] | None
) -> Checkpoint:
    """`model` is a file or a live model. What it says of its own input applies unless the user says otherwise."""
    if origin_of(model) != "user":
        raise UsageError("import classifier needs a trained model: pass --weights model=FILE")
    parsed = load_recipe(recipe, settings)
    if parsed.head_kind != "softmax" or len(parsed.backbones) != 1 or parsed.normalise == "zscore":
        raise UsageError(
            "--weights model=FILE takes one backbone, a fixed normalisation and the softmax head: "
            f"use the recipe {CLASSIFIER}"
        )
    (role,) = parsed.backbones
    settings = _settings_of(model, parsed, role, with_input=recipe == CLASSIFIER) | dict(settings)
    parsed = load_recipe(recipe, settings)
    name = parsed.backbones[role]
    if name == _UNNAMED and framework_of(model) == "torch":
        raise UsageError(
            f"torch weights do not name their architecture: pass --set {role}=timm:NAME, or torchvision:NAME"
        )
    if find_architecture(name).cut:
        raise UsageError(f"a classifier is imported whole, so {name} cannot be cut: leave out @ and what follows it")
    has_size = (
        recipe != CLASSIFIER or "size" in settings or "crop.size" in settings or "size" in settings.get("crop", {})
    )
    source = load_source(
        name,
        model,
        size=parsed.crop.size if has_size else 0,
        width=parsed.crop.width,
        preprocessing=Preprocessing(parsed.normalise, parsed.colours, parsed.mean, parsed.std),
        classifier=True,
    )
    try:
        parsed = replace(parsed, crop=replace(parsed.crop, size=source.info.size, width=source.info.width))
    except ValueError as error:
        raise RecipeError(f"the recipe cannot work with the model's input: {error}") from error
    _describe_input(parsed, source)
    layer = _with_a_row_for_each_class(source.last_layer)
    head = softmax_head([role], layer.weight, layer.bias)
    stored = {role: StoredBackbone.of(source)}
    return Checkpoint(
        parsed, class_names(classes, [], len(layer.bias)), stored, head, None, TrainingRecord(imported=True)
    )


def class_names(given: Sequence[str] | None, own: list[str], count: int) -> list[str]:
    """The names of an imported model's `count` classes: those `given`, or else its `own`, or else numbers."""
    names = list(given or own or map(str, range(count)))
    if len(names) != count or len(set(names)) != count:
        raise UsageError(f"the classifier has {count} classes: name each once, in its order, with --classes")
    if not given and all(name.replace(".", "", 1).lstrip("-").isdigit() for name in names):
        log.warning("the classes are only numbered (%s): to name them, import with --classes", ", ".join(names[:10]))
    return names


def _settings_of(model: Any, recipe: Recipe, role: str, *, with_input: bool) -> dict[str, Any]:
    """The settings that the model itself gives. A recipe file of the user's describes the input itself."""
    framework = framework_of(model)
    name = None
    found: dict[str, Any] = {}
    if framework != "torch":
        name = f"{framework}:{CUSTOM}"
    elif recorded := timm_settings.recorded_by_timm(model):
        name = f"timm:{recorded.model}"
        if with_input:
            found = recorded.crop | (recorded.normalisation if recipe.normalise == "backbone" else {})
    if name and recipe.backbones[role] == _UNNAMED:
        found[f"backbones.{role}"] = name
    return found


def _with_a_row_for_each_class(layer: LastLayer) -> LastLayer:
    """One output is the second class's: its sigmoid is the softmax of 0 and that logit."""
    if len(layer.bias) > 1:
        return layer
    return LastLayer(np.pad(layer.weight, ((1, 0), (0, 0))), np.pad(layer.bias, (1, 0)))


def _describe_input(recipe: Recipe, source: SourceModel) -> None:
    normalisation = source.info.normalisation
    log.info(
        "the model gets %s, %d x %d, in %s, as (pixel - %s) / %s; export --outputs checks that against your own script",
        "the whole photo" if recipe.face.stage == "none" else "the face",
        *recipe.crop.pixels,
        normalisation.colours,
        np.round(normalisation.mean, 2).tolist(),
        np.round(normalisation.std, 2).tolist(),
    )
