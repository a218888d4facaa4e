"""A source model as a float graph, after every exact rewrite, and the proof that it still gives the same features."""

from __future__ import annotations

import numpy as np
import torch

from asd_convert.backbones.source import SourceModel
from asd_convert.graph import execute
from asd_convert.graph.ir import Graph, UnsupportedGraph
from asd_convert.graph.passes import Pass, PassError, apply_passes
from asd_convert.graph.passes.channels import repack
from asd_convert.graph.passes.engines import split_wide_depthwise, vectors_to_linear
from asd_convert.graph.passes.normalisation import add_normalisation, fold_normalisation
from asd_convert.graph.passes.simplify import simplify
from asd_convert.graph.scheme import Scheme
from asd_convert.graph.writers import write_graph
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array
from asd_runtime.engines import open_network
from asd_runtime.errors import brief
from asd_runtime.probes import difference

_EXACT = 1e-3  # a float file further than this from its source was misread, not rounded
_PICTURES_CHECKED = 2


def _repack_for_xnnpack(graph: Graph) -> Graph:
    return repack(graph, depthwise_multiple=8)


def _repack_for_onnx_runtime(graph: Graph) -> Graph:
    return repack(graph, depthwise_multiple=16)  # what its fast depthwise kernel needs


PASSES: dict[str, list[Pass]] = {
    "tflite": [fold_normalisation, simplify, split_wide_depthwise, _repack_for_xnnpack, vectors_to_linear],
    "onnx": [fold_normalisation, simplify, _repack_for_onnx_runtime, vectors_to_linear],
}


def run_file(content: bytes, file_format: str, images: Array) -> Array:
    network = open_network(content, file_format)
    return np.concatenate([network(image[None])[0] for image in progress(images, "checking")])


def is_exact(content: bytes, file_format: str, source: SourceModel, pixels: Array) -> bool:
    pixels = pixels[:_PICTURES_CHECKED]
    return _agree(run_file(content, file_format, pixels), source.features(pixels))


def tuned_graph(source: SourceModel, file_format: str, input_dtype: str) -> Graph:
    """The model with its normalisation, after every exact rewrite."""
    graph = _read(source, input_dtype)
    for _, rewritten in apply_passes(graph, PASSES[file_format]):
        graph = rewritten
    return graph


def exact_graph(source: SourceModel, file_format: str, pixels: Array) -> tuple[Graph, bytes]:
    """The tuned graph for pictures like `pixels`, and its float file.

    Raises:
        UnsupportedGraph: For whatever keeps that file from giving the source's features, with the step at fault.
    """
    graph = tuned_graph(source, file_format, pixels.dtype.name)
    try:
        content = write_graph(graph, Scheme(), file_format)
        if is_exact(content, file_format, source, pixels):
            return graph, content
        fault = _first_fault(source, file_format, pixels[:_PICTURES_CHECKED])
    except Exception as error:  # each engine has its own kinds
        raise UnsupportedGraph(f"a graph whose {file_format} file fails ({brief(error)})") from error
    raise fault


def _read(source: SourceModel, input_dtype: str) -> Graph:
    graph = Graph((1, *source.info.shape, 3), input_dtype)
    normalisation = source.info.normalisation
    try:
        normalised = add_normalisation(graph, normalisation.matrix(), normalisation.offset())
        graph.outputs = [source.read_into(graph, normalised)]
    except UnsupportedGraph:
        raise
    except Exception as error:  # a model may call a known layer in any way
        raise UnsupportedGraph(f"a layer that is used in an unknown way ({brief(error)})") from error
    return graph


def _first_fault(source: SourceModel, file_format: str, pixels: Array) -> UnsupportedGraph:
    """Names the step that changed the features: the reader, a pass or the writer."""
    expected = source.features(pixels)

    def is_right(graph: Graph) -> bool:
        return _agree(execute.run(graph, torch.tensor(pixels)).numpy(), expected)

    graph = _read(source, pixels.dtype.name)
    if not is_right(graph):
        return UnsupportedGraph("a layer with a setting that the reader misses")
    for name, rewritten in apply_passes(graph, PASSES[file_format]):
        if not is_right(rewritten):
            return PassError(f"a graph whose features the pass {name.lstrip('_')} changes")
    return UnsupportedGraph(f"a graph whose features the {file_format} writer changes")


def _agree(found: Array, expected: Array) -> bool:
    return found.shape == expected.shape and difference(found, expected) <= _EXACT
