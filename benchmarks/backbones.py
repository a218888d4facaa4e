"""Each backbone by every route: ours, and the stock ones of LiteRT, ONNX Runtime and OpenVINO."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import asd_convert
from asd_convert.backbones.source import SourceModel, load_source
from asd_convert.quantize.metrics import feature_error
from asd_convert.quantize.stock import quantize_stock
from asd_convert.recipes.recipe_file import load_recipe
from asd_runtime.arrays import Array
from benchmarks import crops
from benchmarks.routes import Route, Routes, features_of, import_openvino, open_file
from benchmarks.work import WORK

_ENGINES = {"tflite": "LiteRT", "onnx": "ONNX Runtime"}
DISTILLING_STEP = "stock/distilled-nasnet"


@dataclass(frozen=True)
class Distilled:
    """How NASNetMobile was trained."""

    steps: int
    explained: float  # the share of its teacher's variance, on test photos


@dataclass(frozen=True)
class Backbone:
    key: str  # in the names of its steps
    name: str  # as asd-convert knows it
    size: int = 224
    transformer: bool = False
    weights: Path | None = None  # None for the pretrained ones

    @property
    def needs(self) -> tuple[str, ...]:
        return (crops.STEP, DISTILLING_STEP) if self.weights else (crops.STEP,)

    @property
    def stock_step(self) -> str:
        return f"stock/{self.key}"

    @property
    def openvino_step(self) -> str:
        return f"openvino/{self.key}"

    def our_step(self, file_format: str) -> str:
        return f"ours/backbone-{self.key}-{file_format}"

    def prepare_stock(self) -> Routes:
        """The makers' own exporters and quantizers. The files take float32 pixels, so that filtered crops fit too."""
        calibration = crops.read("train", self.size).astype(np.float32)
        routes = []

        def keep(name: str, file_format: str, content: bytes) -> None:
            path = WORK / self.stock_step / f"{name.replace(' ', '-')}.{file_format}"
            path.write_bytes(content)
            routes.append(self._judged(f"{_ENGINES[file_format]} {name}", path, np.float32))

        for file_format in _ENGINES:
            exact = self._source.stock_export(file_format, "float32")
            keep("float", file_format, exact)
            # ONNX Runtime's dynamic scheme pays only for matrix products, which a CNN lacks.
            schemes = ("static", "dynamic") if file_format == "tflite" or self.transformer else ("static",)
            for scheme in schemes:
                for bits in (7, 8) if file_format == "onnx" else (8,):
                    content = quantize_stock(exact, file_format, scheme, calibration, onnx_bits=bits)
                    keep(f"{scheme} int{bits}", file_format, content)
        return Routes(routes)

    def prepare_openvino(self) -> Routes:
        openvino = import_openvino()
        import nncf

        calibration = list(crops.read("train", self.size).astype(np.float32)[:, None])
        exact = openvino.Core().read_model(WORK / self.stock_step / "float.onnx")
        kind = nncf.ModelType.TRANSFORMER if self.transformer else None
        quantized = nncf.quantize(exact, nncf.Dataset(calibration), model_type=kind, subset_size=len(calibration))
        routes = []
        for name, model in (("float", exact), ("int8", quantized)):
            path = WORK / self.openvino_step / f"{name}.xml"
            openvino.save_model(model, path, compress_to_fp16=False)
            routes.append(self._judged(f"OpenVINO {name}", path, np.float32))
        return Routes(routes)

    def prepare_ours(self, file_format: str) -> Routes:
        path = WORK / self.our_step(file_format) / f"model.{file_format}"
        made = asd_convert.convert_backbone(self.name, path, calibration=crops.folder_of("train"), weights=self.weights)
        route = self._judged(f"ours {file_format}", path, np.uint8)
        return Routes([replace(route, int8_share=made.conversion.int8_share)])

    def _judged(self, name: str, path: Path, input_type: type) -> Route:
        size = sum(part.stat().st_size for part in (path, path.with_suffix(".bin")) if part.exists())
        pictures: Array = crops.read("test", self.size).astype(input_type)
        error = feature_error(features_of(open_file(path), pictures), self._exact_features)
        return Route(name, str(path.relative_to(WORK)), size, error)

    @functools.cached_property
    def _source(self) -> SourceModel:
        return load_source(self.name, self.weights, size=self.size)

    @functools.cached_property
    def _exact_features(self) -> Array:
        return features_of(self._source.features, crops.read("test", self.size))


MOBILENET_V2 = Backbone("mobilenetv2", "mobilenetv2")
DEIT = Backbone("deit-tiny", "deit-tiny", transformer=True)
DENSENET = Backbone("densenet121", "densenet121")
MOBILENET_V3 = Backbone("mobilenetv3-small", "timm:mobilenetv3_small_100.lamb_in1k")
MOBILENET_V4 = Backbone("mobilenetv4-conv-small", "timm:mobilenetv4_conv_small.e2400_r224_in1k")
EFFICIENTNET = Backbone("efficientnet-b0", "timm:efficientnet_b0.ra_in1k")
NASNET = Backbone("nasnet-mobile", "nasnet-mobile", weights=WORK / DISTILLING_STEP / "nasnet.weights.h5")
PRETRAINED = (MOBILENET_V3, MOBILENET_V4, EFFICIENTNET, MOBILENET_V2, DEIT, DENSENET)
ALL = (*PRETRAINED, NASNET)


def of_compact() -> Backbone:
    """The architecture that `compact` fine-tunes."""
    recipe = load_recipe("compact")
    (name,) = recipe.backbones.values()
    return Backbone(f"{name.replace('/', '-')}-{recipe.crop.size}", name, recipe.crop.size)
