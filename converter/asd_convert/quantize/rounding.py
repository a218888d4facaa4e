"""Round weights so that a layer's output, rather than each weight, stays close.

Each tap's rounding error is handed on to the taps that are correlated with it (GPTQ: Frantar et al., 2022),
and what remains on average goes into the bias (bias correction: Nagel et al., 2019).
"""

from __future__ import annotations

import numpy as np
import torch

from asd_convert.graph.ir import Node
from asd_convert.graph.scheme import Int8Weights
from asd_convert.quantize.statistics import Moments
from asd_runtime.arrays import Array

_LARGEST_INTEGER = 127
# Without VNNI, ONNX Runtime on x86 sums neighbouring uint8 x int8 products in 16 bits, with saturation.
# 255 * 128 fits, so neighbours of one sign may total 128. That costs far less than 7-bit weights.
LARGEST_PAIR = 128
_DAMPING = 0.02
_BLOCK = 64
_DEPTHWISE_TRIALS = np.linspace(1, 1.25, 24, dtype=np.float32)


def round_weights(node: Node, moments: Moments, smallest_scale: Array, *, limit_pairs: bool) -> Int8Weights:
    """Round one layer.

    Args:
        node: The layer.
        moments: Of the windows that its filters see.
        smallest_scale: For each output channel.
        limit_pairs: Keep neighbouring weights within `LARGEST_PAIR`.
    """
    weight = node.weight.reshape(len(node.weight), -1)
    limit_pairs = limit_pairs and node.op != "depthwise"
    scales = np.maximum(_tightest_scales(weight, limit_pairs), smallest_scale).astype(np.float32)
    if moments.covariance is None:
        integers = np.rint(weight / scales[:, None])
    elif node.op == "depthwise":
        integers, scales = _round_depthwise(weight, scales, moments.covariance)
    else:
        integers = _round_in_turn((weight / scales[:, None])[None], moments.covariance, limit_pairs=limit_pairs)[0]
    mean_error = ((weight - integers * scales[:, None]) * moments.mean).sum(1)
    bias = (node.bias + mean_error).astype(np.float32)
    return Int8Weights(integers.astype(np.int8).reshape(node.weight.shape), scales, bias)


def _round_depthwise(weight: Array, tightest: Array, covariance: Array) -> tuple[Array, Array]:
    """Each filter's integers and scale. With few taps, a lucky scale rounds much better, so several are tried."""
    scales = tightest[:, None] * _DEPTHWISE_TRIALS
    exact = weight[:, None] / scales[..., None]
    rounded = _round_in_turn(exact, covariance, limit_pairs=False)
    errors = (rounded - exact) * scales[..., None]
    best = ((errors @ covariance) * errors).sum(-1).argmin(1)
    channels = np.arange(len(weight))
    return rounded[channels, best], scales[channels, best]


def _tightest_scales(weight: Array, limit_pairs: bool) -> Array:
    scales = np.abs(weight).max(1) / _LARGEST_INTEGER
    if limit_pairs and weight.shape[1] > 1:
        pairs = weight[:, :-1:2] + weight[:, 1::2]
        scales = np.maximum(scales, np.abs(pairs).max(1) / (LARGEST_PAIR - 0.01))
    return scales


def _round_in_turn(exact: Array, covariance: Array, *, limit_pairs: bool) -> Array:
    """Round [groups, filters, taps], the most active taps first."""
    taps = exact.shape[2]
    order = np.argsort(-np.einsum("gtt->t", covariance), kind="stable")
    handover = _handover(covariance[:, order][:, :, order])
    remaining = np.ascontiguousarray(exact.transpose(2, 0, 1)[order], np.float32)
    integers = np.zeros((taps + 1, *remaining.shape[1:]), np.float32)  # the spare row partners an odd last tap
    for start in range(0, taps, _BLOCK):
        stop = min(start + _BLOCK, taps)
        errors = np.zeros((len(exact), stop - start, exact.shape[1]), np.float32)
        for turn in range(start, stop):
            wanted = remaining[turn] - (handover[:, None, start:stop, turn] @ errors)[:, 0]
            integer = np.rint(wanted)
            if limit_pairs:
                partner = integers[order[turn] ^ 1]
                integer = np.maximum(np.minimum(integer, LARGEST_PAIR - partner), -LARGEST_PAIR - partner)
            integer = np.maximum(np.minimum(integer, _LARGEST_INTEGER), -_LARGEST_INTEGER)
            integers[order[turn]] = integer
            errors[:, turn - start] = wanted - integer
        remaining[stop:] -= (handover[:, start:stop, stop:].transpose(0, 2, 1) @ errors).transpose(1, 0, 2)
    return integers[:taps].transpose(1, 2, 0)


def _handover(covariance: Array) -> Array:
    """[groups, from, to]: the share of one tap's error that a later tap should absorb."""
    matrix = torch.tensor(covariance, dtype=torch.float64)
    level = matrix.diagonal(dim1=1, dim2=2).mean(1).clamp_min(1e-30)[:, None, None]
    matrix.div_(level).add_(_DAMPING * torch.eye(matrix.shape[1]))
    # Factoring the reversed matrix gives the inverse's Cholesky factor without forming the inverse.
    matrix = matrix.flip(1, 2)
    upper = torch.linalg.cholesky(matrix).float().flip(1, 2)
    factor = torch.linalg.solve_triangular(upper, torch.eye(matrix.shape[1]), upper=True)
    return np.asarray(factor / factor.diagonal(dim1=1, dim2=2)[..., None])
