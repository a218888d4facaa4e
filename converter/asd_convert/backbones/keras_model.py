"""Backbones from Keras Applications, and `keras:custom` for any saved model that is made of layers."""

from __future__ import annotations

import functools
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from asd_convert.backbones import keras_surgery
from asd_convert.backbones.base import Request, SourceModel, sample_inputs
from asd_convert.backbones.keras_applications import build_application, find_application, normalisation_of
from asd_convert.backbones.keras_files import load_whole_model
from asd_convert.backbones.normalisation import NORMALISATIONS
from asd_convert.backbones.registry import CUSTOM
from asd_convert.backbones.weights import RANDOM, is_file
from asd_convert.errors import WeightsError
from asd_convert.graph.ir import Graph
from asd_convert.graph.readers.keras_model import read_keras
from asd_convert.graph.writers.canonical import canonical_onnx
from asd_runtime.arrays import Array


class KerasModel(SourceModel):
    """`model` is a functional Keras model from normalised NHWC pictures to [pictures, features]."""

    suffix = ".keras"

    def __init__(self, request: Request) -> None:
        if request.stored:
            self.model = load_whole_model(request.weights)
            return
        whole = load_whole_model(Path(request.weights)) if is_file(request.weights) else request.weights
        if isinstance(whole, keras.Model):
            self._take_whole_model(whole, request)
        elif request.architecture.model == CUSTOM or request.classifier:
            raise WeightsError(
                f"{request.name} needs a whole model, not weights alone: save it with model.save('FILE.keras')"
            )
        else:
            self._build_application(request)
        if self.info.origin == RANDOM:
            self._settle_batch_norms()

    def _take_whole_model(self, whole: Any, request: Request) -> None:
        height, width, channels = _input_shape(whole)
        shape = request.fixed_shape((height, width))
        if request.classifier and len(whole.outputs) > 1:
            raise WeightsError("the model has several outputs: save keras.Model(model.input, THE_CLASS_SCORES)")
        flat = keras_surgery.flattened(whole, (*shape, channels))
        normalisation = NORMALISATIONS["raw"]
        if request.architecture.model != CUSTOM:
            application = find_application(request.architecture.model)
            if not keras_surgery.scales_its_input(flat):
                normalisation = normalisation_of(application)
        self.info = request.info(shape, normalisation.for_channels(channels))
        if request.classifier:
            self.model, self.last_layer = keras_surgery.split_classifier(flat)
        elif request.architecture.cut:
            self.model = keras_surgery.cut_model(flat, request.architecture.cut)
        else:
            self.model = keras_surgery.without_classifier(flat)

    def _build_application(self, request: Request) -> None:
        built = build_application(request)
        self.model = built.model
        self.info = replace(request.info(self.model.input_shape[1:3], built.normalisation), origin=built.origin)
        if request.architecture.cut:
            flat = keras_surgery.flattened(self.model, self.model.input_shape[1:])
            self.model = keras_surgery.cut_model(flat, request.architecture.cut)

    def _settle_batch_norms(self) -> None:
        """With their initial statistics, a deep network's features would vanish."""
        norms = [layer for layer in self.model.layers if isinstance(layer, keras.layers.BatchNormalization)]
        momenta = [layer.momentum for layer in norms]
        for layer in norms:
            layer.momentum = 0.0
        self.model(self.info.normalisation(sample_inputs(self.info.shape)), training=True)
        for layer, momentum in zip(norms, momenta, strict=True):
            layer.momentum = momentum

    @functools.cached_property
    def _traced(self) -> Any:
        signature = [tf.TensorSpec(self.model.input_shape)]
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
        signature = [tf.TensorSpec((1, *self.info.shape, 3), input_dtype, "image")]

        def whole(image: Any) -> Any:
            pixels = tf.cast(image, tf.float32)
            if normalisation.grey:
                mixed = tf.nn.conv2d(pixels, normalisation.matrix()[None, None], 1, "VALID")
                return self.model(mixed + normalisation.offset(), training=False)
            values = (pixels - normalisation.mean) * [1 / value for value in normalisation.std]
            return self.model(values[..., ::-1] if normalisation.bgr else values, training=False)

        function = tf.function(whole, input_signature=signature, autograph=False)
        if file_format == "onnx":
            import tf2onnx

            handlers: dict[str, Any] = {"Erfc": (_erfc_as_erf, [])}
            exported, _ = tf2onnx.convert.from_function(function, signature, opset=17, custom_op_handlers=handlers)
            return canonical_onnx(exported)
        archive = keras.export.ExportArchive()
        archive.track(self.model)
        archive.add_endpoint("serving_default", whole, signature)
        with tempfile.TemporaryDirectory() as folder:
            archive.write_out(folder, verbose=False)
            return bytes(tf.lite.TFLiteConverter.from_saved_model(folder).convert())


def _erfc_as_erf(graph: Any, node: Any, *_: Any) -> None:
    """TensorFlow's GELU uses erfc, which ONNX lacks."""
    one = graph.make_const(f"{node.name}_one", np.ones((), np.float32))
    erf = graph.make_node("Erf", node.input[:1])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _input_shape(model: Any) -> tuple[int | None, int | None, int]:
    """The height, width and channels that a user's model takes, if it can serve at all."""
    if not keras_surgery.is_graph(model) or not model.built:
        raise WeightsError(
            "the model is a subclass, or has no input yet: save it with model.export(FOLDER) and give that folder"
        )
    shapes = [tuple(tensor.shape[1:]) for tensor in model.inputs]
    if len(shapes) != 1 or len(shapes[0]) != 3 or shapes[0][-1] not in (1, 3):
        raise WeightsError(
            f"the model takes {' and '.join(map(str, shapes))}: give one that takes one picture, "
            "as (height, width, 3) or (height, width, 1)"
        )
    return shapes[0]
