"""Build an ONNX file, operator by operator. A tensor is its name in the file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from asd_convert.graph.scheme import Quantization

_OPSET = 20
Dimensions = Sequence[int | str | None]  # a name or None for a size that may vary


class OnnxBuilder:
    """Standard operators only. Asking twice for the same scalar or operation gives the same tensor.

    Example:
        builder = OnnxBuilder()
        x = builder.input("x", (1, 4), "float32")
        builder.output("y", builder.op("Abs", x), (1, 4))
        content = builder.finish()
    """

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="main")
        self._opset = _OPSET
        self._metadata: dict[str, str] = {}
        self._scalars: dict[tuple[str, bytes], str] = {}
        self._results: dict[bytes, list[str]] = {}

    def input(self, name: str, shape: Dimensions, dtype: str) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))
        return name

    def output(self, name: str, tensor: str, shape: Dimensions, dtype: str = "float32") -> None:
        self._graph.node.append(helper.make_node("Identity", [tensor], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))

    def metadata(self, name: str, text: str) -> None:
        self._metadata[name] = text

    def require_opset(self, version: int) -> None:
        self._opset = max(self._opset, version)

    def finish(self) -> bytes:
        model = helper.make_model_gen_version(self._graph, opset_imports=[helper.make_opsetid("", self._opset)])
        helper.set_model_props(model, self._metadata)
        return bytes(model.SerializeToString())

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        array = np.asarray(values, dtype)
        name = f"c{len(self._graph.initializer)}"
        if array.ndim == 0:
            known = self._scalars.setdefault((array.dtype.name, array.tobytes()), name)
            if known != name:
                return known
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def integers(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def op(self, name: str, *inputs: str, **attributes: Any) -> str:
        """Add an operator with one output, and return that."""
        return self.operator(name, inputs, 1, **attributes)[0]

    def operator(self, name: str, inputs: Sequence[str], outputs: int, **attributes: Any) -> list[str]:
        """Like `op`, for any number of outputs."""
        node = helper.make_node(name, inputs, [""] * outputs, **attributes)
        key = node.SerializeToString()
        if key not in self._results:
            self._results[key] = [f"t{len(self._graph.node)}_{index}" for index in range(outputs)]
            node.output[:] = self._results[key]
            self._graph.node.append(node)
        return self._results[key]

    def cast(self, x: str, dtype: str) -> str:
        return self.op("Cast", x, to=_element_type(dtype))

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.integers(shape))

    def slice(self, x: str, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int]) -> str:
        return self.op("Slice", x, self.integers(starts), self.integers(ends), self.integers(axes))

    def scale_and_zero_point(self, quantization: Quantization) -> list[str]:
        return [self.constant(quantization.scale, np.float32), self.constant(quantization.zero_point, np.uint8)]

    def quantize(self, x: str, quantization: Quantization) -> str:
        return self.op("QuantizeLinear", x, *self.scale_and_zero_point(quantization))

    def dequantize(self, x: str, quantization: Quantization) -> str:
        return self.op("DequantizeLinear", x, *self.scale_and_zero_point(quantization))


def _element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
