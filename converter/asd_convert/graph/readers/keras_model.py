"""Read a functional or sequential Keras model, layer by layer. Models inside it are read in their place."""

from __future__ import annotations

import functools
from typing import Any

import keras
import numpy as np

from asd_convert.graph.ir import NO_PADS, Graph, Pads, UnsupportedGraph, same_pads
from asd_convert.graph.node import Pair
from asd_convert.graph.operators.activations import CURVES
from asd_convert.graph.operators.clamps import CLAMPS
from asd_convert.graph.readers.base import Reader
from asd_runtime.arrays import Array

_ONLY_IN_TRAINING = ("Dropout", "SpatialDropout", "Gaussian", "AlphaDropout", "Random", "StochasticDepth", "Identity")
_ARITHMETIC = {"Add": "add", "Subtract": "subtract", "Multiply": "multiply", "Divide": "divide", "TrueDivide": "divide"}
# keras.ops.hard_silu(x) leaves an operation of the class HardSilu in a model.
_ACTIVATION_OPERATIONS = {name.title().replace("_", ""): name for name in (*CLAMPS, *CURVES)}
_LEAKY_RELU_SLOPE = 0.2  # of keras.activations.leaky_relu


def read_keras(graph: Graph, source: str, model: Any) -> str:
    """Append `model` to the graph, reading the tensor `source`. Returns its output."""
    reader = _KerasReader(graph)
    return reader.as_output(reader.model(model, [source])[0], len(model.outputs[0].shape))


class _KerasReader(Reader):
    def model(self, model: Any, inputs: list[Any]) -> list[str]:
        if isinstance(model, keras.Sequential):
            for layer in model.layers:
                inputs = self._call(layer, inputs)
            return inputs
        if not isinstance(model, keras.Function):
            raise UnsupportedGraph(f"the subclassed model {type(model).__name__}")
        names = {id(tensor): name for tensor, name in zip(model.inputs, inputs, strict=True)}
        # Calls rather than layers, since a layer may be called twice. Keras runs a model in this order too.
        for depth in sorted(model._nodes_by_depth, reverse=True):
            for call in model._nodes_by_depth[depth]:
                if call.is_input or id(call.outputs[0]) in names:
                    continue
                arguments = keras.tree.flatten(call.arguments.args) or call.input_tensors
                operands = [names.get(id(argument), argument) for argument in arguments]
                names.update(zip(map(id, call.outputs), self._call(call.operation, operands), strict=True))
        return [names[id(tensor)] for tensor in model.outputs]

    def _call(self, layer: Any, operands: list[Any]) -> list[str]:
        if isinstance(layer, keras.Model):
            return self.model(layer, operands)
        if getattr(layer, "data_format", None) == "channels_first":
            raise UnsupportedGraph("a layer with its channels first")
        return [self._layer(type(layer).__name__, layer, operands)]

    def _layer(self, kind: str, layer: Any, operands: list[Any]) -> str:
        x = operands[0]
        if kind.startswith(_ONLY_IN_TRAINING):
            return x
        if kind in _ARITHMETIC:
            terms = [operand if isinstance(operand, str) else np.asarray(operand, float) for operand in operands]
            return str(functools.reduce(functools.partial(self.arithmetic, _ARITHMETIC[kind]), terms))
        match kind:
            case "Conv2D" | "DepthwiseConv2D" | "SeparableConv2D":
                return self._activated(self._convolution(kind, layer, x), layer.activation)
            case "Dense":
                return self._activated(self.linear(x, np.asarray(layer.kernel).T, _bias(layer)), layer.activation)
            case "BatchNormalization" if self._on_channels(x, layer.axis):
                gain = _gamma(layer) / np.sqrt(np.asarray(layer.moving_variance, np.float64) + layer.epsilon)
                return self.affine(x, gain, _beta(layer) - np.asarray(layer.moving_mean) * gain)
            case "LayerNormalization" if self._on_channels(x, layer.axis):
                return self.layer_norm(x, _gamma(layer), _beta(layer), layer.epsilon)
            case "Rescaling":
                return self.affine(x, layer.scale, layer.offset)
            case "Normalization" if not layer.invert:
                spread = np.maximum(np.sqrt(np.asarray(layer.variance, np.float64)), keras.config.epsilon())
                return self.affine(x, 1 / spread, -np.asarray(layer.mean) / spread)
            case "LayerScale":  # ConvNeXt's
                return self.affine(x, np.asarray(layer.gamma))
            case "CustomScaleLayer":  # Inception-ResNet's
                return self.arithmetic("add", x, self.affine(operands[1], layer.scale))
            case "Activation":
                return self._activated(x, layer.activation)
            case "ReLU" if layer.max_value in (None, 6) and not (layer.negative_slope or layer.threshold):
                return self.graph.add_activation(x, "relu6" if layer.max_value else "relu")
            case "LeakyReLU":
                return self.leaky_relu(x, layer.negative_slope)
            case "PReLU":
                return self.leaky_relu(x, np.asarray(layer.alpha))
            case "Softmax" if self._on_channels(x, layer.axis):
                return self.graph.add("softmax", x)
            case "Concatenate" if self._on_channels(x, layer.axis):
                return self.concat(operands)
            case "ZeroPadding2D" | "Cropping2D":
                amounts = np.array(layer.padding) if kind == "ZeroPadding2D" else -np.array(layer.cropping)
                return self.graph.add("pad", x, pads=tuple(amounts.T.ravel().tolist()))
            case "MaxPooling2D":
                pads = self._pads(x, layer, layer.pool_size)
                return self.graph.add("maxpool", x, window=layer.pool_size, stride=layer.strides, pads=pads)
            case "AveragePooling2D":
                window = layer.pool_size
                pads = self._pads(x, layer, window)
                return self.graph.add_average_pool(x, self.shape(x), window, layer.strides, pads, count_padding=False)
            case "GlobalAveragePooling2D":
                return self.graph.add("mean", x)
            case "GlobalMaxPooling2D":
                return self.graph.add("maxpool", x, window=self.shape(x)[1:3])
            case "Flatten":
                return self.reshaped(x, (1, -1))
            case "Reshape" if isinstance(layer, keras.Layer):
                return self.reshaped(x, np.empty(self.shape(x), bool).reshape(1, *layer.target_shape).shape)
            case "Resizing" if self.shape(x)[1:3] == (layer.height, layer.width):
                return x
        if kind not in _ACTIVATION_OPERATIONS:
            raise UnsupportedGraph(f"the layer {kind}")
        return self.graph.add_activation(x, _ACTIVATION_OPERATIONS[kind])

    def _on_channels(self, x: str, axis: Any) -> bool:
        shape = self.shape(x)
        last = (-1, len(shape) - 1, 1) if shape[1:-1] == (1, 1) else (-1, len(shape) - 1)
        return np.size(axis) == 1 and np.ravel(axis)[0] in last

    def _pads(self, x: str, layer: Any, kernel: Pair) -> Pads:
        return same_pads(self.shape(x), kernel, layer.strides) if layer.padding == "same" else NO_PADS

    def _activated(self, x: str, function: Any) -> str:
        name = getattr(function, "__name__", type(function).__name__)
        match name:
            case "linear":
                return x
            case "softmax":
                return self.graph.add("softmax", x)
            case "leaky_relu":
                return self.leaky_relu(x, _LEAKY_RELU_SLOPE)
        return self.graph.add_activation(x, name)

    def _convolution(self, kind: str, layer: Any, x: str) -> str:
        pads = self._pads(x, layer, layer.kernel_size)
        first = np.asarray(layer.depthwise_kernel if kind == "SeparableConv2D" else layer.kernel)
        if kind != "Conv2D":
            first = first.reshape(*first.shape[:2], 1, -1)
        bias = None if kind == "SeparableConv2D" else _bias(layer)
        x = self.convolution(x, first.transpose(3, 0, 1, 2), bias, layer.strides, pads, layer.dilation_rate)
        if kind != "SeparableConv2D":
            return x
        return self.convolution(x, np.asarray(layer.pointwise_kernel).transpose(3, 0, 1, 2), _bias(layer), 1, NO_PADS)


def _bias(layer: Any) -> Array | None:
    return np.asarray(layer.bias) if layer.use_bias else None


def _gamma(layer: Any) -> Array:
    return np.asarray(layer.gamma if layer.scale else 1.0)


def _beta(layer: Any) -> Array:
    return np.asarray(layer.beta if layer.center else 0.0)
