"""MTCNN's three networks as graphs, from the weights in the `mtcnn` package (MIT)."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Iterator

import joblib
import numpy as np

from asd_convert.graph.ir import INPUT, NO_PADS, Graph, same_pads
from asd_runtime.arrays import Array
from asd_runtime.faces.mtcnn import GRAPHS

# After each convolution: the pooling window, and whether it is padded.
_POOLS = {
    "pnet": [(2, False), None, None],  # the runtime gives it even sizes only
    "rnet": [(3, True), (3, False), None, None],
    "onet": [(3, True), (3, False), (2, True), None, None],
}


def mtcnn_graph(name: str) -> Graph:
    """Takes uint8 pixels; returns four box corrections and the log-odds of a face, at each position."""
    # Found by path, because importing the package would import TensorFlow.
    path = importlib.metadata.distribution("mtcnn").locate_file(f"mtcnn/assets/weights/{name}.lz4")
    weights: Iterator[Array] = iter(joblib.load(str(path)))
    graph = Graph((1, GRAPHS[name], GRAPHS[name], 3), "uint8", any_size=name == "pnet")
    x = INPUT
    for pool in _POOLS[name]:
        kernel, bias, slopes = _filters(next(weights), graph.shapes()[x]), next(weights), next(weights)
        if x == INPUT:  # (pixel - 127.5) / 128
            kernel, bias = kernel / 128, bias - kernel.sum((1, 2, 3)) * 127.5 / 128
        x = graph.add("prelu", graph.add("conv", x, weight=kernel, bias=bias), weight=slopes.ravel())
        if pool:
            window = (pool[0], pool[0])
            pads = same_pads(graph.shapes()[x], window, 2) if pool[1] else NO_PADS
            x = graph.add("maxpool", x, window=window, stride=2, pads=pads)
    box, box_bias, *_, classes, class_bias = weights  # O-Net's landmarks, between them, are not needed
    box, classes = (_filters(kernel, graph.shapes()[x]) for kernel in (box, classes))
    kernel, bias = np.concatenate([box, np.diff(classes, axis=0)]), np.concatenate([box_bias, np.diff(class_bias)])
    graph.outputs = [graph.add("conv", x, weight=kernel, bias=bias)]
    return graph


def _filters(kernel: Array, shape: tuple[int, ...]) -> Array:
    """A dense layer, which reads its input column by column, becomes a convolution over all of it."""
    if kernel.ndim == 2:
        return kernel.reshape(shape[2], shape[1], shape[3], -1).transpose(3, 1, 0, 2)
    return kernel.transpose(3, 0, 1, 2)
