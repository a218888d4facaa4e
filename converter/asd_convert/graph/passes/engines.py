"""Replace operators that one engine runs slowly."""

from __future__ import annotations

import numpy as np

from asd_convert.graph.ir import Graph
from asd_convert.graph.node import positions

# XNNPACK has no depthwise kernel for more taps, and falls back to a far slower route.
MAX_DEPTHWISE_TAPS = 25


def split_wide_depthwise(graph: Graph) -> Graph:
    """Turn each depthwise convolution with too many taps into a sum over bands of rows."""
    graph = graph.copy()
    shapes = graph.shapes()
    for node in list(graph.nodes):
        rows, columns = node.kernel
        if node.op != "depthwise" or rows * columns <= MAX_DEPTHWISE_TAPS or columns > MAX_DEPTHWISE_TAPS:
            continue
        band = MAX_DEPTHWISE_TAPS // columns
        top, left, bottom, right = node.pads
        height = shapes[node.inputs[0]][1]
        total = ""
        for start in range(0, rows, band):
            weight = node.weight[:, start : start + band]
            rows_below = rows - start - weight.shape[1]
            pads = (top - start, left, bottom - rows_below, right)
            if -min(pads[0], pads[2]) >= height:
                continue  # the band sees only padding
            bias = np.zeros_like(node.bias) if total else node.bias
            part = graph.add(
                "depthwise", *node.inputs, before=node, weight=weight, bias=bias, stride=node.stride, pads=pads
            )
            total = graph.add("add", total, part, before=node) if total else part
        graph.by_name()[total].activation = node.activation
        graph.redirect(node.name, total)
        shapes[total] = shapes[node.name]
    graph.drop_unused()
    return graph


def expand_prelu(graph: Graph) -> Graph:
    """PReLU as `x + (1 - slope) * relu(-x)`. ONNX Runtime fuses that into convolutions; its own PRelu is far slower."""
    graph = graph.copy()
    for node in [node for node in graph.nodes if node.op == "prelu"]:
        slopes = node.weight.reshape(-1, 1, 1, 1)
        below = graph.add("depthwise", *node.inputs, before=node, weight=-np.ones_like(slopes), activation="relu")
        bent = graph.add("depthwise", below, before=node, weight=1 - slopes)
        graph.redirect(node.name, graph.add("add", bent, *node.inputs, before=node))
    graph.drop_unused()
    return graph


def vectors_to_linear(graph: Graph) -> Graph:
    """A 1 x 1 convolution of a single pixel is a dense layer, which quantizes without calibrated ranges."""
    graph = graph.copy()
    shapes = graph.shapes()
    for node in graph.nodes:
        if node.op == "conv" and node.is_pointwise and positions(shapes[node.name]) == 1:
            node.op = "linear"
    return graph
