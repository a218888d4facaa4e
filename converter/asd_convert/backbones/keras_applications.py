"""Keras Applications: their published weights, and the form in which a file of bare weights was saved."""

from __future__ import annotations

import collections
import contextlib
import inspect
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import h5py
import keras
import numpy as np

from asd_convert.backbones.base import Request
from asd_convert.backbones.normalisation import NORMALISATIONS, Normalisation
from asd_convert.backbones.weights import is_file, origin_of
from asd_convert.errors import RecipeError, WeightsError, suggestion
from asd_convert.support.assets import checked, find_asset, has_digest, unavailable
from asd_convert.support.progress import log

# Keras pins every download but MobileNet's and MobileNetV2's.
_MORE_HASHES = {
    "mobilenet_v2_weights_tf_dim_ordering_tf_kernels_1.0_224_no_top.h5": (
        "f8aff69536bd77a692c594f559c798c19bf7f3f36668fc9fa00b21c6aab4797c"
    )
}
# Layers that change the input and hold no weights, so that loading cannot notice their absence.
_SCALINGS = ("rescaling", "tf.math.truediv", "lambda")


@dataclass(frozen=True)
class Built:
    model: Any
    normalisation: Normalisation
    origin: str


@dataclass(frozen=True)
class _Published:
    name: str  # in Keras's cache
    url: str
    digest: str


def find_application(name: str) -> Callable[..., Any]:
    known = [key for key in dir(keras.applications) if key[0].isupper()]
    if name not in known:
        raise RecipeError(f"Keras has no application {name!r}: {suggestion(name, known)}")
    return getattr(keras.applications, name)


def build_application(request: Request) -> Built:
    """The pooled application, with pretrained or random weights, or those of a file."""
    application = find_application(request.architecture.model)
    # NASNet's layers depend on the input's shape, so that is always explicit.
    options = {"include_top": False, "pooling": "avg", "input_shape": (*request.shape((None, None)), 3)}
    normalisation = normalisation_of(application)
    keras.utils.set_random_seed(request.seed)
    if is_file(request.weights):
        return _as_saved(application, options, Path(request.weights))
    if request.weights is not None:
        return Built(application(weights=None, **options), normalisation, origin_of(request.weights))
    model, published = _imagenet_form(application, options)
    path = _fetched(published, request.offline)
    model.load_weights(path)
    if not published.digest and path == find_asset(path.name):
        log.warning("Keras publishes no hash for %s, so it counts as your own weights", path)
        return Built(model, normalisation, "user")
    return Built(model, normalisation, "pretrained")


def normalisation_of(application: Callable[..., Any]) -> Normalisation:
    """Read off the application's own preprocess_input, from what it does to black and to pure red, green and blue."""
    colours = np.vstack([np.zeros(3), 255 * np.eye(3)])[None, None]
    black, *primaries = np.asarray(sys.modules[application.__module__].preprocess_input(colours))[0, 0]
    slopes = (np.array(primaries) - black) / 255
    bgr = bool(slopes[0, 0] == 0)
    if bgr:
        slopes = slopes[:, ::-1]
        black = black[::-1]
    mean = -black / slopes.diagonal()
    std = 1 / slopes.diagonal()
    return Normalisation(mean.round(4).tolist(), std.round(4).tolist(), bgr)


def _imagenet_form(application: Callable[..., Any], options: dict[str, Any]) -> tuple[Any, _Published]:
    """The model as Keras builds it for ImageNet weights, still without them, and the file that it would fetch.

    Both are known only inside each application's code: EfficientNet, for one, gains a layer.
    """
    with (
        mock.patch("keras.src.utils.file_utils.get_file", autospec=True) as get_file,
        mock.patch.object(keras.Model, "load_weights"),
    ):
        model = application(weights="imagenet", **options)
    asked = inspect.signature(keras.utils.get_file).bind(*get_file.call_args.args, **get_file.call_args.kwargs)
    name = asked.arguments["fname"]
    digest = asked.arguments.get("file_hash") or _MORE_HASHES.get(name, "")
    return model, _Published(name, asked.arguments["origin"], digest)


def _fetched(published: _Published, offline: bool) -> Path:
    cache = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser() / "models"
    downloaded_as = published.url.rpartition("/")[2]
    if path := find_asset(downloaded_as) or find_asset(published.name, cache):
        return checked(path, published.digest)
    if offline:
        raise unavailable(downloaded_as, published.url, None)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # its progress bar would spoil --json
            path = keras.utils.get_file(
                published.name, published.url, file_hash=published.digest or None, cache_subdir="models"
            )
    except Exception as error:  # Keras raises a bare Exception for a failed download
        raise WeightsError(f"{unavailable(downloaded_as, published.url, error)}, or pass --weights") from error
    return Path(path)


def _as_saved(application: Callable[..., Any], options: dict[str, Any], path: Path) -> Built:
    """A file of weights names every layer, so it tells which options its model was built with."""
    saved = _saved_layers(path)
    normalisation = normalisation_of(application)
    if saved["global_max_pooling2d"] or saved["max_pool"]:
        options = options | {"pooling": "max"}
    scalings = sum(saved[kind] for kind in _SCALINGS)
    model, published = _imagenet_form(application, options)
    is_published = bool(published.digest) and has_digest(path, published.digest)
    if not is_published and scalings != _scalings(model):
        if not scalings and "include_preprocessing" in inspect.signature(application).parameters:
            options = options | {"include_preprocessing": False}
            normalisation = NORMALISATIONS["symmetric"]  # what Keras documents for that form
        model = application(weights=None, **options)
    if scalings > _scalings(model) or saved["functional"]:
        raise WeightsError(
            f"{path} holds only weights, of a model with layers around {application.__name__} that they do not "
            "describe: save the whole model, with model.save('FILE.keras')"
        )
    model.load_weights(path)
    return Built(model, normalisation, "pretrained" if is_published else "user")


def _scalings(model: Any) -> int:
    return sum(isinstance(layer, keras.layers.Rescaling) for layer in model.layers)


def _saved_layers(path: Path) -> collections.Counter[str]:
    """How many layers the file has of each name, less the numbers that make names unique."""
    with h5py.File(path) as file:
        names = list(file.get("layers", file))
    return collections.Counter(re.sub(r"_\d+$", "", name) for name in names)
