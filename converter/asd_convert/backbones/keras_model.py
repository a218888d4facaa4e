"""Backbones from Keras Applications, and `keras:custom` for any saved functional model."""

from __future__ import annotations

import functools
import os
import re
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf

from asd_convert.backbones.base import BackboneInfo, Batches, Normalisation, SourceModel
from asd_convert.backbones.keras_surgery import cut_model
from asd_convert.backbones.registry import Architecture
from asd_convert.backbones.weights import RANDOM, is_file, origin_of
from asd_convert.errors import RecipeError, WeightsError, suggestion
from asd_convert.graph.from_keras import read_keras
from asd_convert.graph.ir import Graph
from asd_convert.graph.write import canonical_onnx
from asd_convert.pictures.synthetic import sample_pixels
from asd_convert.support.assets import find_asset, unavailable
from asd_runtime.arrays import Array

CUSTOM = "custom"


class KerasModel(SourceModel):
    suffix = ".keras"

    def __init__(
        self, name: str, architecture: Architecture, weights: Any, size: int, seed: int, offline: bool
    ) -> None:
        known = [key for key in dir(keras.applications) if key[0].isupper()]
        if architecture.model not in (*known, CUSTOM):
            raise RecipeError(
                f"Keras has no application {architecture.model!r}: {suggestion(architecture.model, known)}"
            )
        application, origin = getattr(keras.applications, architecture.model, None), origin_of(weights)
        if is_file(weights) and _holds_whole_model(weights):
            weights = keras.saving.load_model(weights, compile=False)  # safe mode: no stored code runs
        if isinstance(weights, keras.Model):
            self.model = _feature_extractor(weights, size)
        elif application is None:
            raise WeightsError("keras:custom has no architecture of its own: pass a whole model, saved as .keras")
        else:
            keras.utils.set_random_seed(seed)
            self.model = _built(application, architecture, weights, size or 224, offline)
        if architecture.cut:
            self.model = cut_model(self.model, architecture.cut)
        self.info = BackboneInfo(name, self.model.input_shape[1], _normalisation(application), origin, "unstated")
        if origin == RANDOM:
            self._settle_batch_norms()

    def _settle_batch_norms(self) -> None:
        """With their initial statistics, a deep network's features would vanish."""
        norms = {
            layer: layer.momentum for layer in self.model.layers if isinstance(layer, keras.layers.BatchNormalization)
        }
        for layer in norms:
            layer.momentum = 0.0
        self.model(self.info.normalisation(sample_pixels(self.info.size)), training=True)
        for layer, momentum in norms.items():
            layer.momentum = momentum

    @functools.cached_property
    def _traced(self) -> Any:
        signature = [tf.TensorSpec((None, self.info.size, self.info.size, 3))]
        return tf.function(
            lambda values: self.model(values, training=False), input_signature=signature, autograph=False
        )

    def features(self, pixels: Array) -> Array:
        return np.asarray(self._traced(self.info.normalisation(pixels)))

    def arrays(self) -> list[Array]:
        return list(self.model.get_weights())

    def structure(self) -> str:
        return re.sub(r'"shared_object_id": \d+', "", self.model.to_json())

    def serialize(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.model.save(f"{folder}/model.keras")
            return Path(folder, "model.keras").read_bytes()

    def read_into(self, graph: Graph, source: str) -> str:
        return read_keras(graph, source, self.model)

    def stock_export(self, file_format: str, input_dtype: str) -> bytes:
        normalisation = self.info.normalisation
        signature = [tf.TensorSpec((1, self.info.size, self.info.size, 3), input_dtype, "image")]

        def whole(image: Any) -> Any:
            values = (tf.cast(image, tf.float32) - normalisation.mean) * [1 / value for value in normalisation.std]
            return self.model(values[..., ::-1] if normalisation.bgr else values, training=False)

        function = tf.function(whole, input_signature=signature, autograph=False)
        if file_format == "onnx":
            import tf2onnx

            handlers: dict[str, Any] = {"Erfc": (_erfc_as_erf, [])}
            return canonical_onnx(
                tf2onnx.convert.from_function(function, signature, 17, custom_op_handlers=handlers)[0]
            )
        archive = keras.export.ExportArchive()
        archive.track(self.model)
        archive.add_endpoint("serving_default", whole, signature)
        with tempfile.TemporaryDirectory() as folder:
            archive.write_out(folder, verbose=False)
            return bytes(tf.lite.TFLiteConverter.from_saved_model(folder).convert())

    def fine_tune(self, blocks: int, batches: Batches, class_weights: Array, rate: float, seed: int) -> None:
        layers = self.model.layers
        joins = [0] + [
            i for i, layer in enumerate(layers) if isinstance(layer, (keras.layers.Add, keras.layers.Concatenate))
        ]
        first = joins[max(len(joins) - 1 - blocks, 0)]  # a block ends where its branches join
        for index, layer in enumerate(layers):
            layer.trainable = index > first and not isinstance(layer, keras.layers.BatchNormalization)
        keras.utils.set_random_seed(seed)
        tf.config.experimental.enable_op_determinism()
        trainee = keras.Model(self.model.inputs[0], keras.layers.Dense(len(class_weights))(self.model.outputs[0]))
        trainee.compile(
            keras.optimizers.Adam(rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True), jit_compile=False
        )
        for pixels, labels in batches:
            trainee.train_on_batch(self.info.normalisation(pixels), labels, class_weights[labels])


def _erfc_as_erf(graph: Any, node: Any, *_: Any) -> None:
    """TensorFlow's GELU uses erfc, which ONNX lacks."""
    one = graph.make_const(f"{node.name}_one", np.ones((), np.float32))
    erf = graph.make_node("Erf", node.input[:1])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _holds_whole_model(path: Any) -> bool:
    if zipfile.is_zipfile(path):
        return True
    with h5py.File(path) as file:
        return "model_config" in file.attrs


def _built(application: Any, architecture: Architecture, weights: Any, size: int, offline: bool) -> Any:
    # NASNet's layers depend on the input's shape, so that is always explicit.
    build = functools.partial(application, include_top=False, pooling="avg", input_shape=(size, size, 3))
    if weights is None:
        weights = find_asset(architecture.file, Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser() / "models")
    if weights is not None:
        model = build(weights=None)
        if is_file(weights):
            model.load_weights(weights)
        return model
    source = f"Keras Applications ({architecture.model})"
    if offline:
        raise unavailable(architecture.file, source, None)
    try:
        return build(weights="imagenet")
    except Exception as error:  # Keras raises a bare Exception for a failed download
        raise WeightsError(f"{unavailable(architecture.file, source, error)}, or pass --weights") from error


def _feature_extractor(model: Any, size: int) -> Any:
    """The model as it is if it returns features, pooled if it returns a map, and without a final classifier."""
    model = keras.Model(model.inputs[0], model.outputs[0])
    last = model.layers[-1]
    if isinstance(last, keras.layers.Dense) and last.activation.__name__ in ("softmax", "sigmoid"):
        model = keras.Model(model.inputs[0], last.input)
    height, width, channels = model.input_shape[1:]
    size = size or height or 224
    if {height, width} - {None, size} or channels != 3:
        raise WeightsError(
            f"the model takes {height} x {width} x {channels}, not {size} x {size} x 3: pass --set size={height}"
        )
    twin = keras.models.clone_model(model, keras.Input((size, size, 3)))
    twin.set_weights(model.get_weights())
    if len(twin.output_shape) == 4:
        return keras.Model(twin.inputs[0], keras.layers.GlobalAveragePooling2D()(twin.outputs[0]))
    return twin


def _normalisation(application: Any) -> Normalisation:
    """Read off the application's own preprocess_input, from what it does to black and to pure red, green and blue."""
    if application is None:
        return Normalisation([0.0] * 3, [1.0] * 3)
    colours = np.vstack([np.zeros(3), 255 * np.eye(3)])[None, None]
    black, *primaries = np.asarray(sys.modules[application.__module__].preprocess_input(colours))[0, 0]
    slopes = (np.array(primaries) - black) / 255
    bgr = bool(slopes[0, 0] == 0)
    if bgr:
        slopes, black = slopes[:, ::-1], black[::-1]
    return Normalisation((-black / slopes.diagonal()).round(4).tolist(), (1 / slopes.diagonal()).round(4).tolist(), bgr)
