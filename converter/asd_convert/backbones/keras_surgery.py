"""Take a Keras model apart: make it one flat float32 graph, part it from its classifier, or cut it at a layer."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from asd_convert.backbones.base import LastLayer
from asd_convert.backbones.registry import Cut
from asd_convert.errors import WeightsError
from asd_convert.support.progress import log
from asd_runtime.errors import brief

_SQUASHES = ("softmax", "sigmoid", "log_softmax")
_SQUASHING_KINDS = {"Softmax": "softmax", "Sigmoid": "sigmoid", "LogSoftmax": "log_softmax"}
_RESHAPING_KINDS = ("Flatten", "Reshape", "Squeeze", "Identity", "Cast")
# With no softmax to mark it, a last dense layer is told from an embedding by its width.
_NARROWEST_EMBEDDING = 32
_IMAGENET_CLASSES = 1000


def flattened(model: Any, shape: tuple[int, int, int]) -> Any:
    """A copy for inputs of `shape`, in float32, with nested models inlined and no layer that only acts in training."""
    pixels = keras.Input(shape, name="pixels")
    output = _Copier().apply(model, pixels)
    return keras.Model(pixels, keras.tree.flatten(output)[0])


def is_graph(layer: Any) -> bool:
    """Whether this is a model made of layers, rather than a plain layer or a subclass with code of its own."""
    return isinstance(layer, (keras.Sequential, keras.Function))


def scales_its_input(model: Any) -> bool:
    """Whether a flat model starts by normalising its pixels."""
    first = model.operations[1]
    scalings = (keras.layers.Rescaling, keras.layers.Normalization)
    return isinstance(first, scalings) or not isinstance(first, keras.Layer)


def without_classifier(model: Any) -> Any:
    """A flat model's features: what its classifier reads if it has one, and pooled if they are a map."""
    features = model.outputs[0]
    ending = _ending(model)
    layer = ending.last_weighted()
    if layer is not None and ending.is_classifier():
        log.info("  dropping the classifier %s", layer.name)
        features = layer.input
    return keras.Model(model.inputs[0], _as_vector(features))


def split_classifier(model: Any) -> tuple[Any, LastLayer]:
    """A flat classifier's features, and the layer that makes logits of them."""
    output = model.outputs[0]
    if not _is_vector(output):
        raise WeightsError(f"the model returns {output.shape[1:]}, not a score for each class: give a whole classifier")
    ending = _ending(model)
    classes = output.shape[-1]
    if len(ending.squashes) > 1:
        raise WeightsError(f"the model applies {' and then '.join(ending.squashes)}: save it without the last of them")
    if ending.squashes == ["sigmoid"] and classes > 1:
        log.warning("the model ends in %d separate sigmoids: its labels stay, but its scores become a softmax", classes)
    layer = ending.dense()
    if layer is None:
        maker = _maker(ending.logits)
        if _activation(maker) in _SQUASHES:  # a convolution that squashes its own output
            maker.activation = keras.activations.linear
        return keras.Model(model.inputs[0], _as_vector(ending.logits)), LastLayer.identity(classes)
    weight = np.asarray(layer.kernel).reshape(-1, classes).T
    bias = np.asarray(layer.bias) if layer.use_bias else np.zeros(classes, np.float32)
    return keras.Model(model.inputs[0], _as_vector(layer.input)), LastLayer(weight, bias)


def cut_model(model: Any, cut: Cut) -> Any:
    """A flat model's layers up to the named one, then the grid."""
    outputs = {layer.name: layer.output for layer in model.layers[1:]}
    stages = [name for name, output in outputs.items() if len(output.shape) in ((4,) if cut.grid else (2, 4))]
    if cut.stage not in stages:
        raise cut.unknown(stages)
    features = outputs[cut.stage]
    if cut.grid:
        window, stride = cut.pooling(*features.shape[1:3])
        features = keras.layers.AveragePooling2D(window, stride, name="cut_grid")(features)
    if len(features.shape) == 4:
        features = keras.layers.Flatten(name="cut_features")(features)
    return keras.Model(model.inputs[0], features)


class _Copier:
    """Calls a fresh copy of each of a model's operations on new symbolic tensors."""

    def __init__(self) -> None:
        self._names = {"pixels"}

    def apply(self, operation: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(operation, keras.Sequential):
            return functools.reduce(lambda tensor, layer: self.apply(layer, tensor), operation.layers, arguments[0])
        if is_graph(operation):
            return operation._run_through_graph(arguments[0], lambda inner: functools.partial(self.apply, inner))
        if _only_acts_in_training(operation):
            return arguments[0]
        options = {name: value for name, value in options.items() if name not in ("training", "mask")}
        is_code = isinstance(operation, keras.layers.Lambda)
        if is_code or not isinstance(operation, keras.Layer):
            rescaling = self._as_rescaling(operation, arguments, options)
            if rescaling is not None:
                return rescaling(arguments[0])
        if is_code:
            output = _traced(operation, arguments[0])
            self._name_new(output, keras.tree.flatten(arguments[0]))
            return output
        return self._call_copy(operation, arguments, options)

    def _unique(self, name: str) -> str:
        while name in self._names:  # two nested models may each have a layer of this name
            name += "_again"
        self._names.add(name)
        return name

    def _name_new(self, output: Any, inputs: list[Any]) -> None:
        """Keras would call a traced operation "add", like the layer that the model may already have."""
        if not any(output is tensor for tensor in inputs):
            operation = _maker(output)
            operation.name = self._unique(f"traced_{operation.name}")
            for tensor in keras.tree.flatten(operation.input):
                self._name_new(tensor, inputs)

    def _call_copy(self, operation: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        config = operation.get_config() | {"name": self._unique(operation.name)}
        if not isinstance(operation, keras.Layer):
            return type(operation).from_config(config)(*arguments, **options)
        config |= {"dtype": "float32", "trainable": True}
        layer = type(operation).from_config(config)
        output = layer(*arguments, **options)
        layer.set_weights(operation.get_weights())
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
        return output

    def _as_rescaling(self, operation: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """The Rescaling layer that does the same, if the operation only scales and shifts each channel of a map."""
        tensors = [leaf for leaf in keras.tree.flatten((arguments, options)) if isinstance(leaf, keras.KerasTensor)]
        if len(tensors) != 1 or tensors[0] is not arguments[0] or len(tensors[0].shape) != 4:
            return None
        shape = (1, *tensors[0].shape[1:])

        def run(values: Any) -> Any:
            result = operation(keras.ops.convert_to_tensor(values, "float32"), *arguments[1:], **options)
            return np.asarray(result, np.float64)

        black = run(np.zeros(shape))
        if black.shape != shape:
            return None
        offset = black[0, 0, 0]
        scale = (run(np.full(shape, 256.0))[0, 0, 0] - offset) / 256
        trial = np.random.default_rng(0).uniform(-300, 300, shape)
        expected = trial * scale + offset
        if not np.allclose(run(trial), expected, rtol=0, atol=1e-5 * np.abs(expected).max()):
            return None
        return keras.layers.Rescaling(scale.tolist(), offset.tolist(), name=self._unique(operation.name))


def _only_acts_in_training(layer: Any) -> bool:
    kind = type(layer).__name__
    if not type(layer).__module__.startswith("keras.") or kind == "RandomCrop":  # which crops the centre otherwise
        return False
    return kind.startswith("Random") or kind.endswith(("Dropout", "Dropout2D", "GaussianNoise"))


def _traced(layer: Any, inputs: Any) -> Any:
    """A Lambda's function as Keras operations, so that the stored model holds no code."""
    try:
        return layer.function(inputs, **layer.arguments)
    except Exception as error:  # the user's own code
        raise WeightsError(
            f"the Lambda layer {layer.name} cannot be stored without its code ({brief(error)[:80]}): "
            "write it with keras.ops, or save the model with model.export(FOLDER) and give that folder"
        ) from error


@dataclass(frozen=True)
class _Ending:
    """How a flat model ends, behind any softmax, sigmoid or reshaping."""

    logits: Any  # a tensor; the dense layer that makes it may still apply the first squash itself
    squashes: list[str]

    def dense(self) -> Any:
        """The dense layer, or 1 x 1 convolution of a vector, that makes the logits."""
        layer = _maker(self.logits)
        is_pointwise = isinstance(layer, keras.layers.Conv2D) and layer.kernel_size == (1, 1) and layer.groups == 1
        is_dense = (is_pointwise or isinstance(layer, keras.layers.Dense)) and _is_vector(layer.input)
        return layer if is_dense and _activation(layer) in ("linear", *_SQUASHES) else None

    def last_weighted(self) -> Any:
        """The last dense layer or convolution, even with a batch norm or a pooling after it."""
        layer = _maker(self.logits)
        while not isinstance(layer, (keras.layers.Dense, keras.layers.Conv2D)):
            if isinstance(layer, keras.layers.InputLayer) or not isinstance(layer.input, keras.KerasTensor):
                return None
            layer = _maker(layer.input)
        return layer

    def is_classifier(self) -> bool:
        if not _is_vector(self.logits):
            return False
        width = self.logits.shape[-1]
        is_narrow = width < _NARROWEST_EMBEDDING or width == _IMAGENET_CLASSES
        return bool(self.squashes) or (self.dense() is not None and is_narrow)


def _ending(model: Any) -> _Ending:
    tensor = model.outputs[0]
    squashes: list[str] = []
    while True:
        layer = _maker(tensor)
        kind = type(layer).__name__
        activation = _SQUASHING_KINDS.get(kind) or _activation(layer)
        is_squash = activation in _SQUASHES
        if is_squash:
            squashes.insert(0, activation)
        only_activates = kind in _SQUASHING_KINDS or (kind == "Activation" and (is_squash or activation == "linear"))
        if not (only_activates or (kind in _RESHAPING_KINDS and _is_vector(layer.input))):
            return _Ending(tensor, squashes)
        tensor = layer.input


def _maker(tensor: Any) -> Any:
    return tensor._keras_history.operation


def _activation(layer: Any) -> str:
    return getattr(getattr(layer, "activation", None), "__name__", "linear")


def _is_vector(tensor: Any) -> bool:
    """[pictures, features], or that with axes of length 1 between."""
    return all(side == 1 for side in tensor.shape[1:-1])


def _as_vector(features: Any) -> Any:
    if len(features.shape) == 4:
        return keras.layers.GlobalAveragePooling2D(name="pooled_features")(features)
    return features
