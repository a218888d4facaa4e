"""Padding and sliding windows, as each framework spells them. Convolutions, pools and `pad` share these."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from asd_convert.graph.node import NO_PADS, Node, UnsupportedGraph, same_pads
from asd_convert.graph.operators.steps import OnnxStep, TfliteStep
from asd_convert.support.lazy import LazyModule

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import functional
else:
    functional = LazyModule("torch.nn.functional")

_TO_THE_END = 2**30


def torch_padded(node: Node, values: Tensor, fill: float = 0.0) -> Tensor:
    top, left, bottom, right = node.pads
    return functional.pad(values, (0, 0, left, right, top, bottom), value=fill) if any(node.pads) else values


def tflite_padded(step: TfliteStep, fill: float = 0.0) -> int:
    """The input, cropped where the node's pads are negative and padded where they are positive."""
    builder = step.builder
    amounts = np.array([(0, 0), step.node.pads[0::2], step.node.pads[1::2], (0, 0)])
    crop = np.maximum(-amounts, 0)
    growth = np.maximum(amounts, 0)
    x = step.x
    if crop.any():
        if step.any_size:
            raise UnsupportedGraph("cropping in a graph of any size")
        x = builder.slice(x, crop[:, 0].tolist(), builder.shape_of(x) - crop.sum(1))
    if not growth.any():
        return x
    if not fill:
        return builder.pad(x, growth)
    filler = np.array([fill], np.float32)
    quantization = builder.quantization_of(x)
    constant = builder.quantized_constant(filler, quantization) if quantization else builder.constant(filler)
    return builder.pad(x, growth, constant)


def tflite_window(step: TfliteStep, fill: float = 0.0) -> tuple[int, dict[str, int]]:
    """The input and options of a sliding window, padded by the operator itself where it can be."""
    node = step.node
    options = {"strideH": node.stride[0], "strideW": node.stride[1], "fusedActivationFunction": step.fused}
    is_same = node.pads != NO_PADS and node.pads == same_pads(step.builder.shape_of(step.x), node.kernel, node.stride)
    # tflite-runtime 2.14 computes SAME wrongly for a window that is narrower than its stride.
    if is_same and np.greater_equal(node.kernel, node.stride).all():
        return step.x, options | {"padding": schema.Padding.SAME}
    return tflite_padded(step, fill), options | {"padding": schema.Padding.VALID}


def onnx_window(step: OnnxStep) -> tuple[str, dict[str, Any]]:
    """The input and attributes of a sliding window. ONNX allows no negative pads there, so crops come first."""
    node = step.node
    x = step.planes()
    if min(node.pads) < 0:
        starts = [max(-amount, 0) for amount in node.pads[:2]]
        ends = [amount if amount < 0 else _TO_THE_END for amount in node.pads[2:]]
        x = step.builder.slice(x, starts, ends, axes=[2, 3])
    pads = [max(amount, 0) for amount in node.pads]
    return x, {"kernel_shape": node.kernel, "strides": node.stride, "pads": pads}
