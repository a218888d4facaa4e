"""Read a functional Keras CNN into a graph, layer by layer."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from asd_convert.graph.ir import NO_PADS, Graph, Pads, UnsupportedGraph, same_pads


def read_keras(graph: Graph, source: str, model: Any) -> str:
    """Append `model` to the graph, reading the tensor `source`. Returns its output."""
    import keras

    names = {id(model.inputs[0]): source}
    for layer in model.operations:
        if isinstance(layer, keras.layers.InputLayer):
            continue
        inputs = keras.tree.flatten(layer.input)
        if any(id(tensor) not in names for tensor in inputs):
            raise UnsupportedGraph("a shared or nested layer")
        names[id(layer.output)] = _read_layer(graph, [names[id(tensor)] for tensor in inputs], layer, inputs[0].shape)
    return graph.nodes[-1].name


def _pads(layer: Any, shape: Any, kernel: tuple[int, int]) -> Pads:
    return same_pads(shape, kernel, layer.strides[0]) if layer.padding == "same" else NO_PADS


def _activated(graph: Graph, source: str, name: str) -> str:
    if name == "linear":
        return source
    if name not in ("relu", "relu6"):
        raise UnsupportedGraph(f"the activation {name}")
    return graph.add("activation", source, activation=name)


def _convolution(graph: Graph, source: str, layer: Any, shape: Any) -> str:
    if layer.dilation_rate[0] != 1 or getattr(layer, "groups", 1) != 1 or getattr(layer, "depth_multiplier", 1) != 1:
        raise UnsupportedGraph("a dilated or grouped convolution")
    kernels = layer.get_weights()
    bias = kernels.pop() if layer.use_bias else None
    geometry = {"stride": layer.strides[0], "pads": _pads(layer, shape, layer.kernel_size)}
    if type(layer).__name__ != "Conv2D":
        source = graph.add("depthwise", source, weight=kernels.pop(0).transpose(2, 0, 1, 3), **geometry)
        geometry = {}
    if kernels:
        source = graph.add("conv", source, weight=kernels[0].transpose(3, 0, 1, 2), **geometry)
    if bias is not None:
        graph.nodes[-1].bias = bias
    return _activated(graph, source, layer.activation.__name__)


def _read_layer(graph: Graph, inputs: list[str], layer: Any, shape: Any) -> str:
    source, kind = inputs[0], type(layer).__name__
    match kind:
        case "Conv2D" | "DepthwiseConv2D" | "SeparableConv2D":
            return _convolution(graph, source, layer, shape)
        case "BatchNormalization" if len(shape) == 4:
            mean, variance = np.asarray(layer.moving_mean), np.asarray(layer.moving_variance)
            gamma = np.asarray(layer.gamma) if layer.scale else np.ones_like(mean)
            beta = np.asarray(layer.beta) if layer.center else np.zeros_like(mean)
            return graph.add_batch_norm(source, gamma, beta, mean, variance, layer.epsilon)
        case "Activation":
            return _activated(graph, source, layer.activation.__name__)
        case "ReLU" if layer.max_value in (None, 6) and not (layer.negative_slope or layer.threshold):
            return _activated(graph, source, "relu6" if layer.max_value else "relu")
        case "Add":
            return functools.reduce(functools.partial(graph.add, "add"), inputs)
        case "Concatenate" if layer.axis in (-1, 3):
            return graph.add("concat", *inputs)
        case "ZeroPadding2D" | "Cropping2D":
            rows, columns = np.array(layer.padding) if kind == "ZeroPadding2D" else -np.array(layer.cropping)
            return graph.add("pad", source, pads=tuple(map(int, (rows[0], columns[0], rows[1], columns[1]))))
        case "MaxPooling2D":
            pads = _pads(layer, shape, layer.pool_size)
            return graph.add("maxpool", source, window=layer.pool_size, stride=layer.strides[0], pads=pads)
        case "AveragePooling2D":
            pads = _pads(layer, shape, layer.pool_size)
            return graph.add_average_pool(source, shape, layer.pool_size, layer.strides[0], pads, count_padding=False)
        case "GlobalAveragePooling2D" if not layer.keepdims:
            return graph.add("mean", source)
        case "Dropout":
            return source
    raise UnsupportedGraph(f"the layer {kind}")
