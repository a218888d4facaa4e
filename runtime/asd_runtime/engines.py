"""One calling convention over LiteRT, tflite-runtime and ONNX Runtime."""

from __future__ import annotations

import ctypes
import functools
import importlib
import importlib.util
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.errors import EngineError, brief
from asd_runtime.threads import watch_for_fork

# A loaded graph: one input in, its outputs back. Only one thread may call it at a time.
Network = Callable[[Array], list[Array]]

_MODULES = {"tflite": ("ai_edge_litert.interpreter", "tflite_runtime.interpreter"), "onnx": ("onnxruntime",)}
_REMEDIES = {"tflite": "pip install ai-edge-litert (tflite-runtime on 32-bit Arm)", "onnx": "pip install onnxruntime"}
FORMATS = tuple(_MODULES)
_SHAPES_KEPT = 4


def import_engine(file_format: str) -> ModuleType:
    """The installed engine for graphs in `file_format`."""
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
    """Load the graph `content`, which is in `file_format`, to run on that many `threads`."""
    opener = _open_onnx if file_format == "onnx" else _open_tflite
    open_graph = functools.partial(opener, import_engine(file_format), content, threads)
    return _ThreadedNetwork(open_graph) if threads > 1 else open_graph()


class _ThreadedNetwork:
    """An engine's workers do not survive a fork, so a child process loads the graph again."""

    def __init__(self, open_graph: Callable[[], Network]) -> None:
        self._open_graph = open_graph
        self._run: Network | None = open_graph()
        watch_for_fork(self)

    def __call__(self, values: Array) -> list[Array]:
        if self._run is None:
            self._run = self._open_graph()
        return self._run(values)

    def after_fork(self) -> None:
        # Freeing the parent's engine, even at exit, would wait for those workers for ever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._run))
        self._run = None


def _open_tflite(engine: ModuleType, content: bytes, threads: int) -> Network:
    """A change of the input's shape costs as much as a small network's run, so the last few shapes keep their own."""

    def load() -> _Interpreter:
        return _Interpreter(engine.Interpreter(model_content=content, num_threads=threads))

    spare = [load()]  # loaded now, so that a graph that this engine cannot run fails here
    by_shape: dict[tuple[int, ...], _Interpreter] = {}  # the least recently used first

    def run(values: Array) -> list[Array]:
        interpreter = by_shape.pop(values.shape, None)
        if interpreter is None:
            if len(by_shape) == _SHAPES_KEPT:
                spare.append(by_shape.pop(next(iter(by_shape))))
            interpreter = spare.pop() if spare else load()
            interpreter.resize(values.shape)
        by_shape[values.shape] = interpreter
        return interpreter.run(values)

    return run


class _Interpreter:
    def __init__(self, native: Any) -> None:
        native.allocate_tensors()
        (source,) = native.get_input_details()
        self._shape = tuple(source["shape"].tolist())
        self._native = native
        self._input = source["index"]
        self._outputs = [details["index"] for details in native.get_output_details()]

    def resize(self, shape: tuple[int, ...]) -> None:
        if shape != self._shape:
            self._native.resize_tensor_input(self._input, shape)
            self._native.allocate_tensors()
            self._shape = shape

    def run(self, values: Array) -> list[Array]:
        self._native.set_tensor(self._input, values)
        self._native.invoke()
        return [self._native.get_tensor(output) for output in self._outputs]


def _open_onnx(engine: ModuleType, content: bytes, threads: int) -> Network:
    options = engine.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4  # failures arrive as exceptions
    options.enable_mem_pattern = options.enable_mem_reuse = False  # both keep more memory, and gain no time
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or workers spin between photos
    session = engine.InferenceSession(content, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    (source,) = session.get_inputs()
    name = source.name
    outputs = [output.name for output in session.get_outputs()]
    return lambda values: session.run(outputs, {name: values})
