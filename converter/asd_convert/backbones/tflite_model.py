"""A ready float TFLite classifier, or a SavedModel folder, which TensorFlow's converter makes into one."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from asd_convert.backbones.ready_model import Input, ReadyModel
from asd_convert.errors import WeightsError
from asd_convert.graph.ir import Graph, UnsupportedGraph
from asd_convert.graph.readers.tflite_file import append_tflite
from asd_convert.graph.writers.canonical import canonical_onnx
from asd_convert.support.progress import log
from asd_runtime.arrays import Array
from asd_runtime.errors import brief

_SQUASHES = {"SOFTMAX": "softmax", "LOG_SOFTMAX": "softmax", "LOGISTIC": "sigmoid"}
_RESHAPING = ("RESHAPE", "SQUEEZE", "CAST")
_TYPES = {"float32": schema.TensorType.FLOAT32, "uint8": schema.TensorType.UINT8, "int32": schema.TensorType.INT32}


class TfliteModel(ReadyModel):
    suffix = ".tflite"
    file_format = "tflite"

    def _parse(self, path: Path) -> Input:
        self._file = _File(_converted(path) if path.is_dir() else path.read_bytes())
        body = self._file.body
        if custom := [code.customCode.decode() for code in self._file.model.operatorCodes if code.customCode]:
            raise WeightsError(f"the model uses {custom[0]}: convert it with TFLite's built-in operators only")
        inputs = [body.tensors[index] for index in body.inputs]
        outputs = [_shape(body.tensors[index]) for index in body.outputs]
        return Input.of([_shape(tensor) for tensor in inputs], outputs, inputs[0].type == schema.TensorType.FLOAT32)

    def _up_to_logits(self) -> tuple[bytes, str | None]:
        file = self._file
        body = file.body
        makers = {index: operator for operator in body.operators for index in operator.outputs}
        last = makers[body.outputs[0]]
        while file.kind(last) in _RESHAPING:
            last = makers[last.inputs[0]]
        squash = _SQUASHES.get(file.kind(last))
        logits = last.inputs[0] if squash else last.outputs[0]
        body.operators = body.operators[: body.operators.index(last) + (not squash)]
        if self.input.height and self.input.width:
            file.fix_reshapes()
        row = [1, int(np.prod(body.tensors[logits].shape))]
        body.outputs = [file.tensor(row)]
        body.operators.append(
            file.operator("RESHAPE", [logits, file.constant(np.array(row, np.int32))], body.outputs[0])
        )
        body.tensors[body.inputs[0]].shape = self.input.sized(*self.info.shape)
        return file.written(), squash

    def read_into(self, graph: Graph, source: str) -> str:
        if self.input.planar:
            raise UnsupportedGraph("a TFLite file with its channels first")
        return append_tflite(graph, source, self.content)

    def stock_export(self, file_format: str, input_dtype: str) -> bytes:
        log.info("  the file's own operators are packed as they are")
        file = _File(self.content)
        body = file.body
        normalisation = self.info.normalisation
        image = pixels = file.tensor([1, *self.info.shape, 3], input_dtype)
        front = []
        if input_dtype != "float32":
            pixels = file.tensor([1, *self.info.shape, 3])
            front.append(file.operator("CAST", [image], pixels))
        normalised = file.tensor([1, *self.info.shape, self.input.channels]) if self.input.planar else body.inputs[0]
        kernel = file.constant(normalisation.matrix().T[:, None, None, :])
        mixing = file.operator("CONV_2D", [pixels, kernel, file.constant(normalisation.offset())], normalised)
        mixing.builtinOptionsType = schema.BuiltinOptions.Conv2DOptions
        mixing.builtinOptions = schema.Conv2DOptionsT(strideW=1, strideH=1)
        front.append(mixing)
        if self.input.planar:
            order = file.constant(np.array([0, 3, 1, 2], np.int32))
            front.append(file.operator("TRANSPOSE", [normalised, order], body.inputs[0]))
        body.operators = front + body.operators
        body.inputs = [image]
        return _as_onnx(file.written()) if file_format == "onnx" else file.written()


class _File:
    """A TFLite file that can be edited."""

    def __init__(self, content: bytes) -> None:
        self.model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
        self.body = self.model.subgraphs[0]

    def kind(self, operator: Any) -> str:
        return flatbuffer_utils.opcode_to_name(self.model, operator.opcodeIndex)

    def tensor(self, shape: list[int], dtype: str = "float32") -> int:
        index = len(self.body.tensors)
        self.body.tensors.append(schema.TensorT(shape, _TYPES[dtype], name=f"asd_edge/{index}".encode()))
        return index

    def constant(self, values: Array) -> int:
        index = self.tensor(list(values.shape), values.dtype.name)
        self.body.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(np.frombuffer(values.tobytes(), np.uint8)))
        return index

    def operator(self, kind: str, inputs: list[int], output: int) -> Any:
        code = getattr(schema.BuiltinOperator, kind)
        self.model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
        return schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, [output])

    def fix_reshapes(self) -> None:
        """Give each reshape its sizes for one picture, where the file computes them for a batch of any length."""
        for operator in self.body.operators:
            if self.kind(operator) == "RESHAPE":
                sizes = np.array(self.body.tensors[operator.outputs[0]].shape, np.int32)
                operator.inputs = [operator.inputs[0], self.constant(sizes)]

    def written(self) -> bytes:
        """Without the signatures and notes, which describe the inputs and outputs that it had."""
        self.model.signatureDefs = None
        self.model.metadata = None
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self.model))


def _shape(tensor: Any) -> list[int | None]:
    sides = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
    return [int(side) if side > 0 else None for side in sides]


def _converted(folder: Path) -> bytes:
    """The folder's graph is read, and no Python code of its author's."""
    import tensorflow as tf

    try:
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), signature_keys=["serving_default"])
        return bytes(converter.convert())
    except Exception as error:  # the converter has its own kinds
        raise WeightsError(
            f"cannot convert the SavedModel {folder} with built-in operators ({brief(error)[:200]}): "
            "save the model as .keras or .h5, or in float32 with its default signature"
        ) from error


def _as_onnx(content: bytes) -> bytes:
    import tf2onnx

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        path.write_bytes(content)
        model, _ = tf2onnx.convert.from_tflite(str(path), opset=17)
    return canonical_onnx(model)
