"""Each primitive as standard ONNX operators."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, MutableSequence, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper, version_converter

from asd_convert.graph.builders.onnx import OnnxBuilder
from asd_convert.graph.ir import UnsupportedGraph
from asd_convert.single_file.tracing.lowering import Lowering
from asd_convert.single_file.tracing.node import Node, Region
from asd_runtime.arrays import Array

_RENAMED = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "absolute": "Abs",
    "negative": "Neg",
    "arctan": "Atan",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    "bitwise_and": "And",
    "bitwise_or": "Or",
    "invert": "Not",
}
_HALVED_TOGETHER = 8  # pixels


class _Builder(OnnxBuilder):
    """Adds subgraphs, and copies of other files. ONNX Runtime 1.19 and 1.20 need the nodes to have names."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers = itertools.count()
        self._constants: dict[tuple[str, bytes], str] = {}
        self._scope = self._graph

    def operator(self, name: str, inputs: Sequence[str], outputs: int, **attributes: Any) -> list[str]:
        names = [self._new_name() for _ in range(outputs)]
        self._scope.node.append(helper.make_node(name, inputs, names, name=names[0], **attributes))
        return names

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        """ONNX Runtime lays out only the weights that a subgraph holds itself, which halves a network's time.

        Float16 weights can still be shared, since their Cast is folded into each subgraph as the file loads.
        """
        tensor = numpy_helper.from_array(np.asarray(values, dtype))
        holder = self._graph if tensor.data_type == onnx.TensorProto.FLOAT16 else self._scope
        key = (holder.name, tensor.SerializeToString())
        if key not in self._constants:
            tensor.name = self._constants[key] = self._new_name()
            holder.initializer.append(tensor)
        return self._constants[key]

    def declare(
        self, values: MutableSequence[onnx.ValueInfoProto], shape: Sequence[int], dtype: str, name: str = ""
    ) -> str:
        """Append a tensor to a graph's inputs or outputs, and return its name."""
        name = name or self._new_name()
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        values.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[onnx.GraphProto]:
        """Inside the block, operators go into a new subgraph."""
        outer = self._scope
        self._scope = onnx.GraphProto(name=self._new_name())
        yield self._scope
        self._scope = outer

    def splice(self, content: bytes, source: str) -> list[str]:
        """Copy another file's operators, which then read `source`. Returns its outputs."""
        model = onnx.load_from_string(content)
        self.require_opset(opset_of(model))
        if opset_of(model) < self._opset:
            try:
                model = version_converter.convert_version(model, self._opset)
            except (RuntimeError, version_converter.ConvertError) as error:
                raise UnsupportedGraph(f"an operator that cannot move to opset {self._opset}") from error
        names = {"": "", model.graph.input[0].name: source}
        names |= {tensor.name: self.constant(numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}
        for node in model.graph.node:
            if node.domain or any(attribute.HasField("g") for attribute in node.attribute):
                raise UnsupportedGraph(f"the operator {node.op_type}")
            names |= {name: self._new_name() for name in node.output if name}
            inputs = [names[name] for name in node.input]
            outputs = [names[name] for name in node.output]
            self._scope.node.add(
                name=self._new_name(), op_type=node.op_type, input=inputs, output=outputs, attribute=node.attribute
            )
        return [names[output.name] for output in model.graph.output]

    def _new_name(self) -> str:
        return f"t{next(self._numbers)}"


def opset_of(model: onnx.ModelProto) -> int:
    return next(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx"))


class OnnxLowering(Lowering):
    def __init__(self) -> None:
        self.builder = _Builder()

    def write(self, inputs: Mapping[str, Node], outputs: Mapping[str, Node]) -> bytes:
        given = {node: self.builder.input(name, node.stored_shape, node.dtype) for name, node in inputs.items()}
        for (name, node), tensor in zip(outputs.items(), self.emit(list(outputs.values()), given), strict=True):
            self.builder.output(name, tensor, node.stored_shape, node.dtype)
        return self.builder.finish()

    def constant(self, node: Node, values: Array) -> str:
        return self.builder.constant(values.reshape(node.stored_shape))

    def elementwise(self, node: Node, *inputs: str, kind: str) -> str:
        return self.builder.op(_RENAMED.get(kind, kind.title()), *inputs)

    def where(self, node: Node, *inputs: str) -> str:
        return self.builder.op("Where", *inputs)

    def cast(self, node: Node, x: str) -> str:
        return self.builder.cast(x, node.dtype)

    def reshape(self, node: Node, x: str) -> str:
        return x if node.stored_shape == node.inputs[0].stored_shape else self.builder.reshape(x, *node.stored_shape)

    def transpose(self, node: Node, x: str, order: Sequence[int]) -> str:
        return self.builder.op("Transpose", x, perm=order)

    def slice(self, node: Node, x: str, axis: int, start: int) -> str:
        return self.builder.slice(x, [start], [start + node.shape[axis]], [axis])

    def gather(self, node: Node, x: str, indices: str, axis: int) -> str:
        return self.builder.op("Gather", x, indices, axis=axis)

    def pad(self, node: Node, x: str, amounts: Array) -> str:
        return self.builder.op("Pad", x, self.builder.integers(amounts.T.ravel()))

    def concatenate(self, node: Node, *inputs: str, axis: int) -> str:
        return self.builder.op("Concat", *inputs, axis=axis)

    def reduce(self, node: Node, x: str, kind: str, axis: int) -> str:
        if kind == "argmax":
            return self.builder.cast(self.builder.op("ArgMax", x, axis=axis), node.dtype)
        return self.builder.op(f"Reduce{kind.title()}", x, self.builder.integers([axis]))

    def descending(self, node: Node, x: str) -> str:
        return self.builder.operator("TopK", [x, self.builder.integers(node.shape[-1:])], 2)[0]

    def dense(self, node: Node, x: str, weights: Array) -> str:
        return self.matmul(node, x, self.builder.constant(weights))

    def matmul(self, node: Node, *inputs: str) -> str:
        return self.builder.op("MatMul", *inputs)

    def resize(self, node: Node, x: str) -> str:
        _, height, width, _ = node.shape
        if node.inputs[0].shape[1:3] == (2 * height, 2 * width):
            return self._halved(x, height, width)
        return self.builder.op("Resize", x, "", "", self.builder.integers(node.shape), mode="linear")

    def network(self, node: Node, x: str, content: bytes) -> list[str]:
        return self.builder.splice(content, x)

    def branch(self, node: Node, condition: str, *captured: str, region: Region) -> str:
        branches = []
        for result in region.results:
            with self.builder.subgraph() as branch:
                self._yield(branch, self.emit([result], dict(zip(region.captured, captured, strict=True)))[0], node)
            branches.append(branch)
        return self.builder.op("If", condition, then_branch=branches[0], else_branch=branches[1])

    def loop(self, node: Node, *inputs: str, region: Region) -> list[str]:
        """The first variable says whether to go on. Loop does not return it."""
        count = len(region.parameters)
        given = dict(zip(region.captured, inputs[count:], strict=True))
        with self.builder.subgraph() as body:
            self.builder.declare(body.input, (), "int64")  # the iteration's number
            for parameter in region.parameters:
                given[parameter] = self.builder.declare(body.input, parameter.stored_shape, parameter.dtype)
            for result, tensor in zip(region.results, self.emit(region.results, given), strict=True):
                self._yield(body, tensor, result)
        return ["", *self.builder.operator("Loop", ["", *inputs[:count]], count - 1, body=body)]

    def _yield(self, graph: onnx.GraphProto, x: str, node: Node) -> None:
        self.builder.declare(graph.output, node.stored_shape, node.dtype, self.builder.op("Identity", x))

    def _halved(self, x: str, height: int, width: int) -> str:
        """An 8-bit convolution over runs of pixels. Resize takes 2.5 times as long, and rounds down."""
        builder = self.builder
        run = math.gcd(width, _HALVED_TOGETHER)
        pairs = np.kron(np.eye(run).repeat(2, 1), np.eye(3))
        filters = builder.constant(pairs[:, :, None, None].repeat(2, 2), np.int8)
        whole = [builder.constant(1, np.float32), builder.constant(0, np.uint8)]
        quarter = [builder.constant(0.25, np.float32), builder.constant(0, np.int8)]
        planes = builder.op("Transpose", builder.reshape(x, 1, 2 * height, -1, 6 * run), perm=(0, 3, 1, 2))
        means = builder.op("QLinearConv", planes, *whole, filters, *quarter, *whole, strides=(2, 1))
        return builder.reshape(builder.op("Transpose", means, perm=(0, 2, 3, 1)), 1, height, width, 3)
