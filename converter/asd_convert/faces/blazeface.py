"""Google's short-range BlazeFace, from the `mediapipe` wheel, for uint8 pictures of any size."""

from __future__ import annotations

import numpy as np

from asd_convert.faces.mtcnn import mtcnn_graph
from asd_convert.faces.writing import written
from asd_convert.graph.ir import Graph
from asd_convert.graph.passes.simplify import simplify
from asd_convert.graph.readers.tflite_file import read_tflite_maps
from asd_convert.support.assets import Wheel, wheel_member
from asd_runtime.arrays import Array

_WHEEL = Wheel("mediapipe", "0.10.21", "cp311", "manylinux_2_28_x86_64")
_MEMBER = "mediapipe/modules/face_detection/face_detection_short_range.tflite"
_SHA256 = "bbff11cebd1eb27a1e004cae0b0e63ec8c551cbf34a4451148b4908b8db3eca8"
_KEPT_OFFSETS = [2, 4, 5, 6, 7]  # of an anchor's sixteen: the width, and the two eyes
_HALF_RANGE = 127.5


def graphs(file_format: str, offline: bool) -> dict[str, bytes]:
    networks = {"blazeface": blazeface_graph(offline), "pnet": mtcnn_graph("pnet"), "rnet": mtcnn_graph("rnet")}
    return {name: written(graph, file_format, half_weights=True) for name, graph in networks.items()}


def blazeface_graph(offline: bool = False) -> Graph:
    """Two maps, each holding the rows that `asd_runtime.faces.blazeface` describes."""
    graph = simplify(read_tflite_maps(wheel_member(_WHEEL, _MEMBER, _SHA256, offline=offline).read_bytes()))
    # The network reads -1 to 1. With that in its first layer, the padding is black, as its letterbox is.
    stem = graph.nodes[0]
    stem.bias = stem.bias - stem.weight.sum((1, 2, 3))
    stem.weight = stem.weight / np.float32(_HALF_RANGE)
    nodes = graph.by_name()
    fine_offsets, coarse_offsets, fine_log_odds, coarse_log_odds = (nodes[name] for name in graph.outputs)
    graph.outputs = [
        graph.add(
            "conv",
            *offsets.inputs,
            weight=_as_rows(log_odds.weight, offsets.weight),
            bias=_as_rows(log_odds.bias, offsets.bias),
        )
        for offsets, log_odds in ((fine_offsets, fine_log_odds), (coarse_offsets, coarse_log_odds))
    ]
    graph.drop_unused()
    graph.input_dtype = "uint8"
    graph.any_size = True
    return graph


def _as_rows(log_odds: Array, offsets: Array) -> Array:
    """Two layers' filters as one layer's, anchor by anchor."""
    kept = offsets.reshape(len(log_odds), -1, *offsets.shape[1:])[:, _KEPT_OFFSETS]
    return np.concatenate([log_odds[:, None], kept], 1).reshape(-1, *offsets.shape[1:])
