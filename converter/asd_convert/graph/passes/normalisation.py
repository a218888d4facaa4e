"""Move a model's input normalisation into its first filters."""

from __future__ import annotations

import numpy as np

from asd_convert.graph.ir import INPUT, Graph, Node
from asd_convert.graph.operators import operator_of
from asd_runtime.arrays import Array

_KEEPING_ZEROS = ("pad", "patches")
_RANK_TOLERANCE = 1e-6


def add_normalisation(graph: Graph, matrix: Array, offset: Array) -> str:
    """Start a graph with `pixels @ matrix + offset`, which may also reorder the colours or turn them grey."""
    return graph.add("conv", INPUT, weight=matrix.T[:, None, None], bias=offset)


def fold_normalisation(graph: Graph) -> Graph:
    """Leave only a shift of what `add_normalisation` began, and of the model's own rescaling right after it.

    The shift cannot move into a bias, since the zeros that pad the image come after it.
    """
    graph = graph.copy()
    readers = graph.consumers()
    last = graph.nodes[0]
    matrix = last.weight[:, 0, 0].astype(np.float64)
    shift = last.bias.astype(np.float64)
    while len(readers[last.name]) == 1 and _is_affine(following := readers[last.name][0]):
        matrix = following.weight.reshape(-1, 1) * matrix
        shift = following.weight.ravel() * shift + following.bias
        last = following
    pixel_shift = np.linalg.lstsq(matrix, shift, rcond=_RANK_TOLERANCE)[0]
    remainder = shift - matrix @ pixel_shift  # where one grey is repeated with different means
    # A whole row of shifts, because engines are slow to repeat three values.
    shifted = graph.add("offset", INPUT, before=last, bias=np.tile(pixel_shift, (1, 1, graph.input_shape[2], 1)))
    is_exact = np.linalg.norm(remainder) <= _RANK_TOLERANCE * np.linalg.norm(shift)
    first_filters = _filters_reading(last, readers) if is_exact else None
    if first_filters is None:
        shifted = graph.add("conv", shifted, before=last, weight=matrix[:, None, None], bias=remainder)
    for node in first_filters or ():
        node.weight = _times_colours(node.weight, matrix)
    graph.redirect(last.name, shifted)
    graph.drop_unused()
    return graph


def _is_affine(node: Node) -> bool:
    return node.op == "depthwise" and node.is_pointwise and not node.activation


def _filters_reading(node: Node, readers: dict[str, list[Node]]) -> list[Node] | None:
    """The filters that mix the node's colours, or None if anything else reads them."""
    found = []
    for reader in readers[node.name]:
        if operator_of(reader).has_filters and reader.op != "depthwise":
            found.append(reader)
        elif reader.op in _KEEPING_ZEROS and (further := _filters_reading(reader, readers)):
            found += further
        else:
            return None
    return found or None


def _times_colours(weight: Array, matrix: Array) -> Array:
    return (weight.reshape(-1, len(matrix)) @ matrix).reshape(*weight.shape[:3], -1).astype(np.float32)
