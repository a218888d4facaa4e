"""Read a torch module by recording the calls of one forward pass.

torch keeps maps as NCHW and permutes or reshapes them freely, while the graph always has its channels last. So such
calls add no node. They are applied to a tensor of indices instead, which says where in the graph's tensor each element
lies. Only a call that computes something asks whether its input is planar or has its channels last.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from timm.models import VisionTransformer
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from asd_convert.graph.ir import Graph, Pads, UnsupportedGraph, same_pads
from asd_convert.graph.node import Pair, as_pair
from asd_convert.graph.operators.activations import CURVES
from asd_convert.graph.operators.clamps import CLAMPS
from asd_convert.graph.readers.base import Reader
from asd_convert.graph.readers.transformer import read_transformer
from asd_runtime.arrays import Array

_TO_PIXELS = (0, 2, 3, 1)
_TO_PLANES = (0, 3, 1, 2)
_RESHAPING = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"}
_PERMUTING = {"permute", "transpose", "movedim"}
_UNCHANGED = {"contiguous", "clone", "detach", "to", "float", "dropout", "dropout2d", "expand_as"}
_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "truediv": "divide"}
_ACTIVATIONS = {name: name for name in CLAMPS} | {curve.torch_name: name for name, curve in CURVES.items()}


def read_torch(graph: Graph, source: str, model: torch.nn.Module) -> str:
    """Append `model`, which takes NCHW, to the graph, reading the tensor `source`. Returns its output."""
    reader = Reader(graph)
    recorder = _Recorder(reader)
    output = recorder.record(model, recorder.made(source, planar=True))
    return reader.as_output(recorder.channels_last(output), output.ndim)


def to_numpy(tensor: torch.Tensor) -> Array:
    return tensor.detach().numpy()


def _optional(tensor: torch.Tensor | None, default: Any = None) -> Any:
    return default if tensor is None else to_numpy(tensor)


@dataclass(frozen=True)
class _View:
    """How a torch tensor shows the graph's tensor `name`."""

    name: str
    indices: torch.Tensor


def _in_order(indices: torch.Tensor) -> bool:
    return torch.equal(indices.flatten(), torch.arange(indices.numel(), dtype=indices.dtype))


class _Recorder(TorchFunctionMode):
    """Has an `on_` method for each torch function that it reads, with that function's parameters."""

    def __init__(self, reader: Reader) -> None:
        super().__init__()
        self.reader = reader
        self.graph = reader.graph
        self._views: dict[int, _View] = {}
        self._alive: list[torch.Tensor] = []  # holding a tensor keeps its id unique
        self._paused = False
        self._result = torch.zeros(0)  # of the call that is being read

    def record(self, model: torch.nn.Module, view: _View) -> torch.Tensor:
        example = self._remember(torch.zeros(view.indices.shape), view)
        with torch.no_grad(), self._transformers_intercepted(model), self:
            return model(example)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        makes_tensors = any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result))
        reads_ours = any(id(leaf) in self._views for leaf in tree_leaves((args, kwargs)))
        if makes_tensors and reads_ours and not self._paused:
            self._result = result
            self._remember(result, self._read_call(func, args, kwargs))
        return result

    def _read_call(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> _View:
        name = func.__name__.strip("_")
        if handler := getattr(self, f"on_{name}", None):
            return handler(*args, **kwargs)
        if name in _ARITHMETIC and not kwargs:
            return self._arithmetic(_ARITHMETIC[name], *args)
        if name in _ACTIVATIONS:
            return self._activated(args[0], _ACTIVATIONS[name])
        if name not in _UNCHANGED | _RESHAPING | _PERMUTING:
            raise UnsupportedGraph(f"the function {name}")
        view = self._view(args[0])
        if name in _PERMUTING:
            return _View(view.name, func(view.indices, *args[1:], **kwargs))
        return _View(view.name, view.indices.reshape(self._result.shape)) if name in _RESHAPING else view

    def _remember(self, tensor: torch.Tensor, view: _View) -> torch.Tensor:
        self._alive.append(tensor)
        self._views[id(tensor)] = view
        return tensor

    def _view(self, tensor: Any) -> _View:
        if id(tensor) not in self._views:
            raise UnsupportedGraph("a constant where a layer's input belongs")
        return self._views[id(tensor)]

    def made(self, name: str, *, planar: bool) -> _View:
        shape = self.reader.shape(name)
        indices = torch.arange(math.prod(shape), dtype=torch.int32).reshape(shape)
        return _View(name, indices.permute(_TO_PLANES) if planar else indices)

    def _result_view(self, name: str, *, planar: bool) -> _View:
        return _View(name, self.made(name, planar=planar).indices.reshape(self._result.shape))

    def _is_planar(self, tensor: Any) -> bool:
        view = self._view(tensor)
        if view.indices.ndim != 4 or not _in_order(view.indices.permute(_TO_PIXELS)):
            return False
        return view.indices.shape[1] == self.reader.shape(view.name)[-1]

    def _name(self, tensor: Any, *, planar: bool) -> str:
        view = self._view(tensor)
        indices = view.indices.permute(_TO_PIXELS) if planar else view.indices
        if not _in_order(indices):
            raise UnsupportedGraph("a shuffle of channels or positions")
        return self.reader.reshaped(view.name, indices.shape)

    def channels_last(self, tensor: Any) -> str:
        return self._name(tensor, planar=False)

    def _planes(self, tensor: Any) -> str:
        return self._name(tensor, planar=True)

    @contextlib.contextmanager
    def _transformers_intercepted(self, model: torch.nn.Module) -> Iterator[None]:
        """A transformer's body is read from its structure, which allows rewrites that single calls would hide."""
        transformers = [module for module in model.modules() if isinstance(module, VisionTransformer)]
        for module in transformers:
            vars(module)["forward_features"] = functools.partial(self._transformer_body, module)
        try:
            yield
        finally:
            for module in transformers:
                del vars(module)["forward_features"]

    def _transformer_body(self, model: VisionTransformer, x: torch.Tensor, **_: Any) -> torch.Tensor:
        def read_module(source: str, module: torch.nn.Module) -> str:
            inner = _Recorder(self.reader)
            return inner.channels_last(inner.record(module, inner.made(source, planar=False)))

        self._paused = True
        view = self.made(read_transformer(self.reader, self._planes(x), model, read_module), planar=False)
        self._paused = False
        return self._remember(torch.zeros(view.indices.shape), view)

    def _activated(self, x: Any, activation: str) -> _View:
        view = self._view(x)
        return _View(self.graph.add_activation(view.name, activation), view.indices)

    def _arithmetic(self, kind: str, left: Any, right: Any) -> _View:
        planar = all(self._is_planar(side) for side in (left, right) if id(side) in self._views)

        def operand(side: Any) -> str | Array:
            if id(side) in self._views:
                return self._name(side, planar=planar)
            values = to_numpy(torch.as_tensor(side, dtype=torch.float64))
            return np.array(values, ndmin=4).transpose(_TO_PIXELS) if planar else values

        return self._result_view(self.reader.arithmetic(kind, operand(left), operand(right)), planar=planar)

    def _pool_pads(self, x: Any, window: Pair, stride: Pair, padding: Any) -> Pads:
        """With `ceil_mode`, the last window may reach further past the edge."""
        before = as_pair(padding)
        after = []
        for axis in (0, 1):
            covered = (self._result.shape[2 + axis] - 1) * stride[axis] + window[axis]
            after.append(max(covered - before[axis] - x.shape[2 + axis], before[axis]))
        return (*before, *as_pair(after))

    def on_conv2d(
        self,
        x: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> _View:
        source = self._planes(x)
        if padding == "same":
            pads = same_pads(self.reader.shape(source), as_pair(weight.shape[2:]), 1)
        else:
            sides = as_pair(0 if padding == "valid" else padding)
            pads = (*sides, *sides)
        filters = to_numpy(weight).transpose(_TO_PIXELS)
        return self.made(self.reader.convolution(source, filters, _optional(bias), stride, pads, dilation), planar=True)

    def on_linear(self, x: Any, weight: Any, bias: Any = None) -> _View:
        view = self._view(x)
        matrix = to_numpy(weight)
        if x.ndim == 2:  # a map may have been flattened channel by channel: reorder the weights instead
            source = self.reader.reshaped(view.name, x.shape)
            matrix = matrix[:, view.indices.flatten().argsort().numpy()]
        else:
            source = self.channels_last(x)
        return self._result_view(self.reader.linear(source, matrix, _optional(bias)), planar=False)

    def on_batch_norm(self, x: Any, mean: Any, variance: Any, *, weight: Any, bias: Any, eps: float, **_: Any) -> _View:
        if mean is None or x.ndim == 3:
            raise UnsupportedGraph("a batch norm of tokens, or without running statistics")
        planar = x.ndim == 4
        gain = _optional(weight, 1.0) / np.sqrt(to_numpy(variance).astype(np.float64) + eps)
        shift = _optional(bias, 0.0) - to_numpy(mean) * gain
        return self._result_view(self.reader.affine(self._name(x, planar=planar), gain, shift), planar=planar)

    def on_layer_norm(self, x: Any, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> _View:
        if len(shape) != 1:
            raise UnsupportedGraph("a layer norm over positions")
        normalised = self.reader.layer_norm(self.channels_last(x), _optional(weight, 1.0), _optional(bias, 0.0), eps)
        return self._result_view(normalised, planar=False)

    def on_hardtanh(self, x: Any, min_val: float = -1, max_val: float = 1, inplace: bool = False) -> _View:
        for name, clamp in CLAMPS.items():
            if (clamp.low, clamp.high) == (min_val, max_val):
                return self._activated(x, name)
        raise UnsupportedGraph(f"a clamp from {min_val} to {max_val}")

    def on_gelu(self, x: Any, approximate: str = "none") -> _View:
        return self._activated(x, "gelu_tanh" if approximate == "tanh" else "gelu")

    def on_leaky_relu(self, x: Any, negative_slope: Any = 0.01, inplace: bool = False) -> _View:
        view = self._view(x)
        return _View(self.reader.leaky_relu(view.name, negative_slope), view.indices)

    def on_prelu(self, x: Any, weight: Any) -> _View:
        return self.on_leaky_relu(x, to_numpy(weight))

    def on_softmax(self, x: Any, dim: int, *_: Any, **__: Any) -> _View:
        if dim % x.ndim != x.ndim - 1:
            raise UnsupportedGraph("a softmax that is not over the last axis")
        return self._result_view(self.graph.add("softmax", self.channels_last(x)), planar=False)

    def on_cat(self, tensors: Any, dim: int = 0) -> _View:
        rank = self._result.ndim
        planar = rank == 4 and dim % rank == 1
        if not planar and dim % rank != rank - 1:
            raise UnsupportedGraph("a concatenation of positions")
        joined = self.reader.concat([self._name(tensor, planar=planar) for tensor in tensors])
        return self._result_view(joined, planar=planar)

    def on_getitem(self, x: Any, key: Any) -> _View:
        view = self._view(x)
        indices = view.indices[key]
        if indices.numel() == view.indices.numel():
            return _View(view.name, indices)
        shape = self.reader.shape(view.name)
        first = int(indices.min())
        whole_tokens = len(shape) == 3 and first % shape[-1] == 0 and indices.numel() % shape[-1] == 0
        if not whole_tokens or int(indices.max()) - first + 1 != indices.numel():
            raise UnsupportedGraph("a slice of channels or pixels")
        taken = self.graph.add("take_tokens", view.name, start=first // shape[-1], count=indices.numel() // shape[-1])
        return _View(taken, indices - first)

    def on_pad(self, x: Any, pad: Any, mode: str = "constant", value: float | None = None) -> _View:
        if mode != "constant" or value or len(pad) != 4:
            raise UnsupportedGraph("padding other than zeros around a map")
        left, right, top, bottom = (int(amount) for amount in pad)
        return self.made(self.graph.add("pad", self._planes(x), pads=(top, left, bottom, right)), planar=True)

    def on_max_pool2d(
        self, x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, *_: Any, **__: Any
    ) -> _View:
        if as_pair(dilation) != (1, 1):
            raise UnsupportedGraph("a dilated pool")
        window = as_pair(kernel_size)
        stride = as_pair(stride or kernel_size)
        pads = self._pool_pads(x, window, stride, padding)
        return self.made(
            self.graph.add("maxpool", self._planes(x), window=window, stride=stride, pads=pads), planar=True
        )

    def on_avg_pool2d(
        self,
        x: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: None = None,
    ) -> _View:
        source = self._planes(x)
        window = as_pair(kernel_size)
        stride = as_pair(stride or kernel_size)
        pads = self._pool_pads(x, window, stride, padding)
        counted = count_include_pad and any(as_pair(padding))  # what ceil_mode adds never counts
        pooled = self.graph.add_average_pool(
            source, self.reader.shape(source), window, stride, pads, count_padding=counted
        )
        return self.made(pooled, planar=True)

    def on_adaptive_avg_pool2d(self, x: Any, output_size: Any) -> _View:
        window = self._adaptive_window(x)
        if window == (1, 1):
            return self._view(x)
        return self.on_avg_pool2d(x, window)

    def on_adaptive_max_pool2d(self, x: Any, *_: Any, **__: Any) -> _View:
        return self.on_max_pool2d(x, self._adaptive_window(x))

    def _adaptive_window(self, x: Any) -> Pair:
        window, rest = np.divmod(x.shape[2:], self._result.shape[2:])
        if rest.any():
            raise UnsupportedGraph("adaptive pooling with uneven windows")
        return as_pair(window.tolist())

    def on_mean(self, x: Any, dim: Any = (), keepdim: bool = False) -> _View:
        planar = self._is_planar(x)
        axes = [_TO_PLANES[axis] if planar else axis for axis in np.atleast_1d(dim)]
        return self._result_view(self.reader.mean(self._name(x, planar=planar), axes), planar=False)
