"""Give the first convolution the picture's own 8 bits.

Shifted by a different mean for each colour, pixels span more than 256 values, and are rounded a second time. Most
networks do not notice. For one that does, the picture is padded first and then shifted back, which makes it exact.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from asd_convert.graph.ir import INPUT, NO_PADS, Graph
from asd_convert.quantize.statistics import Moments, Statistics
from asd_runtime.arrays import Array

_NOTICEABLE = 0.02  # a feature error that is worth two more passes over the picture


def restore_pixels(graph: Graph, statistics: Statistics, sensitivity: Mapping[str, Array]) -> None:
    """Rewrite the graph and its statistics in place, where that pays."""
    shifted = graph.nodes[0]
    readers = graph.consumers()[shifted.name]
    if graph.input_dtype != "uint8" or (shifted.op, shifted.inputs) != ("offset", [INPUT]):
        return
    if [reader.op for reader in readers] != ["conv"] or sensitivity[shifted.name].sum() / 12 < _NOTICEABLE**2:
        return
    first = readers[0]
    colours = graph.input_shape[-1]
    mean = -shifted.bias.reshape(-1, colours)[0]
    padded = graph.add("pad", shifted.name, before=first, pads=first.pads)
    row = np.tile(mean, (1, 1, graph.shapes()[padded][2], 1))
    pixels = graph.add("offset", padded, before=first, bias=row)
    first.inputs = [pixels]
    first.pads = NO_PADS
    first.bias = first.bias - (first.weight @ mean).sum((1, 2))
    statistics.ranges[pixels] = np.tile([[0.0], [255.0]], colours)
    moments = statistics.moments[first.name]
    tap_means = np.tile(mean, first.kernel[0] * first.kernel[1])
    statistics.moments[first.name] = Moments(moments.mean + tap_means, moments.covariance)
