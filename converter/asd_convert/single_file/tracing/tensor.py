"""A stand-in for a numpy array, which records what is done to it.

It has what the runtime's formulas use, and raises TypeError for the rest. Slices are copies, not views. Indices, such
as `argmax` gives, are float32 like every other number.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.lib.stride_tricks import sliding_window_view

from asd_convert.single_file.tracing.node import Node, Shape

FLOAT = "float32"
_STORED_TYPES = ("bool", "uint8", "int32")  # every other type is traced as float32


class Tensor(NDArrayOperatorsMixin):
    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.node.dtype)

    @property
    def T(self) -> Tensor:
        return self.transpose(*reversed(range(self.ndim)))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("a traced value is unknown until the file runs, so Python cannot branch on it")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a traced value is unknown until the file runs, so it cannot become an array")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (), **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        if name not in _UFUNCS or options:
            return NotImplemented
        result = _UFUNCS[name](*inputs)
        for target in out:
            if isinstance(target, Tensor):
                target.node = result.node
        return result

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _FUNCTIONS[function](*arguments, **options) if function in _FUNCTIONS else NotImplemented

    def __getitem__(self, key: Any) -> Tensor:
        parts = list(key) if isinstance(key, tuple) else [key]
        if sum(np.ndim(part) > 0 for part in parts if not isinstance(part, Tensor)) > 1:
            raise TypeError("only one axis of a traced value can be indexed by an array")
        unnamed = self.ndim - sum(part is not None and part is not Ellipsis for part in parts)
        result = self
        axis = 0
        for part in parts:
            if part is Ellipsis:
                axis += unnamed
            elif part is None:
                result = _with_axis(result, axis)
                axis += 1
            else:
                indices = part if isinstance(part, Tensor) else np.arange(result.shape[axis])[part]
                result = result.take(indices, axis)
                axis += indices.ndim
        return Tensor(result.node)

    def __setitem__(self, key: tuple[Any, int], value: Tensor) -> None:
        """Only `x[..., channel] = value`."""
        others, channel = key
        if others is not Ellipsis:
            raise TypeError("only one index of a traced value's last axis can be assigned to")
        self.node = where(np.arange(self.shape[-1]) == channel % self.shape[-1], value[..., None], self).node

    def astype(self, dtype: Any) -> Tensor:
        """To uint8, values from 0 to 255 are rounded down."""
        name = np.dtype(dtype).name if np.dtype(dtype).name in _STORED_TYPES else FLOAT
        return Tensor(self.node) if name == self.node.dtype else primitive("cast", [self], self.shape, name)

    def reshape(self, *sizes: Any) -> Tensor:
        shape = _dummy(self.shape).reshape(*sizes).shape
        source = Tensor(self.node.inputs[0]) if self.node.op == "reshape" else self
        return Tensor(source.node) if shape == source.shape else primitive("reshape", [source], shape)

    def ravel(self) -> Tensor:
        return self.reshape(-1)

    def transpose(self, *order: int) -> Tensor:
        if self.node.op == "transpose":
            earlier = self.node.attributes["order"]
            return Tensor(self.node.inputs[0]).transpose(*(earlier[axis] for axis in order))
        shape = tuple(self.shape[axis] for axis in order)
        long_axes = [axis for axis in order if self.shape[axis] > 1]
        if long_axes == sorted(long_axes):
            return self.reshape(shape)
        return primitive("transpose", [self], shape, order=order)

    def take(self, indices: Any, axis: int) -> Tensor:
        """Traced indices must be in range."""
        before = self.shape[:axis]
        after = self.shape[axis + 1 :]
        flat = indices.ravel()
        shape = (*before, flat.size, *after)
        if isinstance(flat, Tensor) or (np.diff(flat) != 1).any():
            flat = flat.astype(np.int32)
            taken = primitive("gather", [self, as_tensor(flat)], shape, axis=axis)
        elif shape == self.shape:
            taken = self
        else:
            taken = primitive("slice", [self], shape, axis=axis, start=int(flat[0]))
        return taken.reshape((*before, *indices.shape, *after))

    def clip(self, low: Any, high: Any) -> Tensor:
        return _UFUNCS["minimum"](_UFUNCS["maximum"](self, low), high)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self._reduced("sum", axis, keepdims)

    def max(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self._reduced("max", axis, keepdims)

    def min(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self._reduced("min", axis, keepdims)

    def argmax(self, axis: int | None = None) -> Tensor:
        return self._reduced("argmax", axis, keepdims=False)

    def any(self, axis: int | None = None) -> Tensor:
        return self.max(axis) > 0

    def all(self, axis: int | None = None) -> Tensor:
        return self.min(axis) > 0

    def mean(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self.sum(axis, keepdims) / (self.size if axis is None else self.shape[axis])

    def std(self) -> Tensor:
        return np.sqrt(((self - self.mean()) ** 2).mean())

    def _reduced(self, kind: str, axis: int | None, keepdims: bool) -> Tensor:
        if axis is None:
            return self.ravel()._reduced(kind, 0, keepdims=False).reshape((1,) * self.ndim if keepdims else ())
        axis = normalize_axis_index(axis, self.ndim)
        before = self.shape[:axis]
        after = self.shape[axis + 1 :]
        kept = primitive("reduce", [_number(self)], (*before, 1, *after), kind=kind, axis=axis)
        return kept if keepdims else kept.reshape((*before, *after))


def primitive(op: str, inputs: Sequence[Tensor], shape: Sequence[int], dtype: str = "", **attributes: Any) -> Tensor:
    """Record one operation. Its type is by default that of its first input."""
    nodes = tuple(tensor.node for tensor in inputs)
    return Tensor(Node(op, nodes, tuple(map(int, shape)), dtype or nodes[0].dtype, attributes))


def as_tensor(value: Any) -> Tensor:
    """A tensor itself, a list with tensors in it, or a constant."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, (list, tuple)) and any(isinstance(item, Tensor) for item in value):
        return _stack(value)
    array = np.asarray(value)
    if array.dtype.name not in _STORED_TYPES:
        array = array.astype(FLOAT)
    return primitive("constant", [], array.shape, array.dtype.name, values=array)


def where(condition: Any, chosen: Any, otherwise: Any) -> Tensor:
    inputs = [as_tensor(condition), _number(chosen), _number(otherwise)]
    return primitive("where", inputs, np.broadcast_shapes(*(tensor.shape for tensor in inputs)), FLOAT)


def _number(value: Any) -> Tensor:
    return as_tensor(value.astype(FLOAT) if isinstance(value, (Tensor, np.ndarray)) else value).astype(FLOAT)


def _dummy(shape: Sequence[int]) -> Any:
    """An array without memory, to ask numpy about shapes."""
    return np.broadcast_to(np.float32(0), shape)


def _with_axis(x: Tensor, axis: int) -> Tensor:
    return x.reshape(np.expand_dims(_dummy(x.shape), axis).shape)


def _elementwise(kind: str, *operands: Any) -> Tensor:
    inputs = [as_tensor(operand) if kind in _LOGIC else _number(operand) for operand in operands]
    shape = np.broadcast_shapes(*(tensor.shape for tensor in inputs))
    return primitive("elementwise", inputs, shape, "bool" if kind in _LOGIC + _COMPARISONS else FLOAT, kind=kind)


def _square(x: Tensor, exponent: float = 2) -> Tensor:
    if exponent != 2:
        raise TypeError("a traced value can only be squared")
    return x * x


def _arctan2(y: Tensor, x: Tensor) -> Tensor:
    """From the arctangent, which is all that ONNX has."""
    angle = _elementwise("arctan", y / np.maximum(abs(x), 1e-20))
    return where(x < 0, where(y < 0, -np.pi, np.pi) - angle, angle)


def _matmul(first: Any, second: Any) -> Tensor:
    left = _number(first)
    right = _number(second)
    if right.ndim == 1:
        return _matmul(left, second[:, None])[..., 0]
    if left.ndim == 1:
        return _matmul(first[None], second)[..., 0, :]
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, left.shape[-2], right.shape[-1])
    if isinstance(second, np.ndarray) and math.prod(right.shape[:-2]) == 1:
        weights = second.reshape(second.shape[-2:]).astype(FLOAT)
        rows = left.reshape(-1, len(weights))
        return primitive("dense", [rows], (len(rows), shape[-1]), weights=weights).reshape(shape)
    operands = [x.reshape((1,) * (len(shape) - x.ndim) + x.shape) for x in (left, right)]
    return primitive("matmul", operands, shape)


def _reduceat(kind: str, x: Tensor, starts: Sequence[int]) -> Tensor:
    ends = [*starts[1:], len(x)]
    return _stack([getattr(x[start:end], kind)(0) for start, end in zip(starts, ends, strict=True)])


def _concatenate(values: Sequence[Any], axis: int = 0, dtype: Any = None) -> Tensor:
    parts = [as_tensor(value) for value in values]
    if dtype is not None or len({part.dtype for part in parts}) > 1:
        parts = [_number(part) for part in parts]
    axis = normalize_axis_index(axis, parts[0].ndim)
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return Tensor(parts[0].node) if len(parts) == 1 else primitive("concatenate", parts, shape, axis=axis)


def _stack(values: Sequence[Any], axis: int = 0) -> Tensor:
    return _concatenate([_with_axis(as_tensor(value), axis) for value in values], axis)


def _column_stack(values: Sequence[Tensor]) -> Tensor:
    return _concatenate([value.reshape(len(value), -1) for value in values], 1)


def _pad(x: Tensor, amounts: Sequence[tuple[int, int]], mode: Any = "constant") -> Tensor:
    if mode == "constant":
        shape = x.shape + np.sum(amounts, 1)
        return primitive("pad", [x], shape, amounts=np.array(amounts)) if np.any(amounts) else x
    if mode not in ("edge", "reflect"):
        raise TypeError("a traced value can only be padded with zeros or with its own values")
    for axis, (before, after) in enumerate(amounts):
        sources = np.pad(np.arange(x.shape[axis]), (before, after), mode)
        leading = [x.take(sources[:before], axis)] if before else []
        trailing = [x.take(sources[-after:], axis)] if after else []
        x = _concatenate([*leading, x, *trailing], axis)
    return x


def _sort(x: Tensor) -> Tensor:
    return -primitive("descending", [-x], x.shape)


@dataclass(frozen=True)
class _SlidingWindows:
    """Windows down the first axis. A graph has no views, so only those that a slice picks are copied."""

    source: Tensor
    length: int
    axis: int

    def __getitem__(self, picked: slice) -> Tensor:
        if self.axis != 0:
            raise TypeError("windows can only slide down a traced value's first axis")
        windows = self.source[sliding_window_view(np.arange(len(self.source)), self.length)[picked]]
        return windows.transpose(0, *range(2, windows.ndim), 1)


_ARITHMETIC = ("add", "subtract", "multiply", "divide", "maximum", "minimum")
_CURVES = ("absolute", "negative", "floor", "sqrt", "exp", "log", "tanh", "sin", "cos")
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal")
_LOGIC = ("bitwise_and", "bitwise_or", "invert")
_UFUNCS: dict[str, Callable[..., Tensor]] = {
    **{kind: functools.partial(_elementwise, kind) for kind in _ARITHMETIC + _CURVES + _COMPARISONS + _LOGIC},
    "power": _square,
    "square": _square,
    "log1p": lambda x: np.log(x + 1),
    "hypot": lambda x, y: np.sqrt(x * x + y * y),
    "arctan2": _arctan2,
    "matmul": _matmul,
    "add.reduceat": functools.partial(_reduceat, "sum"),
    "maximum.reduceat": functools.partial(_reduceat, "max"),
    "minimum.reduceat": functools.partial(_reduceat, "min"),
}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: where,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.column_stack: _column_stack,
    np.pad: _pad,
    np.sort: _sort,
    sliding_window_view: _SlidingWindows,
}
