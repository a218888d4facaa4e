"""What the readers share: layers that every framework has, in the graph's terms."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from asd_convert.graph.ir import INPUT, Graph, Pads, Shape, UnsupportedGraph
from asd_convert.graph.node import Pair, as_pair
from asd_convert.graph.operators import operator_of
from asd_runtime.arrays import Array


class Reader:
    """Appends to a graph. Each method takes tensors by name, and returns the name of the one that it makes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._shapes = {INPUT: graph.input_shape}

    def shape(self, name: str) -> Shape:
        for node in self.graph.nodes[len(self._shapes) - 1 :]:
            self._shapes[node.name] = operator_of(node).shape(node, [self._shapes[other] for other in node.inputs])
        return self._shapes[name]

    def reshaped(self, x: str, shape: Sequence[int]) -> str:
        """A vector, [1, width], becomes a map of 1 x 1, so that the operators and rewrites of maps serve it too."""
        leading = (1, 1, 1) if len(shape) == 2 else (1, *(int(size) for size in shape[1:-1]))
        if shape[0] != 1:
            raise UnsupportedGraph("tokens or windows that are moved into the batch")
        if len(leading) not in (2, 3):
            raise UnsupportedGraph(f"a tensor with {len(shape)} axes")
        return x if self.shape(x)[:-1] == leading else self.graph.add("reshape", x, leading=leading)

    def as_output(self, x: str, rank: int) -> str:
        return self.graph.add("reshape", x) if rank == 2 else x

    def convolution(
        self, x: str, weight: Array, bias: Array | None, stride: int | Pair, pads: Pads, dilation: int | Pair = 1
    ) -> str:
        """`weight` is [out, height, width, in / groups]."""
        channels = self.shape(x)[-1]
        if as_pair(dilation) != (1, 1):
            raise UnsupportedGraph("a dilated convolution")
        if weight.shape[-1] != channels and (weight.shape[-1], len(weight)) != (1, channels):
            raise UnsupportedGraph("a grouped convolution")
        op = "conv" if weight.shape[-1] == channels else "depthwise"
        bias = np.zeros(len(weight)) if bias is None else bias
        return self.graph.add(op, x, weight=weight, bias=bias, stride=stride, pads=pads)

    def linear(self, x: str, weight: Array, bias: Array | None) -> str:
        """`weight` is [out, in]."""
        bias = np.zeros(len(weight)) if bias is None else bias
        return self.graph.add("linear", x, weight=weight[:, None, None, :], bias=bias)

    def affine(self, x: str, gain: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> str:
        """`x * gain + shift`, for constants that broadcast with the channels last."""
        shape = self.shape(x)
        gains = np.atleast_1d(np.asarray(gain, np.float64))
        shifts = np.atleast_1d(np.asarray(shift, np.float64))
        if np.broadcast_shapes(shape, gains.shape, shifts.shape) != shape:
            raise UnsupportedGraph("a constant larger than the tensor that it changes")
        if len(shape) == 4 and all(values.size == values.shape[-1] for values in (gains, shifts)):
            ones = np.ones(shape[-1])
            return self.graph.add_affine(x, ones * gains.ravel(), ones * shifts.ravel())
        if (gains != 1).any():
            x = self.graph.add("scale", x, weight=gains)
        return self.graph.add("offset", x, bias=shifts) if shifts.any() else x

    def arithmetic(self, kind: str, left: str | Array, right: str | Array) -> str:
        """`kind` is "add", "subtract", "multiply" or "divide". One operand may be a constant."""
        if kind == "subtract":
            return self.arithmetic("add", left, self.affine(right, -1) if isinstance(right, str) else -right)
        if kind == "divide":
            if isinstance(right, str):
                raise UnsupportedGraph("a division by a tensor")
            return self.arithmetic("multiply", left, 1 / right)
        if not isinstance(left, str):
            return self.arithmetic(kind, right, left)
        if not isinstance(right, str):
            return self.affine(left, shift=right) if kind == "add" else self.affine(left, gain=right)
        larger, smaller = sorted((left, right), key=lambda name: -math.prod(self.shape(name)))
        if np.broadcast_shapes(self.shape(larger), self.shape(smaller)) != self.shape(larger):
            raise UnsupportedGraph("two tensors that both broadcast")
        return self.graph.add(kind, larger, smaller)

    def layer_norm(self, x: str, gamma: ArrayLike, beta: ArrayLike, epsilon: float) -> str:
        normalised = self.graph.add("layer_norm", x, weight=np.ones(self.shape(x)[-1]), epsilon=epsilon)
        return self.affine(normalised, gamma, beta)

    def leaky_relu(self, x: str, slopes: ArrayLike) -> str:
        if np.size(slopes) not in (1, self.shape(x)[-1]):
            raise UnsupportedGraph("a PReLU with a slope for each pixel")
        return self.graph.add("prelu", x, weight=np.ones(self.shape(x)[-1]) * np.ravel(slopes))

    def mean(self, x: str, axes: Sequence[int]) -> str:
        """`axes` count with the channels last."""
        rank = len(self.shape(x))
        if sorted(axis % rank for axis in axes) != list(range(1, rank - 1)):
            raise UnsupportedGraph("a mean that is not over all positions")
        return self.graph.add("mean", x)

    def concat(self, inputs: Sequence[str]) -> str:
        return self.graph.add("concat", *inputs) if len(inputs) > 1 else inputs[0]
