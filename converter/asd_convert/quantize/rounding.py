"""Round weights so that a layer's output, rather than each weight, stays close.

Each tap's rounding error is handed on to the taps that are correlated with it (Frantar et al., GPTQ, 2022),
and what remains on average goes into the bias.
"""

from __future__ import annotations

import numpy as np
import torch

from asd_convert.graph.ir import Node
from asd_convert.graph.scheme import Int8Weights
from asd_convert.quantize.statistics import Moments
from asd_runtime.arrays import Array

_LARGEST_CODE = 127
# Without VNNI, ONNX Runtime on x86 sums neighbouring uint8 x int8 products in 16 bits, with saturation.
# 255 * 128 fits, so neighbours of one sign may total 128. That costs far less than 7-bit weights.
LARGEST_PAIR = 128
_DAMPING = 0.02
_BLOCK = 64
_DEPTHWISE_STEPS = np.linspace(1, 1.25, 24, dtype=np.float32)  # with few taps, a lucky step rounds much better


def round_weights(node: Node, moments: Moments, smallest_step: Array, *, limit_pairs: bool) -> Int8Weights:
    weight = node.weight.reshape(len(node.weight), -1)
    limit_pairs = limit_pairs and node.op != "depthwise"
    steps = np.maximum(_tightest_steps(weight, limit_pairs), smallest_step).astype(np.float32)
    if node.op == "depthwise":
        tried = steps[:, None] * _DEPTHWISE_STEPS
        exact = weight[:, None] / tried[..., None]
        rounded = _round_in_turn(exact, moments.covariance, limit_pairs=False)
        errors = (rounded - exact) * tried[..., None]
        best = np.arange(len(weight)), ((errors @ moments.covariance) * errors).sum(-1).argmin(1)
        codes, steps = rounded[best], tried[best]
    else:
        codes = _round_in_turn((weight / steps[:, None])[None], moments.covariance, limit_pairs=limit_pairs)[0]
    bias = node.bias + ((weight - codes * steps[:, None]) * moments.mean).sum(1)
    return Int8Weights(codes.astype(np.int8).reshape(node.weight.shape), steps, bias.astype(np.float32))


def _tightest_steps(weight: Array, limit_pairs: bool) -> Array:
    steps = np.abs(weight).max(1) / _LARGEST_CODE
    if limit_pairs and weight.shape[1] > 1:
        steps = np.maximum(steps, np.abs(weight[:, :-1:2] + weight[:, 1::2]).max(1) / LARGEST_PAIR)
    return steps


def _round_in_turn(exact: Array, covariance: Array, *, limit_pairs: bool) -> Array:
    """Round [groups, filters, taps], the most active taps first."""
    taps = exact.shape[2]
    order = np.argsort(-np.einsum("gtt->t", covariance), kind="stable")
    handover = _handover(covariance[:, order][:, :, order])
    remaining = np.ascontiguousarray(exact.transpose(2, 0, 1)[order], np.float32)
    codes = np.zeros((taps + 1, *remaining.shape[1:]), np.float32)  # the spare row partners an odd last tap
    for start in range(0, taps, _BLOCK):
        stop = min(start + _BLOCK, taps)
        errors = np.zeros((len(exact), stop - start, exact.shape[1]), np.float32)
        for turn in range(start, stop):
            wanted = remaining[turn] - (handover[:, None, start:stop, turn] @ errors)[:, 0]
            code = np.rint(wanted)
            if limit_pairs:
                partner = codes[order[turn] ^ 1]
                code = np.maximum(np.minimum(code, LARGEST_PAIR - partner), -LARGEST_PAIR - partner)
            code = codes[order[turn]] = np.maximum(np.minimum(code, _LARGEST_CODE), -_LARGEST_CODE)
            errors[:, turn - start] = wanted - code
        remaining[stop:] -= (handover[:, start:stop, stop:].transpose(0, 2, 1) @ errors).transpose(1, 0, 2)
    return codes[:taps].transpose(1, 2, 0)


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
