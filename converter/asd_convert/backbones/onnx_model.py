"""A ready float ONNX classifier."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper, numpy_helper

from asd_convert.backbones.onnx_module import OnnxModule
from asd_convert.backbones.ready_model import Input, ReadyModel
from asd_convert.errors import WeightsError
from asd_convert.graph.ir import Graph
from asd_convert.graph.readers.torch_module import read_torch
from asd_convert.graph.writers.canonical import canonical_onnx
from asd_convert.support.progress import log

_SQUASHES = {"Softmax": "softmax", "LogSoftmax": "softmax", "Sigmoid": "sigmoid"}
_RESHAPING = ("Identity", "Flatten", "Reshape", "Squeeze", "Cast")
_OWN = "asd_edge/"  # in front of the names that are added to a file


class OnnxModel(ReadyModel):
    suffix = ".onnx"
    file_format = "onnx"

    def _parse(self, path: Path) -> Input:
        self._model = onnx.load(path)  # with the weights beside it, where torch keeps them
        graph = self._model.graph
        if foreign := {f"{node.domain}.{node.op_type}" for node in graph.node if node.domain not in ("", "ai.onnx")}:
            raise WeightsError(f"the model uses {min(foreign)}: export it with ONNX's built-in operators only")
        constants = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in constants]
        self._input_name = inputs[0].name
        is_float = inputs[0].type.tensor_type.elem_type == TensorProto.FLOAT
        return Input.of(list(map(_shape, inputs)), list(map(_shape, graph.output)), is_float)

    def _up_to_logits(self) -> tuple[bytes, str | None]:
        graph = self._model.graph
        makers = {name: node for node in graph.node for name in node.output}
        last = makers[graph.output[0].name]
        while last.op_type in _RESHAPING:
            last = makers[last.input[0]]
        squash = _SQUASHES.get(last.op_type)
        graph.initializer.append(helper.make_tensor(f"{_OWN}row", TensorProto.INT64, [2], [1, -1]))
        logits = last.input[0] if squash else last.output[0]
        graph.node.append(helper.make_node("Reshape", [logits, f"{_OWN}row"], [f"{_OWN}logits"]))
        _replace(graph.input, self._input_name, TensorProto.FLOAT, self.input.sized(*self.info.shape))
        classes = max((side or 1 for side in _shape(graph.output[0])), default=1)
        _replace(graph.output, f"{_OWN}logits", TensorProto.FLOAT, [1, classes])
        return canonical_onnx(self._model), squash

    def read_into(self, graph: Graph, source: str) -> str:
        return read_torch(graph, source, OnnxModule(onnx.load_from_string(self.content), planar=self.input.planar))

    def stock_export(self, file_format: str, input_dtype: str) -> bytes:
        if file_format != "onnx":
            raise WeightsError("an ONNX file whose operators cannot be read stays ONNX: pass --format onnx")
        log.info("  the file's own operators are packed as they are")
        model = onnx.load_from_string(self.content)
        graph = model.graph
        normalisation = self.info.normalisation
        constants = {f"{_OWN}matrix": normalisation.matrix(), f"{_OWN}offset": normalisation.offset()}
        graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
        order = (0, 3, 1, 2) if self.input.planar else (0, 1, 2, 3)
        graph.node.extend(  # canonical_onnx sorts them to the front
            [
                helper.make_node("Cast", [f"{_OWN}image"], [f"{_OWN}pixels"], to=TensorProto.FLOAT),
                helper.make_node("MatMul", [f"{_OWN}pixels", f"{_OWN}matrix"], [f"{_OWN}mixed"]),
                helper.make_node("Add", [f"{_OWN}mixed", f"{_OWN}offset"], [f"{_OWN}normalised"]),
                helper.make_node("Transpose", [f"{_OWN}normalised"], [graph.input[0].name], perm=order),
            ]
        )
        element = TensorProto.UINT8 if input_dtype == "uint8" else TensorProto.FLOAT
        _replace(graph.input, f"{_OWN}image", element, [1, *self.info.shape, 3])
        return canonical_onnx(model)


def _shape(value: Any) -> list[int | None]:
    return [side.dim_value if side.dim_value > 0 else None for side in value.type.tensor_type.shape.dim]


def _replace(values: Any, name: str, element: int, shape: list[int]) -> None:
    """Make this a graph's only input, or its only output."""
    del values[:]
    values.append(helper.make_tensor_value_info(name, element, shape))
