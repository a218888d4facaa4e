"""One source model to one file: the tuned route where it can read the model, and the stock route elsewhere."""

from __future__ import annotations

import functools
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from asd_convert.backbones.source import SourceModel
from asd_convert.conversion.targets import Target
from asd_convert.data.extract import Embedder, GraphEmbedder
from asd_convert.errors import GateError, WeightsError
from asd_convert.graph.channels import repack
from asd_convert.graph.ir import INPUT, WEIGHTED, Graph, UnsupportedGraph
from asd_convert.graph.rewrites import simplify, split_wide_depthwise
from asd_convert.graph.scheme import Scheme
from asd_convert.graph.to_onnx import per_token_layers
from asd_convert.graph.write import write_graph
from asd_convert.quantize.budget import Budget
from asd_convert.quantize.census import count_multiply_adds
from asd_convert.quantize.metrics import feature_error
from asd_convert.quantize.quantizer import Quantizer
from asd_convert.quantize.search import search
from asd_convert.quantize.stock import quantize_stock
from asd_convert.support.cache import Entry, cached
from asd_convert.support.files import sha256
from asd_convert.support.progress import log, progress
from asd_runtime.arrays import Array
from asd_runtime.engines import open_network
from asd_runtime.errors import brief
from asd_runtime.probes import difference

_EXACT = 1e-3  # a float file further than this from its source was misread, not rounded


@dataclass(frozen=True)
class Pictures:
    """Backbone inputs, as the device will produce them."""

    calibration: Array
    search: Array  # other photos, on which precision is chosen


@dataclass(frozen=True)
class Converted:
    """How a file was made."""

    scheme: str
    multiply_adds: int
    int8_share: float = 0.0
    route: str = "tuned"
    plain_error: float | None = None  # estimated, had every layer stayed in INT8
    float_layers: list[str] = field(default_factory=list)
    layers: list[dict[str, Any]] = field(default_factory=list)


def convert(
    source: SourceModel, pictures: Pictures, file_format: str, precision: str, target: Target, budget: Budget
) -> tuple[bytes, Converted]:
    """The file takes the pictures' type: uint8 for plain crops, float32 after a filter."""

    def make() -> Entry:
        log.info("converting %s to %s %s", source.info.name, precision, file_format)
        content, converted = _Conversion(source, pictures, file_format, target).run(precision, budget)
        return asdict(converted), {"graph": content}

    arrays = [*source.arrays(), pictures.calibration, pictures.search]
    options = [
        file_format,
        precision,
        target.per_channel_dynamic,
        target.int8_scores,
        asdict(budget),
        source.structure(),
    ]
    inputs = [asdict(source.info), [sha256(array.tobytes()) for array in arrays], options]
    fields, members = cached(f"converting {source.info.name}", inputs, make)
    return members["graph"], Converted(**fields)


def run_file(content: bytes, file_format: str, images: Array) -> Array:
    network = open_network(content, file_format)
    return np.concatenate([network(image[None])[0] for image in progress(images, "checking")])


def source_features(source: SourceModel, images: Array) -> Array:
    return np.concatenate([source.features(images[start : start + 8]) for start in range(0, len(images), 8)])


def tuned_graph(source: SourceModel, file_format: str, input_dtype: str) -> Graph:
    """The model with its normalisation, after every exact rewrite."""
    size, normalisation = source.info.size, source.info.normalisation
    graph = Graph((1, size, size, 3), input_dtype)
    # A whole row of shifts, because engines are slow to repeat three values.
    shifted = graph.add("offset", INPUT, bias=np.tile(np.negative(normalisation.mean), (1, 1, size, 1)))
    graph.outputs = [source.read_into(graph, shifted)]
    first = next(node for node in graph.nodes if node.op in WEIGHTED)
    if first.op == "depthwise":
        raise UnsupportedGraph("a first layer that does not mix the colours")
    colours = first.weight.reshape(*first.weight.shape[:3], -1, 3)
    colours = colours[..., ::-1] if normalisation.bgr else colours
    first.weight = (colours / normalisation.std).reshape(first.weight.shape).astype(np.float32)
    graph = simplify(graph)
    if file_format == "onnx":
        return repack(graph, depthwise_multiple=16)  # what ONNX Runtime's fast depthwise kernel needs
    return repack(split_wide_depthwise(graph), depthwise_multiple=8)


def exact_graph(source: SourceModel, file_format: str, pixels: Array) -> tuple[Graph, bytes]:
    """The tuned graph and its float file, if that gives the source's features for `pixels`."""
    graph = tuned_graph(source, file_format, pixels.dtype.name)
    content = write_graph(graph, Scheme(), file_format)
    if not _is_exact(content, file_format, source, pixels):
        raise UnsupportedGraph("a variant of a known layer")
    return graph, content


def fast_embedder(source: SourceModel, pixels: Array) -> Embedder:
    """The source's float features, from the tuned graph where there is one, since that is up to three times as fast."""
    try:
        return GraphEmbedder(exact_graph(source, "onnx", pixels)[1], "onnx")
    except UnsupportedGraph:
        return source.features


def _is_exact(content: bytes, file_format: str, source: SourceModel, pixels: Array) -> bool:
    return difference(run_file(content, file_format, pixels[:2]), source.features(pixels[:2])) <= _EXACT


class _Conversion:
    def __init__(self, source: SourceModel, pictures: Pictures, file_format: str, target: Target) -> None:
        self.source, self.pictures, self.file_format, self.target = source, pictures, file_format, target
        self.dtype = pictures.search.dtype.name
        self.expected = source_features(source, pictures.search)
        if self.expected.ndim != 2 or not np.isfinite(self.expected).all():
            raise WeightsError(
                f"{source.info.name} does not return one finite vector for each photo: check its weights"
            )
        self.write = functools.partial(
            write_graph, file_format=file_format, per_channel_dynamic=target.per_channel_dynamic
        )

    def run(self, precision: str, budget: Budget) -> tuple[bytes, Converted]:
        try:
            graph = exact_graph(self.source, self.file_format, self.pictures.search)[0]
        except UnsupportedGraph as reason:
            log.info("  the tuned route cannot read %s; using the framework's own exporter", reason)
            return self.stock(precision, budget)
        return self.tuned(graph, precision, budget)

    def features(self, content: bytes) -> Array:
        return run_file(content, self.file_format, self.pictures.search)

    def tuned(self, graph: Graph, precision: str, budget: Budget) -> tuple[bytes, Converted]:
        count = sum(graph.multiply_adds().values())
        if precision != "int8":
            return self.write(graph, Scheme(half_weights=precision == "fp16")), Converted(precision, count)
        onnx = self.file_format == "onnx"
        quantizer = Quantizer(
            graph, self.pictures.calibration, limit_pairs=onnx, int8_scores=self.target.int8_scores and not onnx
        )
        linear = {node.name for node in graph.nodes if node.op == "linear"}
        per_token = per_token_layers(graph) if onnx else linear
        found = search(quantizer, self.pictures.search, self.expected, per_token, budget, self.write, self.features)
        if found.float_layers:
            log.info(
                "  plain INT8 would give about %.3f, so %d layers stay in float",
                found.plain_error,
                len(found.float_layers),
            )
        scheme = "fp32" if not found.int8_share else "int8 dynamic" if linear else "int8 static"
        layers = [asdict(layer) for layer in found.layers]
        share, plain = round(found.int8_share, 4), round(found.plain_error, 4)
        return found.content, Converted(scheme, count, share, "tuned", plain, found.float_layers, layers)

    def stock(self, precision: str, budget: Budget) -> tuple[bytes, Converted]:
        try:
            exact = self.source.stock_export(self.file_format, self.dtype)
            faithful = _is_exact(exact, self.file_format, self.source, self.pictures.search)
        except Exception as failure:  # exporters raise many kinds
            raise WeightsError(
                f"{self.source.info.name} cannot be exported to {self.file_format} with built-in operators "
                f"({brief(failure)}): try the other format, or another backbone"
            ) from failure
        if not faithful:
            raise GateError(f"the exporter changed what {self.source.info.name} computes: try the other format")
        count = count_multiply_adds(exact, self.file_format)[0]
        converted = Converted("fp32", count, route="stock")
        for scheme in {"fp32": (), "fp16": ("fp16",), "int8": ("static", "dynamic")}[precision]:
            try:
                per_channel = self.target.per_channel_dynamic
                content = quantize_stock(
                    exact, self.file_format, scheme, self.pictures.calibration, per_channel=per_channel
                )
                error = feature_error(self.features(content), self.expected)
            except Exception as failure:  # a quantizer that cannot handle the graph: try the next
                log.info("  %s failed: %s", scheme, brief(failure))
                continue
            log.info("  %s: feature error %.3f", scheme, error)
            share = round(min(count_multiply_adds(content, self.file_format)[1] / count, 1), 4)
            if error <= budget.limit and (share or scheme == "fp16"):
                return content, replace(converted, scheme=f"int8 {scheme}" if share else scheme, int8_share=share)
        return exact, converted
