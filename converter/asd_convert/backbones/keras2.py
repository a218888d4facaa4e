"""Rebuild a model that Keras 2 saved, which Keras 3 mostly cannot open.

The layers are the same, but their settings, the wiring and the weights' places are written differently. So each
layer is made afresh from its settings, wired by the saved connections, and given its weights in Keras 2's order.
"""

from __future__ import annotations

import collections
import inspect
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras.src.applications.convnext import LayerScale, StochasticDepth
from keras.src.applications.inception_resnet_v2 import CustomScaleLayer

from asd_convert.errors import WeightsError

Config = dict[str, Any]  # Keras's own JSON
_MODELS = ("Model", "Functional", "Sequential")
_OPERATIONS = ("TFOpLambda", "SlicingOpLambda")
# Layers that Keras Applications define for themselves.
_APPLICATION_LAYERS = {
    "CustomScaleLayer": CustomScaleLayer,
    "LayerScale": LayerScale,
    "StochasticDepth": StochasticDepth,
}
OWN_KINDS = (*_MODELS, *_OPERATIONS, *_APPLICATION_LAYERS)
_TRAINING_SETTINGS = ("_initializer", "_regularizer", "_constraint")
_CONSTANT = "_CONSTANT_VALUE"


def _sliced(tensor: Any, slice_spec: Any, **_: Any) -> Any:
    return tensor[tuple(map(_index, slice_spec))]


def _index(saved: Any) -> Any:
    if not isinstance(saved, dict):
        return saved
    if saved.get("class_name") == "__ellipsis__":
        return Ellipsis
    return slice(saved["start"], saved["stop"], saved["step"])


def _binary(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def apply(x: Any, y: Any = None, bias: Any = None, **_: Any) -> Any:
        other = bias if y is None else y
        return function(x, np.array(other, np.float32) if isinstance(other, list) else other)

    return apply


# The TensorFlow calls that preprocess_input and Keras Applications make on a model's tensors.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "__operators__.add": _binary(operator.add),
    "__operators__.getitem": _sliced,
    "cast": lambda x, **_: x,
    "math.add": _binary(operator.add),
    "math.multiply": _binary(operator.mul),
    "math.subtract": _binary(operator.sub),
    "math.truediv": _binary(operator.truediv),
    "nn.bias_add": _binary(operator.add),
}


@dataclass
class _Part:
    """A layer or a model, with its parts in the saved order."""

    kind: str
    name: str
    call: Any
    parts: list[_Part] = field(default_factory=list)

    def layers(self) -> Iterator[Any]:
        if isinstance(self.call, keras.Layer) and self.kind not in _MODELS:
            yield self.call
        for part in self.parts:
            yield from part.layers()


def from_hdf5(config: Config, weights: Any) -> Any:
    """From an `.h5` file. Each top-level part lists its trainable weights first, then the others."""
    model = _build(config)
    for part in model.parts:
        layers = list(part.layers())
        variables = [variable for layer in layers for variable in layer.trainable_weights]
        variables += [variable for layer in layers for variable in layer.non_trainable_weights]
        if variables:
            group = weights[part.name]
            _assign(part, variables, [group[text(name)] for name in _listed(group, "weight_names")])
    return _finished(model)


def from_archive(config: Config, weights: Any) -> Any:
    """From a `.keras` file, whose weights lie under each layer's class and its number among those of that class."""
    stored: dict[str, Any] = {}
    weights.visititems(lambda path, item: stored.update({_plain_path(path): item}))

    def load(part: _Part, path: str) -> None:
        counts: collections.Counter[str] = collections.Counter()
        for inner in part.parts:
            number = f"#{counts[inner.kind]}" if counts[inner.kind] else ""
            counts[inner.kind] += 1
            load(inner, f"{path}layers/{inner.kind.lower()}{number}/")
        if part.kind not in _MODELS and getattr(part.call, "weights", None):
            group = stored[f"{path}vars"]
            _assign(part, part.call.weights, [group[str(index)] for index in range(len(group))])

    model = _build(config)
    load(model, "")
    return _finished(model)


def is_scaled_sum(layer: Config) -> bool:
    """The Lambda of InceptionResNetV2, which is known without its code."""
    settings = layer["config"]
    return str(settings.get("module")).endswith("inception_resnet_v2") and list(settings["arguments"]) == ["scale"]


def text(value: str | bytes) -> str:
    """An HDF5 attribute, which older files hold as bytes."""
    return value.decode() if isinstance(value, bytes) else value


def _plain_path(path: str) -> str:
    """`layers/re_lu_2` as `layers/relu#2`. Keras 2.13 had another word for `layers`, and Windows its own slash."""
    path = path.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")
    return re.sub(r"_(\d+)(?=/|$)", r"#\1", path).replace("_", "")


def _listed(group: Any, attribute: str) -> list[Any]:
    """A long list is saved in numbered pieces."""
    pieces = [name for name in group.attrs if name.startswith(attribute)]
    return [item for piece in sorted(pieces, key=lambda name: (len(name), name)) for item in group.attrs[piece]]


def _assign(part: _Part, variables: list[Any], values: list[Any]) -> None:
    if [tuple(variable.shape) for variable in variables] != [value.shape for value in values]:
        raise _unreadable(f"the weights of {part.name}")
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value[()])


def _finished(model: _Part) -> Any:
    for layer in model.layers():
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    return model.call


def _unreadable(what: str) -> WeightsError:
    return WeightsError(
        f"cannot read {what} in this Keras 2 model: in Keras 2, save it with tf.saved_model.save(model, FOLDER) "
        "and give that folder"
    )


def _build(config: Config) -> _Part:
    kind = config["class_name"]
    settings = config["config"]
    name = settings["name"]
    if kind in _OPERATIONS:
        if settings["function"] not in _FUNCTIONS:
            raise _unreadable(f"tf.{settings['function']}")
        return _Part(kind, name, _FUNCTIONS[settings["function"]])
    if kind == "InputLayer":
        return _Part(kind, name, keras.Input(settings["batch_input_shape"][1:]))
    if kind == "Lambda":
        return _Part(kind, name, CustomScaleLayer(**settings["arguments"]))
    if kind not in _MODELS:
        return _Part(kind, name, _layer(kind, settings))
    parts = [_build(layer) for layer in settings["layers"]]
    model = _chained(settings, parts) if kind == "Sequential" else _wired(settings, parts)
    return _Part(kind, name, model, parts)


def _layer(kind: str, settings: Config) -> Any:
    maker = _APPLICATION_LAYERS.get(kind) or getattr(keras.layers, kind)
    known = inspect.signature(maker.__init__).parameters
    options = {
        name: _plain(value)
        for name, value in settings.items()
        if name in known and name != "dtype" and not name.endswith(_TRAINING_SETTINGS)
    }
    if kind == "BatchNormalization":
        (options["axis"],) = np.atleast_1d(options["axis"]).tolist()
    if kind == "LeakyReLU":
        options["negative_slope"] = settings["alpha"]
    if "hard_sigmoid" in (options.get("activation"),):  # 0.2 x + 0.5 in Keras 2, but x / 6 + 0.5 now
        raise _unreadable("hard_sigmoid")
    options |= {"name": settings["name"].replace("/", "_"), "trainable": settings.get("trainable", True)}
    return maker(**options)


def _plain(value: Any) -> Any:
    """Without the wrappers in which tuples, arrays and tensors are saved."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("class_name") == "__tuple__":
        return _plain(value["items"] if "items" in value else value["config"])
    if value.get("class_name") in ("__numpy__", "__tensor__"):
        return value["config"]["value"]
    if value.get("class_name") == "__slice__":
        return value["config"]
    return value


def _chained(settings: Config, parts: list[_Part]) -> Any:
    layers = [part.call for part in parts if part.kind != "InputLayer"]
    shape = settings["layers"][0]["config"].get("batch_input_shape") or settings.get("build_input_shape")
    if isinstance(shape, dict):
        shape = shape["items"]
    model = keras.Sequential([keras.Input(shape[1:]), *layers] if shape else layers)
    if not model.built and getattr(layers[0], "inputs", None):
        model.build(layers[0].input_shape)
    return model


def _wired(settings: Config, parts: list[_Part]) -> Any:
    """Call each layer once for each of its saved connections, as soon as its inputs exist."""
    outputs: dict[tuple[str, int], list[Any]] = {}  # by a layer's name and the number of its call
    waiting = []
    for part, layer in zip(parts, settings["layers"], strict=True):
        if part.kind == "InputLayer":
            outputs[part.name, 0] = [part.call]
        # A nested model that has inputs of its own counts its making as its first call.
        first = int(part.kind in _MODELS and any(inner.kind == "InputLayer" for inner in part.parts))
        waiting += [(part, number, node) for number, node in enumerate(layer["inbound_nodes"], first)]
    names = {part.name for part in parts}

    def resolved(value: Any) -> Any:
        value = _plain(value)
        if isinstance(value, list) and value and isinstance(value[0], str):
            if value[0] == _CONSTANT:
                return value[2]
            if value[0] in names:
                return outputs[value[0], value[1]][value[2]]
        return [resolved(item) for item in value] if isinstance(value, list) else value

    while waiting:
        later = []
        for part, number, node in waiting:
            try:
                inputs = resolved(node)
                connection = node if part.kind in _OPERATIONS else node[0]
                saved = connection[3] if len(connection) > 3 else {}
                options = {name: resolved(value) for name, value in saved.items() if name != "training"}
            except KeyError:
                later.append((part, number, node))
                continue
            if part.kind not in _OPERATIONS and len(inputs) == 1:
                inputs = inputs[0]
            output = part.call(inputs, **options)
            if part.kind in _OPERATIONS and output is not inputs:  # Keras's own name for it could be a layer's too
                output._keras_history.operation.name = f"{part.name}_{number}".replace("/", "_")
            outputs[part.name, number] = keras.tree.flatten(output)
        if len(later) == len(waiting):
            raise _unreadable(f"the inputs of {later[0][0].name}")
        waiting = later
    ends = [keras.tree.flatten(resolved(settings[end])) for end in ("input_layers", "output_layers")]
    return keras.Model(*[tensors[0] if len(tensors) == 1 else tensors for tensors in ends])
