"""Each backbone by every route: ours, and the stock ones of LiteRT, ONNX Runtime and OpenVINO."""

from __future__ import annotations

import functools
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from asd_convert import convert_backbone
from asd_convert.backbones.source import SourceModel, load_source
from asd_convert.conversion.convert import source_features
from asd_convert.quantize.metrics import feature_error
from asd_convert.quantize.stock import quantize_stock
from asd_runtime.arrays import Array
from asd_runtime.engines import open_network
from benchmarks.photos import WORK, calibration_folder, crops, kept

Route = Callable[[Array], Array]  # one picture [1, H, W, 3] to its features
NAMES = ("mobilenetv2", "deit-tiny", "nasnet-mobile", "densenet121")
RANDOM_WEIGHTS = {"nasnet-mobile"}  # valid for time, not for error
USABLE_ERROR = 0.25
ENGINES = {"tflite": "LiteRT", "onnx": "ONNX Runtime"}
OPENVINO = "OpenVINO + NNCF int8"


def weights(name: str) -> str | None:
    return "random" if name in RANDOM_WEIGHTS else None


@functools.cache
def source(name: str) -> SourceModel:
    return load_source(name, weights(name))


def ours(name: str) -> dict[str, Route]:
    def make(precision: str, file_format: str) -> bytes:
        # Any real limit would send most layers of a random network back to float.
        limit, photos = (10 if name in RANDOM_WEIGHTS else 0.1), calibration_folder() if precision == "int8" else None
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"model.{file_format}")
            convert_backbone(
                name, path, precision=precision, calibration=photos, weights=weights(name), max_error=limit
            )
            return path.read_bytes()

    return {
        f"ours {file_format} {precision}": _route(
            kept(f"ours/{name}-{precision}.{file_format}", functools.partial(make, precision, file_format)),
            file_format,
            np.uint8,
        )
        for file_format in ENGINES
        for precision in ("int8", "fp16", "fp32")
    }


@functools.cache
def stock(name: str) -> dict[str, Route]:
    """These take float32 pixels, so that filtered crops fit too."""
    calibration, routes = crops(held_out=False)[::2][:48].astype(np.float32), {}
    for file_format, engine in ENGINES.items():
        exact = kept(f"stock/{name}.{file_format}", lambda form=file_format: source(name).stock_export(form, "float32"))  # type: ignore[misc]
        routes[f"{engine} fp32"] = _route(exact, file_format, np.float32)
        for scheme in ("static", "dynamic"):
            for bits in (7, 8) if file_format == "onnx" else (8,):
                quantize = functools.partial(quantize_stock, exact, file_format, scheme, calibration, onnx_bits=bits)
                if file_format == "tflite" or scheme == "static" or "deit" in name:  # a CNN has no MatMul to quantize
                    content = kept(f"stock/{name}-{scheme}-{bits}.{file_format}", quantize)
                    routes[f"{engine} {scheme} int{bits}"] = _route(content, file_format, np.float32)
    return routes | {OPENVINO: _openvino(name, calibration)}


def errors(name: str, routes: dict[str, Route]) -> dict[str, float]:
    pictures = crops(held_out=True)
    exact = source_features(source(name), pictures)
    return {
        label: feature_error(np.concatenate([route(picture[None]) for picture in pictures]), exact)
        for label, route in routes.items()
    }


def stock_errors(name: str) -> dict[str, float]:
    return json.loads(kept(f"stock/{name}-errors.json", lambda: json.dumps(errors(name, stock(name))).encode()))


def _route(content: bytes, file_format: str, dtype: type) -> Route:
    network = open_network(content, file_format)
    return lambda picture: network(picture.astype(dtype, copy=False))[0]


def _openvino(name: str, calibration: Array) -> Route:
    os.environ.update(CI="true", NNCF_CI="1")  # with these, OpenVINO and NNCF send no telemetry
    import openvino

    core, path = openvino.Core(), WORK / f"stock/{name}.xml"
    if not path.exists():
        import nncf

        model = core.read_model(WORK / f"stock/{name}.onnx")
        kind = nncf.ModelType.TRANSFORMER if "deit" in name else None
        data = nncf.Dataset(list(calibration[:, None]))
        openvino.save_model(nncf.quantize(model, data, model_type=kind, subset_size=len(calibration)), path)
    request = core.compile_model(
        path, "CPU", {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    ).create_infer_request()
    return lambda picture: request.infer([picture.astype(np.float32, copy=False)])[0]
