"""Each primitive as built-in TFLite operators."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from asd_convert.graph.builders.tflite import TfliteBuilder
from asd_convert.graph.ir import UnsupportedGraph
from asd_convert.graph.writers.tflite import PIXELS
from asd_convert.single_file.tracing.lowering import Lowering
from asd_convert.single_file.tracing.node import Node, Region
from asd_runtime.arrays import Array

_WITH_OPTIONS = {"add": "ADD", "subtract": "SUB", "multiply": "MUL", "divide": "DIV"}
_RENAMED = {
    "absolute": "ABS",
    "negative": "NEG",
    "bitwise_and": "LOGICAL_AND",
    "bitwise_or": "LOGICAL_OR",
    "invert": "LOGICAL_NOT",
}
_REDUCTIONS = {"sum": "SUM", "max": "REDUCE_MAX", "min": "REDUCE_MIN"}
_HALF_PIXEL_RESIZE = 3  # the operator's version
# Engines before this version of FULLY_CONNECTED compute such layers wrongly. Saying so makes them refuse the file.
_PER_CHANNEL_DYNAMIC = 12
_NO_TENSOR = -1


@dataclass
class _Subgraph:
    index: int
    inputs: list[int]
    outputs: list[int] = field(default_factory=list)


class _Builder(TfliteBuilder):
    """Adds subgraphs, and copies of other files. Equal constants share their bytes."""

    def __init__(self) -> None:
        super().__init__()
        self._buffers: dict[bytes, int] = {}

    def like(self, node: Node) -> int:
        """A new tensor for a node's value."""
        return self.tensor(node.stored_shape, node.dtype, PIXELS if node.dtype == "uint8" else None)

    @contextlib.contextmanager
    def subgraph(self, inputs: Sequence[Node]) -> Iterator[_Subgraph]:
        """Inside the block, everything goes into a new subgraph."""
        outer = (self._body, self._dtypes, self._quantizations)
        index = len(self._model.subgraphs)
        self._body = schema.SubGraphT(tensors=[], operators=[], name=f"g{index}")
        self._dtypes = []
        self._quantizations = {}
        self._model.subgraphs.append(self._body)
        subgraph = _Subgraph(index, [self.like(node) for node in inputs])
        yield subgraph
        self._body.inputs = subgraph.inputs
        self._body.outputs = subgraph.outputs
        self._body, self._dtypes, self._quantizations = outer

    def splice(self, content: bytes, source: int) -> list[int]:
        """Copy another file's operators, which then read `source`. Returns its outputs."""
        model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
        body, *others = model.subgraphs
        if others:
            raise UnsupportedGraph("subgraphs of its own")
        tensors = {_NO_TENSOR: _NO_TENSOR, body.inputs[0]: source}

        def copied(index: int) -> int:
            if index not in tensors:
                tensors[index] = self._copy_tensor(body.tensors[index], model)
            return tensors[index]

        for operator in body.operators:
            name = flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex)
            version = model.operatorCodes[operator.opcodeIndex].version
            if name == "FULLY_CONNECTED" and _is_per_channel_dynamic(
                *(body.tensors[own] for own in operator.inputs[:2])
            ):
                version = max(version, _PER_CHANNEL_DYNAMIC)
            operator.opcodeIndex = self._opcode(name, version)
            operator.inputs = [copied(index) for index in operator.inputs]
            operator.outputs = [copied(index) for index in operator.outputs]
            self._body.operators.append(operator)
        return [tensors[index] for index in body.outputs]

    def _copy_tensor(self, original: schema.TensorT, model: schema.ModelT) -> int:
        tensor = copy.copy(original)
        data = model.buffers[original.buffer].data
        tensor.buffer = 0 if data is None or not len(data) else self._buffer(bytes(data))
        tensor.name = f"t{len(self._body.tensors)}"
        tensor.shapeSignature = None
        self._body.tensors.append(tensor)
        self._dtypes.append(flatbuffer_utils.type_to_name(tensor.type).lower())
        return len(self._body.tensors) - 1

    def _buffer(self, content: bytes) -> int:
        if content not in self._buffers:
            self._buffers[content] = super()._buffer(content)
        return self._buffers[content]


def _is_per_channel_dynamic(source: schema.TensorT, weights: schema.TensorT) -> bool:
    is_dynamic = (source.type, weights.type) == (schema.TensorType.FLOAT32, schema.TensorType.INT8)
    return is_dynamic and len(weights.quantization.scale) > 1


class TfliteLowering(Lowering):
    def __init__(self, metadata: Mapping[str, bytes]) -> None:
        self.builder = _Builder()
        for name, content in metadata.items():
            self.builder.metadata(name, content)

    def write(self, inputs: Mapping[str, Node], outputs: Mapping[str, Node]) -> bytes:
        given = {
            node: self.builder.input(name, node.stored_shape, node.dtype, PIXELS if node.dtype == "uint8" else None)
            for name, node in inputs.items()
        }
        for name, tensor in zip(outputs, self._results(list(outputs.values()), given), strict=True):
            self.builder.output(name, tensor)
        return self.builder.finish()

    def constant(self, node: Node, values: Array) -> int:
        return self.builder.constant(values.reshape(node.stored_shape))

    def elementwise(self, node: Node, *inputs: int, kind: str) -> int:
        if kind in _WITH_OPTIONS:
            return self.builder.binary(_WITH_OPTIONS[kind], inputs[0], inputs[1])
        if kind == "arctan":
            return self._op("ATAN2", node, *inputs, self.builder.constant(np.ones(node.stored_shape), np.float32))
        return self._op(_RENAMED.get(kind, kind.upper()), node, *inputs)

    def where(self, node: Node, *inputs: int) -> int:
        return self._op("SELECT_V2", node, *inputs)

    def cast(self, node: Node, x: int) -> int:
        if node.dtype == "uint8":
            return self._op("QUANTIZE", node, self.builder.op("FLOOR", [x], node.stored_shape))
        return self._op("DEQUANTIZE" if node.inputs[0].dtype == "uint8" else "CAST", node, x)

    def reshape(self, node: Node, x: int) -> int:
        return x if node.stored_shape == node.inputs[0].stored_shape else self.builder.reshape(x, *node.stored_shape)

    def transpose(self, node: Node, x: int, order: Sequence[int]) -> int:
        return self.builder.transpose(x, *order)

    def slice(self, node: Node, x: int, axis: int, start: int) -> int:
        return self.builder.slice(x, [start if own == axis else 0 for own in range(len(node.shape))], node.shape)

    def gather(self, node: Node, x: int, indices: int, axis: int) -> int:
        return self._op("GATHER", node, x, indices, options=schema.GatherOptionsT(axis=axis))

    def pad(self, node: Node, x: int, amounts: Array) -> int:
        return self.builder.pad(x, amounts)

    def concatenate(self, node: Node, *inputs: int, axis: int) -> int:
        return self.builder.concat(inputs, axis)

    def reduce(self, node: Node, x: int, kind: str, axis: int) -> int:
        axes = self.builder.integers([axis])
        if kind != "argmax":
            return self._op(_REDUCTIONS[kind], node, x, axes, options=schema.ReducerOptionsT(keepDims=True))
        rows = self.builder.reshape(x, 1, *node.inputs[0].shape)  # ARG_MAX drops its axis, and must leave one
        options = schema.ArgMaxOptionsT(outputType=schema.TensorType.INT32)
        shape = (1, *node.shape[:axis], *node.shape[axis + 1 :])
        found = self.builder.op(
            "ARG_MAX", [rows, self.builder.integers([axis + 1])], shape, dtype="int32", options=options
        )
        return self.builder.reshape(self.builder.op("CAST", [found], shape), *node.shape)

    def descending(self, node: Node, x: int) -> int:
        values = self.builder.like(node)
        places = self.builder.tensor(node.shape, "int32")
        self.builder.operator("TOPK_V2", [x, self.builder.integers(node.shape[-1])], [values, places])
        return values

    def dense(self, node: Node, x: int, weights: Array) -> int:
        inputs = (x, self.builder.constant(weights.T), _NO_TENSOR)
        return self._op("FULLY_CONNECTED", node, *inputs, options=schema.FullyConnectedOptionsT())

    def matmul(self, node: Node, *inputs: int) -> int:
        return self._op("BATCH_MATMUL", node, *inputs, options=schema.BatchMatMulOptionsT())

    def resize(self, node: Node, x: int) -> int:
        size = self.builder.integers(node.shape[1:3])
        options = schema.ResizeBilinearOptionsT(halfPixelCenters=True)
        return self._op("RESIZE_BILINEAR", node, x, size, options=options, version=_HALF_PIXEL_RESIZE)

    def network(self, node: Node, x: int, content: bytes) -> list[int]:
        return self.builder.splice(content, x)

    def branch(self, node: Node, *inputs: int, region: Region) -> int:
        indices = []
        for result in region.results:
            with self.builder.subgraph(region.captured) as branch:
                branch.outputs = self._results([result], dict(zip(region.captured, branch.inputs, strict=True)))
            indices.append(branch.index)
        options = schema.IfOptionsT(thenSubgraphIndex=indices[0], elseSubgraphIndex=indices[1])
        return self._op("IF", node, *inputs, options=options)

    def loop(self, node: Node, *inputs: int, region: Region) -> list[int]:
        """A subgraph sees only its own inputs, so what the body captures goes round with the variables."""
        variables = region.parameters + region.captured
        with self.builder.subgraph(variables) as test:
            test.outputs = [self._copied(test.inputs[0])]
        with self.builder.subgraph(variables) as body:
            results = self._results(region.results, dict(zip(variables, body.inputs, strict=True)))
            body.outputs = results + body.inputs[len(results) :]
        outputs = [self.builder.like(variable) for variable in variables]
        options = schema.WhileOptionsT(condSubgraphIndex=test.index, bodySubgraphIndex=body.index)
        self.builder.operator("WHILE", inputs, outputs, options=options)
        return outputs

    def _results(self, results: Sequence[Node], given: Mapping[Node, int]) -> list[int]:
        """Each in a tensor of its own, even if it is an input, a constant or another result."""
        return [self._copied(tensor) for tensor in self.emit(results, given)]

    def _copied(self, x: int) -> int:
        return self.builder.reshape(x, *self.builder.shape_of(x))

    def _op(self, name: str, node: Node, *inputs: int, options: object = None, version: int = 0) -> int:
        output = self.builder.like(node)
        self.builder.operator(name, inputs, [output], options=options, version=version)
        return output
