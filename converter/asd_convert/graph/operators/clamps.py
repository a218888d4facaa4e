"""The activations that only clip, which engines fuse into the operator before. A node's `activation` names one."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ai_edge_litert import schema_py_generated as schema

from asd_convert.graph.node import UnsupportedGraph


@dataclass(frozen=True)
class Clamp:
    low: float
    high: float
    tflite_code: int


CLAMPS = {
    "relu": Clamp(0, math.inf, schema.ActivationFunctionType.RELU),
    "relu6": Clamp(0, 6, schema.ActivationFunctionType.RELU6),
}
_NO_CLAMP = Clamp(-math.inf, math.inf, schema.ActivationFunctionType.NONE)


def find_clamp(name: str | None) -> Clamp:
    if name is None:
        return _NO_CLAMP
    if name not in CLAMPS:
        raise UnsupportedGraph(f"the fused activation {name!r}")
    return CLAMPS[name]
