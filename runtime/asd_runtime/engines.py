"""One calling convention over LiteRT, tflite-runtime and ONNX Runtime."""

from __future__ import annotations

import importlib
import importlib.util
import os
from collections.abc import Callable
from types import ModuleType

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.errors import EngineError, brief

# A loaded graph: one input in, its outputs back. Only one thread may call it at a time.
Network = Callable[[Array], list[Array]]

_MODULES = {"tflite": ("ai_edge_litert.interpreter", "tflite_runtime.interpreter"), "onnx": ("onnxruntime",)}
_REMEDIES = {"tflite": "pip install ai-edge-litert (tflite-runtime on 32-bit Arm)", "onnx": "pip install onnxruntime"}
FORMATS = tuple(_MODULES)


def import_engine(file_format: str) -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, at import
    for name in _MODULES[file_format]:
        package = name.partition(".")[0]
        if importlib.util.find_spec(package) is None:
            continue
        if package == "tflite_runtime" and not np.__version__.startswith("1."):
            raise EngineError(f"tflite-runtime cannot work with numpy {np.__version__}: pip install 'numpy<2'")
        try:
            return importlib.import_module(name)
        except ImportError as error:
            raise EngineError(f"{package} does not load ({brief(error)}): reinstall it") from error
    raise EngineError(f"no engine for {file_format} graphs is installed: {_REMEDIES[file_format]}")


def open_network(content: bytes, file_format: str, threads: int = 1) -> Network:
    engine = import_engine(file_format)
    return (_open_onnx if file_format == "onnx" else _open_tflite)(engine, content, threads)


def _open_tflite(engine: ModuleType, content: bytes, threads: int) -> Network:
    interpreter = engine.Interpreter(model_content=content, num_threads=threads)
    interpreter.allocate_tensors()
    (source,) = interpreter.get_input_details()
    outputs = [details["index"] for details in interpreter.get_output_details()]
    shape = tuple(source["shape"])

    def run(values: Array) -> list[Array]:
        nonlocal shape
        if values.shape != shape:
            interpreter.resize_tensor_input(source["index"], values.shape)
            interpreter.allocate_tensors()
            shape = values.shape
        interpreter.set_tensor(source["index"], values)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def _open_onnx(engine: ModuleType, content: bytes, threads: int) -> Network:
    options = engine.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 4  # failures arrive as exceptions
    options.enable_mem_pattern = options.enable_mem_reuse = False  # both keep more memory, and gain no time
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or workers spin between photos
    session = engine.InferenceSession(content, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    (source,) = session.get_inputs()
    name = source.name
    return lambda values: list(session.run(None, {name: values}))
