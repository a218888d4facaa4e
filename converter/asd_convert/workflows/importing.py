"""`import`: a checkpoint from models that are already trained. Nothing is refitted, and no pickle is loaded."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from asd_convert.backbones.base import sample_inputs
from asd_convert.backbones.source import SourceModel, is_file, weights_key
from asd_convert.errors import UsageError, WeightsError
from asd_convert.heads import Fitted, ensemble
from asd_convert.recipes.recipe import Recipe
from asd_convert.recipes.recipe_file import load_recipe
from asd_convert.support.files import PathLike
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
from asd_runtime.heads.svm import joined

_HEAD_PARTS = ("svm", "hkelm", "scaler", "fusion")
_FUSION = [
    f"{layer}.{part}"
    for layer in ("first", "second", "local_in", "local_out", "whole_in", "whole_out")
    for part in ("weight", "bias")
]
_KERNEL = ["alpha", "sigma", "offset", "degree"]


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
    scaler = _object(weights.get("scaler"))
    original = None
    if "svm" in weights:
        head, names, original = _from_svm(_object(weights["svm"]), scaler, recipe.inputs)
    else:
        head, names = _from_hkelm(weights["hkelm"], scaler, recipe.inputs)
    if "fusion" in weights:
        fusion = _arrays(weights["fusion"], "fusion", _FUSION)
        head = replace(head, arrays={f"fusion.{name}": fusion[name] for name in _FUSION} | head.arrays)
    sources = load_sources(recipe, weights, 0, offline)
    names = class_names(classes, names, _count_classes(recipe, sources, head))
    stored = {role: StoredBackbone.of(source) for role, source in sources.items()}
    return Checkpoint(recipe, names, stored, head, None, TrainingRecord(imported=True), original)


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
    if checkpoint.original:
        import skops.io

        try:
            with warnings.catch_warnings(action="error", category=UserWarning):  # saved by another scikit-learn
                model = skops.io.loads(checkpoint.original)
            return lambda features: np.searchsorted(
                model.classes_, model.predict(joined(head.arrays, features).astype(np.float64))
            )
        except Exception as error:
            log.warning("the imported objects do not load here (%s); the gate uses their arrays instead", brief(error))
    return lambda features: head.spec.score(head.arrays, features).labels


def _object(source: Any) -> Any:
    if not is_file(source):
        return source
    import skops.io

    try:
        untrusted = skops.io.get_untrusted_types(file=source)
    except Exception as error:
        raise WeightsError(
            f"{source} is not a skops file ({brief(error)}): save it with skops.io.dump; pickles are never loaded"
        ) from error
    if untrusted:
        raise WeightsError(
            f"{source} holds {', '.join(untrusted)}, which is not supported: save only the scaler and the classifier "
            "(of a search, its best_estimator_)"
        )
    return skops.io.load(source)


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


def _scaling(name: str, scaler: Any, width: int) -> dict[str, Array]:
    """Any of these scalers is `(x - mean) / scale`, so its own answers for 0 and 1 give both."""
    from sklearn import preprocessing

    if scaler is None:
        return {f"{name}.mean": np.zeros(width), f"{name}.scale": np.ones(width)}
    kinds = (
        preprocessing.StandardScaler,
        preprocessing.MinMaxScaler,
        preprocessing.MaxAbsScaler,
        preprocessing.RobustScaler,
    )
    if type(scaler) not in kinds or getattr(scaler, "clip", False):
        raise WeightsError(
            f"{scaler!r} is not supported: use a StandardScaler, "
            "MinMaxScaler, MaxAbsScaler or RobustScaler without clip"
        )
    if getattr(scaler, "n_features_in_", None) != width:
        raise WeightsError(
            f"the {type(scaler).__name__} is not fitted on the classifier's "
            f"{width} features: pass the one it was trained with"
        )
    mean, ones = scaler.inverse_transform(np.arange(2.0)[:, None].repeat(width, 1))
    return {f"{name}.mean": mean, f"{name}.scale": ones - mean}


def _from_svm(model: Any, scaler: Any, inputs: list[str]) -> tuple[Fitted, list[str], bytes]:
    import skops.io
    from sklearn.pipeline import Pipeline, make_pipeline

    from asd_convert.learn.svm_arrays import svm_head

    steps = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    *scalers, model = [step for step in (scaler, *steps) if step not in (None, "passthrough")]
    if len(scalers) > 1:
        raise WeightsError(
            f"the steps {', '.join(type(step).__name__ for step in scalers)} are not supported together: use one scaler"
        )
    head = svm_head(model, inputs)
    arrays = head.arrays | _scaling("svm", scalers[0] if scalers else None, model.n_features_in_)
    original = skops.io.dumps(make_pipeline(*scalers, model))
    return Fitted(head.spec, arrays, head.notes), [str(name) for name in model.classes_], original


def _from_hkelm(source: Any, scaler: Any, inputs: list[str]) -> tuple[Fitted, list[str]]:
    from asd_convert.learn.hkelm import hkelm_arrays

    given = _arrays(source, "HKELM", ["centres", "weights", *_KERNEL])
    centres, weights = given["centres"].astype(np.float64), given["weights"].astype(np.float64)
    if centres.ndim != 2 or weights.ndim != 2 or any(given[name].size != 1 for name in _KERNEL):
        raise WeightsError(
            "the HKELM needs centres [n, features], weights [n, classes] and one number for each kernel setting"
        )
    if given["degree"] % 1 or given["degree"] < 1 or given["sigma"] <= 0:
        raise WeightsError(
            "an HKELM is not supported unless its degree is a whole number from 1 and its sigma is above 0"
        )
    arrays = hkelm_arrays(
        centres, weights, [given[name].item() for name in _KERNEL], unit=bool(given.get("unit_length", False))
    )
    arrays |= _scaling("features", scaler, centres.shape[1]) | {"vote.weights": np.ones(1)}
    return Fitted(ensemble.spec(inputs, "hkelm", "vote"), arrays), [str(name) for name in given.get("classes", [])]
