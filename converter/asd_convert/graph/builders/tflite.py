"""Build a TFLite file, operator by operator. A tensor is its index in the file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, DTypeLike

from asd_convert.graph.node import Shape
from asd_convert.graph.scheme import Quantization
from asd_runtime.arrays import Array

_ALIGNMENT = 16  # the schema's force_align, which its Python bindings ignore
_SIGNATURE = "serving_default"
# Operator versions, from tflite/tools/versioning/op_version.cc. An older engine refuses a newer one.
_INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "QUANTIZE": 1, "RESHAPE": 1}
_DEFAULT_INT8_VERSION = 2
_BINARY_OPTIONS = {
    "ADD": schema.AddOptionsT,
    "SUB": schema.SubOptionsT,
    "MUL": schema.MulOptionsT,
    "DIV": schema.DivOptionsT,
}
_MAX_CONCAT_INPUTS = 4  # XNNPACK leaves wider concatenations to the slow kernels


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(_ALIGNMENT, len(self.data))
        return super().Pack(builder)


class TfliteBuilder:
    """Inputs and outputs keep their names, as tensors and in the default signature.

    Example:
        builder = TfliteBuilder()
        x = builder.input("x", (1, 4), "float32")
        builder.output("y", builder.op("ABS", [x], (1, 4)))
        content = builder.finish()
    """

    def __init__(self) -> None:
        self._body = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[], name="main")
        self._signature = schema.SignatureDefT(inputs=[], outputs=[], signatureKey=_SIGNATURE)
        self._model = schema.ModelT(
            version=3,
            operatorCodes=[],
            subgraphs=[self._body],
            buffers=[schema.BufferT()],
            metadata=[],
            signatureDefs=[self._signature],
        )
        self._opcodes: dict[tuple[str, int], int] = {}
        self._dtypes: list[str] = []
        self._quantizations: dict[int, Quantization] = {}

    def input(self, name: str, shape: Sequence[int], dtype: str, quantization: Quantization | None = None) -> int:
        """Declare an input. A uint8 one needs a `quantization` if DEQUANTIZE or QUANTIZE is to read it."""
        index = self.tensor(shape, dtype, quantization)
        self._body.tensors[index].name = name
        self._body.inputs.append(index)
        self._signature.inputs.append(schema.TensorMapT(name=name, tensorIndex=index))
        return index

    def output(self, name: str, tensor: int) -> None:
        self._body.tensors[tensor].name = name
        self._body.outputs.append(tensor)
        self._signature.outputs.append(schema.TensorMapT(name=name, tensorIndex=tensor))

    def metadata(self, name: str, content: bytes) -> None:
        self._model.metadata.append(schema.MetadataT(name=name, buffer=self._buffer(content)))

    def finish(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def shape_of(self, tensor: int) -> Shape:
        return tuple(self._body.tensors[tensor].shape)

    def dtype_of(self, tensor: int) -> str:
        return self._dtypes[tensor]

    def quantization_of(self, tensor: int) -> Quantization | None:
        return self._quantizations.get(tensor)

    def tensor(self, shape: Sequence[int], dtype: str, quantization: Quantization | None = None) -> int:
        """A tensor that an operator has yet to write. `dtype` is numpy's name for its type."""
        index = len(self._body.tensors)
        kind = getattr(schema.TensorType, dtype.upper())
        self._body.tensors.append(schema.TensorT(shape=[int(size) for size in shape], type=kind, name=f"t{index}"))
        self._dtypes.append(dtype)
        if quantization:
            self._quantizations[index] = quantization
            zero_point = quantization.zero_point - (128 if dtype == "int8" else 0)
            self._set_scales(index, [quantization.scale], zero_point, axis=0)
        return index

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> int:
        array = np.asarray(values, dtype)
        index = self.tensor(array.shape, array.dtype.name)
        self._body.tensors[index].buffer = self._buffer(array.tobytes())
        return index

    def integers(self, values: ArrayLike) -> int:
        return self.constant(values, np.int32)

    def per_channel_constant(self, integers: Array, scales: ArrayLike, axis: int = 0) -> int:
        """Symmetric integers, with a scale for each index along `axis`."""
        index = self.constant(integers)
        self._set_scales(index, scales, 0, axis)
        return index

    def quantized_constant(self, values: Array, quantization: Quantization) -> int:
        index = self.tensor(values.shape, "int8", quantization)
        signed = quantization.quantize(values) ^ 128
        self._body.tensors[index].buffer = self._buffer(signed.tobytes())
        return index

    def op(
        self,
        name: str,
        inputs: Sequence[int],
        shape: Sequence[int],
        quantization: Quantization | None = None,
        *,
        dtype: str | None = None,
        options: Any = None,
        version: int = 0,
    ) -> int:
        """Add a built-in operator with one output, and return that.

        Args:
            name: As in `schema.BuiltinOperator`.
            inputs: Its tensors.
            shape: The output's shape.
            quantization: The output's, if it is an 8-bit tensor.
            dtype: The output's type: by default int8 with a quantization, and float32 without.
            options: One of the schema's `...OptionsT`.
            version: By default the first for float, and the usual one for INT8.
        """
        output = self.tensor(shape, dtype or ("int8" if quantization else "float32"), quantization)
        self.operator(name, inputs, [output], options=options, version=version)
        return output

    def operator(
        self, name: str, inputs: Sequence[int], outputs: Sequence[int], *, options: Any = None, version: int = 0
    ) -> None:
        """Like `op`, for any number of outputs, which `tensor` has made."""
        if not version:
            eight_bit = "int8" in (self.dtype_of(inputs[0]), self.dtype_of(outputs[0]))
            version = _INT8_VERSIONS.get(name, _DEFAULT_INT8_VERSION) if eight_bit else 1
        operator = schema.OperatorT(opcodeIndex=self._opcode(name, version), inputs=[*inputs], outputs=[*outputs])
        if options is not None:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
            operator.builtinOptions = options
        self._body.operators.append(operator)

    def moved(self, name: str, inputs: Sequence[int], shape: Sequence[int], options: Any = None) -> int:
        """An operator that only moves the values of its first input, whose type and quantization it keeps."""
        first = inputs[0]
        return self.op(name, inputs, shape, self.quantization_of(first), dtype=self.dtype_of(first), options=options)

    def reshape(self, x: int, *shape: int) -> int:
        return self.moved("RESHAPE", [x, self.integers(shape)], shape)

    def transpose(self, x: int, *order: int) -> int:
        shape = [self.shape_of(x)[axis] for axis in order]
        return self.moved("TRANSPOSE", [x, self.integers(order)], shape)

    def slice(self, x: int, begin: Sequence[int], shape: Sequence[int]) -> int:
        return self.moved("SLICE", [x, self.integers(begin), self.integers(shape)], shape)

    def pad(self, x: int, amounts: ArrayLike, fill: int | None = None) -> int:
        """`amounts` is [axes, 2]. `fill` is a tensor of one value, in place of zero."""
        shape = (self.shape_of(x) + np.sum(amounts, axis=1)).tolist()
        if fill is None:
            return self.moved("PAD", [x, self.integers(amounts)], shape)
        return self.moved("PADV2", [x, self.integers(amounts), fill], shape)

    def concat(self, inputs: Sequence[int], axis: int = -1) -> int:
        if len(inputs) > _MAX_CONCAT_INPUTS:
            taken = min(_MAX_CONCAT_INPUTS, len(inputs) - _MAX_CONCAT_INPUTS + 1)
            return self.concat([self.concat(inputs[:taken], axis), *inputs[taken:]], axis)
        shape = list(self.shape_of(inputs[0]))
        shape[axis] = sum(self.shape_of(x)[axis] for x in inputs)
        return self.moved("CONCATENATION", inputs, shape, schema.ConcatenationOptionsT(axis=axis % len(shape)))

    def mean(self, x: int, axes: Sequence[int], quantization: Quantization | None = None) -> int:
        """The axes stay, with a size of 1."""
        shape = [1 if axis in axes else size for axis, size in enumerate(self.shape_of(x))]
        options = schema.ReducerOptionsT(keepDims=True)
        return self.op("MEAN", [x, self.integers(axes)], shape, quantization, options=options)

    def binary(self, name: str, x: int, y: int, quantization: Quantization | None = None, fused: int = 0) -> int:
        """ADD, SUB, MUL or DIV, with broadcasting. `fused` is a `schema.ActivationFunctionType`."""
        shape = np.broadcast_shapes(self.shape_of(x), self.shape_of(y))
        options = _BINARY_OPTIONS[name](fusedActivationFunction=fused)
        return self.op(name, [x, y], shape, quantization, dtype=self.dtype_of(x), options=options)

    def _buffer(self, content: bytes) -> int:
        self._model.buffers.append(_AlignedBuffer(data=np.frombuffer(content, np.uint8)))
        return len(self._model.buffers) - 1

    def _set_scales(self, tensor: int, scales: ArrayLike, zero_point: int, axis: int) -> None:
        self._body.tensors[tensor].quantization = schema.QuantizationParametersT(
            scale=np.asarray(scales, np.float32),
            zeroPoint=np.full(np.shape(scales), zero_point, np.int64),
            quantizedDimension=axis,
        )

    def _opcode(self, name: str, version: int) -> int:
        if (name, version) not in self._opcodes:
            code = getattr(schema.BuiltinOperator, name)
            self._opcodes[name, version] = len(self._opcodes)
            self._model.operatorCodes.append(
                schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code, version=version)
            )
        return self._opcodes[name, version]
