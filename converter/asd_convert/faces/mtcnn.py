"""MTCNN's three networks as graphs, from the weights in the `mtcnn` package (MIT)."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Iterator

import joblib
import numpy as np

from asd_convert.faces.writing import written
from asd_convert.graph.ir import INPUT, NO_PADS, Graph, same_pads
from asd_runtime.arrays import Array
from asd_runtime.faces.proposals import WINDOWS

# After each convolution: the pooling window, and whether it is padded.
_POOLS = {
    "pnet": [(2, False), None, None],  # the runtime gives it even sizes only
    "rnet": [(3, True), (3, False), None, None],
    "onet": [(3, True), (3, False), (2, True), None, None],
}
_EYES = [0, 5, 1, 6]  # O-Net gives five points' x, then their y


def graphs(file_format: str, offline: bool) -> dict[str, bytes]:
    return {name: written(mtcnn_graph(name), file_format) for name in WINDOWS}


def mtcnn_graph(name: str) -> Graph:
    """Takes uint8 pixels; returns four box corrections and the log-odds of a face. O-Net adds the two eyes."""
    # Found by path, because importing the package would import TensorFlow.
    path = importlib.metadata.distribution("mtcnn").locate_file(f"mtcnn/assets/weights/{name}.lz4")
    weights: Iterator[Array] = iter(joblib.load(str(path)))
    graph = Graph((1, WINDOWS[name], WINDOWS[name], 3), "uint8", any_size=name == "pnet")
    x = INPUT
    for pool in _POOLS[name]:
        kernel = _filters(next(weights), graph.shapes()[x])
        bias = next(weights)
        slopes = next(weights)
        if x == INPUT:  # (pixel - 127.5) / 128
            bias = bias - kernel.sum((1, 2, 3)) * 127.5 / 128
            kernel = kernel / 128
        x = graph.add("prelu", graph.add("conv", x, weight=kernel, bias=bias), weight=slopes.ravel())
        if pool:
            window = (pool[0], pool[0])
            pads = same_pads(graph.shapes()[x], window, 2) if pool[1] else NO_PADS
            x = graph.add("maxpool", x, window=window, stride=2, pads=pads)
    # The last layers, with their outputs on the last axis, become one.
    box, box_bias, *points, classes, class_bias = weights
    kernel = np.concatenate([box, np.diff(classes), *(own[..., _EYES] for own in points[:1])], -1)
    bias = np.concatenate([box_bias, np.diff(class_bias), *(own[_EYES] for own in points[1:])])
    graph.outputs = [graph.add("conv", x, weight=_filters(kernel, graph.shapes()[x]), bias=bias)]
    return graph


def _filters(kernel: Array, shape: tuple[int, ...]) -> Array:
    """A dense layer, which reads its input column by column, becomes a convolution over all of it."""
    if kernel.ndim == 2:
        return kernel.reshape(shape[2], shape[1], shape[3], -1).transpose(3, 1, 0, 2)
    return kernel.transpose(3, 0, 1, 2)
