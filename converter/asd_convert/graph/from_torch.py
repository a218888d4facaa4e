"""Read a torch CNN into a graph by recording the calls of one forward pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from asd_convert.graph.ir import Graph, Pads, UnsupportedGraph
from asd_runtime.arrays import Array


def read_torch(graph: Graph, source: str, model: torch.nn.Module) -> str:
    """Append `model` to the graph, reading the tensor `source`. Returns its output."""
    example = torch.zeros(graph.input_shape).permute(0, 3, 1, 2)
    recorder = _Recorder(graph)
    recorder.remember(example, source)
    with torch.no_grad(), recorder:
        output = model(example)
    return recorder.name(output)


def to_numpy(tensor: torch.Tensor) -> Array:
    return tensor.detach().numpy()


def _pads(padding: Any) -> Pads:
    if isinstance(padding, str):
        raise UnsupportedGraph(f"padding={padding!r}")
    rows, columns = _pair(padding)
    return rows, columns, rows, columns


class _Recorder(TorchFunctionMode):
    """Has an `on_` method for each torch function that it reads, with that function's parameters."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self._seen: dict[int, tuple[torch.Tensor, str]] = {}  # holding the tensor keeps its id unique

    def remember(self, tensor: torch.Tensor, name: str) -> None:
        self._seen[id(tensor)] = tensor, name

    def name(self, tensor: Any) -> str:
        if id(tensor) not in self._seen:
            raise UnsupportedGraph("a constant operand")
        return self._seen[id(tensor)][1]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        makes_tensors = any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result))
        if makes_tensors and any(id(leaf) in self._seen for leaf in tree_leaves((args, kwargs))):
            handler = getattr(self, "on_" + func.__name__.strip("_"), None)
            if handler is None:
                raise UnsupportedGraph(func.__name__)
            self.remember(result, handler(*args, **kwargs))
        return result

    def on_conv2d(
        self,
        x: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> str:
        depthwise = groups > 1 and groups == len(weight) == x.shape[1]
        if _pair(dilation)[0] != 1 or not (depthwise or groups == 1):
            raise UnsupportedGraph("a dilated or grouped convolution")
        return self.graph.add(
            "depthwise" if depthwise else "conv",
            self.name(x),
            weight=to_numpy(weight).transpose(0, 2, 3, 1),
            bias=np.zeros(len(weight)) if bias is None else to_numpy(bias),
            stride=_pair(stride)[0],
            pads=_pads(padding),
        )

    def on_batch_norm(self, x: Any, mean: Any, variance: Any, *, weight: Any, bias: Any, eps: float, **_: Any) -> str:
        if weight is None:
            raise UnsupportedGraph("batch norm without weights")
        gamma, beta = to_numpy(weight), to_numpy(bias)
        return self.graph.add_batch_norm(self.name(x), gamma, beta, to_numpy(mean), to_numpy(variance), eps)

    def on_relu(self, x: Any, inplace: bool = False) -> str:
        return self.graph.add("activation", self.name(x), activation="relu")

    def on_hardtanh(self, x: Any, min_val: float, max_val: float, inplace: bool = False) -> str:
        if (min_val, max_val) != (0, 6):
            raise UnsupportedGraph("hardtanh")
        return self.graph.add("activation", self.name(x), activation="relu6")

    def on_add(self, x: Any, other: Any) -> str:
        return self.graph.add("add", self.name(x), self.name(other))

    def on_cat(self, tensors: Any, dim: int = 0) -> str:
        if dim != 1:
            raise UnsupportedGraph("concatenation along a spatial axis")
        names = [self.name(tensor) for tensor in tensors]
        return self.graph.add("concat", *names) if len(names) > 1 else names[0]

    def on_max_pool2d(self, x: Any, kernel_size: Any, stride: Any, padding: Any = 0, *_: Any, **__: Any) -> str:
        window = tuple(_pair(kernel_size))
        return self.graph.add("maxpool", self.name(x), window=window, stride=_pair(stride)[0], pads=_pads(padding))

    def on_avg_pool2d(
        self,
        x: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: None = None,
    ) -> str:
        shape, step = (1, *x.shape[2:], x.shape[1]), _pair(stride or kernel_size)[0]
        return self.graph.add_average_pool(
            self.name(x), shape, _pair(kernel_size), step, _pads(padding), count_padding=count_include_pad
        )

    def on_adaptive_avg_pool2d(self, x: Any, output_size: Any) -> str:
        if tuple(_pair(output_size)) != (1, 1):
            raise UnsupportedGraph("adaptive pooling")
        return self.graph.add("mean", self.name(x))

    def on_flatten(self, x: Any, *_: Any) -> str:
        if x.numel() != x.shape[1]:
            raise UnsupportedGraph("flattening a feature map")
        return self.name(x)

    def on_dropout(self, x: Any, *_: Any, **__: Any) -> str:
        return self.name(x)
