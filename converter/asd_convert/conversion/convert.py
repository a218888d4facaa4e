"""One source model to one file: the tuned route where it can read the model, and the stock route elsewhere."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace

import dacite
import numpy as np

from asd_convert.backbones.source import SourceModel
from asd_convert.conversion.exact import exact_graph, is_exact, run_file, tuned_graph
from asd_convert.conversion.targets import Target
from asd_convert.data.extract import Embedder, GraphEmbedder
from asd_convert.errors import GateError, WeightsError
from asd_convert.graph.ir import Graph, UnsupportedGraph
from asd_convert.graph.scheme import Scheme
from asd_convert.graph.writers import write_graph
from asd_convert.graph.writers.onnx import per_token_layers
from asd_convert.quantize.budget import Budget
from asd_convert.quantize.metrics import feature_error
from asd_convert.quantize.multiply_adds import count_multiply_adds
from asd_convert.quantize.quantizer import Quantizer
from asd_convert.quantize.search import LayerError, search
from asd_convert.quantize.stock import quantize_stock
from asd_convert.support.cache import Entry, cached
from asd_convert.support.files import sha256
from asd_convert.support.progress import log
from asd_runtime.arrays import Array
from asd_runtime.errors import AsdError, brief

__all__ = ["Converted", "Pictures", "convert", "fast_embedder", "run_file", "source_features", "tuned_graph"]

_BATCH = 8
_STOCK_SCHEMES = {"fp32": (), "fp16": ("fp16",), "int8": ("static", "dynamic")}  # in the order of trial


@dataclass(frozen=True)
class Pictures:
    """Backbone inputs, as the device will produce them."""

    calibration: Array
    search: Array  # other photos, on which precision is chosen


@dataclass(frozen=True)
class Converted:
    """How a file was made."""

    scheme: str  # "fp32", "fp16", "int8 static" or "int8 dynamic"
    multiply_adds: int
    int8_share: float = 0.0
    route: str = "tuned"
    plain_error: float | None = None  # estimated, had every layer stayed in INT8
    float_layers: list[str] = field(default_factory=list)
    layers: list[LayerError] = field(default_factory=list)


def convert(
    source: SourceModel, pictures: Pictures, file_format: str, precision: str, target: Target, budget: Budget
) -> tuple[bytes, Converted]:
    """A file that gives the source's features, and how it was made. The result is cached.

    Args:
        source: The float model.
        pictures: The file takes their type: uint8 for plain crops, float32 after a filter.
        file_format: "tflite" or "onnx".
        precision: "fp32", "fp16" or "int8". INT8 ends in float if nothing else meets the budget.
        target: The device, which limits the operators.
        budget: How much error INT8 may cause.
    """

    def make() -> Entry:
        log.info("converting %s to %s %s", source.info.name, precision, file_format)
        content, converted = _Conversion(source, pictures, file_format, target).run(precision, budget)
        return asdict(converted), {"graph": content}

    arrays = [*source.arrays(), pictures.calibration, pictures.search]
    inputs = {
        "source": [asdict(source.info), source.structure()],
        "arrays": [sha256(array.tobytes()) for array in arrays],
        "file": [file_format, precision],
        "target": [target.per_channel_dynamic, target.int8_scores],
        "budget": asdict(budget),
    }
    fields, members = cached(f"converting {source.info.name}", inputs, make)
    return members["graph"], dacite.from_dict(Converted, fields)


def source_features(source: SourceModel, images: Array) -> Array:
    return np.concatenate([source.features(images[start : start + _BATCH]) for start in range(0, len(images), _BATCH)])


def fast_embedder(source: SourceModel, pixels: Array) -> Embedder:
    """The source's float features, from the tuned graph where there is one, since that is up to three times as fast."""
    try:
        return GraphEmbedder(exact_graph(source, "onnx", pixels)[1], "onnx")
    except UnsupportedGraph:
        return source.features


class _Conversion:
    def __init__(self, source: SourceModel, pictures: Pictures, file_format: str, target: Target) -> None:
        self.source = source
        self.pictures = pictures
        self.file_format = file_format
        self.target = target
        self.expected = source_features(source, pictures.search)
        if self.expected.ndim != 2 or not np.isfinite(self.expected).all():
            raise WeightsError(
                f"{source.info.name} does not return one finite vector for each photo: check its weights"
            )

    def run(self, precision: str, budget: Budget) -> tuple[bytes, Converted]:
        try:
            return self.tuned(precision, budget)
        except UnsupportedGraph as reason:
            log.info("  the tuned route cannot take %s; using the framework's own exporter", reason)
        return self.stock(precision, budget)

    def write(self, graph: Graph, scheme: Scheme) -> bytes:
        return write_graph(graph, scheme, self.file_format, per_channel_dynamic=self.target.per_channel_dynamic)

    def features(self, content: bytes) -> Array:
        return run_file(content, self.file_format, self.pictures.search)

    def tuned(self, precision: str, budget: Budget) -> tuple[bytes, Converted]:
        graph = exact_graph(self.source, self.file_format, self.pictures.search)[0]
        if precision != "int8":
            content = self.write(graph, Scheme(half_weights=precision == "fp16"))
            return content, Converted(precision, sum(graph.multiply_adds().values()))
        try:
            return self.tuned_int8(graph, budget)
        except Exception as error:  # such as an engine that refuses an extreme scale
            raise UnsupportedGraph(f"a graph on which its quantizer fails ({brief(error)})") from error

    def tuned_int8(self, graph: Graph, budget: Budget) -> tuple[bytes, Converted]:
        is_onnx = self.file_format == "onnx"
        int8_scores = self.target.int8_scores and not is_onnx
        quantizer = Quantizer(graph, self.pictures.calibration, limit_pairs=is_onnx, int8_scores=int8_scores)
        per_token = per_token_layers(graph) if is_onnx else graph.by_name().keys()
        found = search(
            quantizer,
            self.pictures.search,
            self.expected,
            per_token,
            budget,
            self.write,
            self.features,
            weight_only=self.target.per_channel_dynamic,
        )
        if found.float_layers:
            message = "  plain INT8 would give about %.3f, so %d layers stay in float"
            log.info(message, found.plain_error, len(found.float_layers))
        int8_scheme = "int8 static" if found.is_static else "int8 dynamic"
        return found.content, Converted(
            scheme=int8_scheme if found.int8_share else "fp32",
            multiply_adds=sum(graph.multiply_adds().values()),
            int8_share=round(found.int8_share, 4),
            plain_error=round(found.plain_error, 4),
            float_layers=found.float_layers,
            layers=found.layers,
        )

    def stock(self, precision: str, budget: Budget) -> tuple[bytes, Converted]:
        exact = self.stock_export()
        count = count_multiply_adds(exact, self.file_format).total
        converted = Converted("fp32", count, route="stock")
        per_channel = self.target.per_channel_dynamic
        calibration = self.pictures.calibration
        for scheme in _STOCK_SCHEMES[precision]:
            try:
                content = quantize_stock(exact, self.file_format, scheme, calibration, per_channel=per_channel)
                error = feature_error(self.features(content), self.expected)
            except ImportError:  # the caller names the extra to install
                raise
            except Exception as failure:  # a quantizer that cannot handle the graph: try the next
                log.info("  %s failed: %s", scheme, brief(failure))
                continue
            log.info("  %s: feature error %.3f", scheme, error)
            share = round(min(count_multiply_adds(content, self.file_format).int8 / max(count, 1), 1), 4)
            if error <= budget.limit and (share or scheme == "fp16"):
                return content, replace(converted, scheme=f"int8 {scheme}" if share else scheme, int8_share=share)
        return exact, converted

    def stock_export(self) -> bytes:
        name = self.source.info.name
        try:
            content = self.source.stock_export(self.file_format, self.pictures.search.dtype.name)
            faithful = is_exact(content, self.file_format, self.source, self.pictures.search)
        except (AsdError, ImportError):
            raise
        except Exception as failure:  # exporters raise many kinds
            raise WeightsError(
                f"{name} cannot be exported to {self.file_format} with built-in operators ({brief(failure)}): "
                "try the other format, or another backbone"
            ) from failure
        if not faithful:
            raise GateError(f"the exporter changed what {name} computes: try the other format")
        return content
