"""A route is one way to run a backbone: a file, on its engine, on one thread."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.engines import import_engine
from benchmarks.work import WORK, is_done, read_figures

Network = Callable[[Array], Array]  # one picture [1, H, W, 3] to its features
USABLE_ERROR = 0.25
_EXACT_ERROR = 1e-3


@dataclass(frozen=True)
class Route:
    name: str
    file: str  # below the work folder
    bytes: int
    error: float  # the feature error
    int8_share: float | None = None  # of the multiply-adds; known for our own files

    @property
    def usable(self) -> bool:
        return self.error <= USABLE_ERROR

    @property
    def is_exact(self) -> bool:
        """Not so OpenVINO's float, which is bfloat16 where the processor has that."""
        return self.error < _EXACT_ERROR

    def open(self) -> Network:
        return open_file(WORK / self.file)


@dataclass(frozen=True)
class Routes:
    routes: list[Route]


def prepared_routes(*steps: str) -> list[Route]:
    return [route for step in steps if is_done(step) for route in read_figures(step, Routes).routes]


def open_file(path: Path) -> Network:
    """With the engine's own defaults, so that no setting of our runtime bears on a stock route."""
    return {".tflite": _open_tflite, ".onnx": _open_onnx, ".xml": _open_openvino}[path.suffix](path)


def features_of(network: Network, pictures: Array) -> Array:
    return np.concatenate([network(picture[None]) for picture in pictures])


def import_openvino() -> ModuleType:
    os.environ.update(CI="true", NNCF_CI="1")  # with these, OpenVINO and NNCF send no telemetry
    import openvino

    return openvino


def _open_tflite(path: Path) -> Network:
    interpreter = import_engine("tflite").Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    output = interpreter.get_output_details()[0]["index"]

    def run(picture: Array) -> Array:
        interpreter.set_tensor(source, picture)
        interpreter.invoke()
        return interpreter.get_tensor(output)

    return run


def _open_onnx(path: Path) -> Network:
    engine = import_engine("onnx")
    options = engine.SessionOptions()
    options.intra_op_num_threads = 1
    session = engine.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda picture: session.run(None, {name: picture})[0]


def _open_openvino(path: Path) -> Network:
    options = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    request = import_openvino().Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda picture: request.infer([picture])[0]
