"""An ONNX graph as torch calls, so that the reader of torch modules serves ONNX files too.

That reader already follows transposes and reshapes. The file itself stays the reference: a graph that is read wrongly
fails the comparison with it, and the file is then packed as it is.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

from asd_convert.graph.ir import UnsupportedGraph

_PLAIN: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Relu": functional.relu,
    "Sigmoid": torch.sigmoid,
    "HardSwish": functional.hardswish,
    "Tanh": torch.tanh,
    "Identity": lambda x: x,
    "Dropout": lambda x, *_: x,
    "GlobalAveragePool": lambda x: functional.adaptive_avg_pool2d(x, 1),
    "GlobalMaxPool": lambda x: functional.adaptive_max_pool2d(x, 1),
    "PRelu": lambda x, slopes: functional.prelu(x, slopes.flatten()),
    "MatMul": lambda x, weight: functional.linear(x, weight.T),
}


class OnnxModule(torch.nn.Module):
    """Takes NCHW, whichever layout the file has. The file's nodes must be in order."""

    def __init__(self, model: onnx.ModelProto, *, planar: bool) -> None:
        super().__init__()
        self.graph = model.graph
        self.planar = planar

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        values = {tensor.name: _tensor(tensor) for tensor in self.graph.initializer}
        values[self.graph.input[0].name] = planes if self.planar else planes.permute(0, 2, 3, 1)
        for node in self.graph.node:
            settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            try:
                inputs = [values[name] if name else None for name in node.input]
                values[node.output[0]] = _apply(node.op_type, inputs, settings)
            except (KeyError, IndexError, RuntimeError, TypeError, ValueError) as error:
                raise UnsupportedGraph(f"a form of the ONNX operator {node.op_type}") from error
        return values[self.graph.output[0].name]


def _tensor(stored: onnx.TensorProto) -> torch.Tensor:
    return torch.from_numpy(numpy_helper.to_array(stored).copy())


def _apply(kind: str, inputs: list[Any], settings: dict[str, Any]) -> Any:
    if kind in _PLAIN:
        return _PLAIN[kind](*inputs)
    if kind == "Constant":
        return _tensor(settings["value"])
    x = inputs[0]

    def given(position: int, name: str, default: Any = None) -> Any:
        """Older operator sets have as an attribute what newer ones have as an input."""
        if position < len(inputs) and inputs[position] is not None:
            return inputs[position].tolist()
        return settings.get(name, default)

    match kind:
        case "Conv":
            return _convolution(settings, *inputs)
        case "MaxPool" | "AveragePool":
            return _pooled(kind, x, settings)
        case "BatchNormalization":
            gain, shift, mean, variance = inputs[1:]
            return functional.batch_norm(x, mean, variance, gain, shift, eps=settings.get("epsilon", 1e-5))
        case "LayerNormalization" if settings.get("axis", -1) in (-1, x.ndim - 1):
            shift = inputs[2] if len(inputs) > 2 else None
            return functional.layer_norm(x, x.shape[-1:], inputs[1], shift, settings.get("epsilon", 1e-5))
        case "Gemm" if not settings.get("transA") and settings.get("alpha", 1) == settings.get("beta", 1) == 1:
            return functional.linear(x, inputs[1] if settings.get("transB") else inputs[1].T, *inputs[2:])
        case "Clip":
            return functional.hardtanh(x, given(1, "min", -math.inf), given(2, "max", math.inf))
        case "HardSigmoid" if math.isclose(settings.get("alpha", 0.2), 1 / 6, rel_tol=1e-5):
            return functional.hardsigmoid(x)
        case "LeakyRelu":
            return functional.leaky_relu(x, settings.get("alpha", 0.01))
        case "Gelu":
            return functional.gelu(x, approximate=settings.get("approximate", b"none").decode())
        case "ReduceMean":
            return x.mean(given(1, "axes"), keepdim=bool(settings.get("keepdims", 1)))
        case "Concat":
            return torch.cat(inputs, settings["axis"])
        case "Pad" if settings.get("mode", b"constant") == b"constant" and not given(2, "value"):
            return _padded(x, given(1, "pads"))
        case "Transpose":
            return x.permute(settings["perm"])
        case "Flatten":
            return x.reshape(math.prod(x.shape[: settings.get("axis", 1)]), -1)
        case "Reshape":
            return x.reshape([side or x.shape[axis] for axis, side in enumerate(given(1, "shape"))])
        case "Squeeze":
            return x.squeeze(given(1, "axes", list(range(x.ndim))))
        case "Unsqueeze":
            for axis in sorted(given(1, "axes")):
                x = x.unsqueeze(axis)
            return x
        # Exporters compute a reshape's sizes with these two, when the batch may have any size.
        case "Shape":
            return torch.tensor(x.shape[settings.get("start", 0) : settings.get("end")])
        case "Gather" if not settings.get("axis"):
            return x[inputs[1]]
    raise UnsupportedGraph(f"the ONNX operator {kind}")


def _pads(settings: dict[str, Any]) -> tuple[list[int], list[int]]:
    """Top and left, then bottom and right."""
    if settings.get("auto_pad", b"NOTSET") not in (b"NOTSET", b"VALID"):
        raise UnsupportedGraph("ONNX's automatic padding")
    pads = settings.get("pads", [0] * 4)
    return pads[:2], pads[2:]


def _convolution(settings: dict[str, Any], x: Any, weight: Any, bias: Any = None) -> Any:
    before, after = _pads(settings)
    if before != after:
        x = functional.pad(x, (before[1], after[1], before[0], after[0]))
        before = [0, 0]
    stride = settings.get("strides", 1)
    return functional.conv2d(x, weight, bias, stride, before, settings.get("dilations", 1), settings.get("group", 1))


def _pooled(kind: str, x: Any, settings: dict[str, Any]) -> Any:
    before, after = _pads(settings)
    window = settings["kernel_shape"]
    stride = settings.get("strides", 1)
    past_the_edge = bool(settings.get("ceil_mode")) or before != after
    if kind == "MaxPool":
        return functional.max_pool2d(x, window, stride, before, ceil_mode=past_the_edge)
    return functional.avg_pool2d(x, window, stride, before, past_the_edge, bool(settings.get("count_include_pad")))


def _padded(x: Any, pads: list[int]) -> Any:
    before = pads[:4]
    after = pads[4:]
    if x.ndim != 4:
        raise UnsupportedGraph("padding other than around a map")
    if not any(before[:2] + after[:2]):
        return functional.pad(x, (before[3], after[3], before[2], after[2]))
    if any(before[::3] + after[::3]):
        raise UnsupportedGraph("padding other than around a map")
    planes = functional.pad(x.permute(0, 3, 1, 2), (before[2], after[2], before[1], after[1]))
    return planes.permute(0, 2, 3, 1)
