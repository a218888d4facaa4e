"""The operator table.

An operator is one class: its shape, its torch form, its cost, how it quantizes, what it does to channels, and how each
writer emits it (see `base.Operator`). To add one, list it here and give it a case in tests/converter/test_operators.py.
"""

from __future__ import annotations

from asd_convert.graph.node import Node, UnsupportedGraph
from asd_convert.graph.operators import activations, arithmetic, filters, spatial, tokens
from asd_convert.graph.operators.base import Operator
from asd_convert.graph.operators.clamps import find_clamp

OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for operator in (
        filters.Conv(),
        filters.Depthwise(),
        filters.Linear(),
        arithmetic.Add(),
        arithmetic.Multiply(),
        arithmetic.Offset(),
        arithmetic.Scale(),
        arithmetic.RmsNorm(),
        arithmetic.LayerNorm(),
        arithmetic.Softmax(),
        spatial.Concat(),
        spatial.Pad(),
        spatial.PadChannels(),
        spatial.MaxPool(),
        spatial.Mean(),
        spatial.Reshape(),
        spatial.DepthToSpace(),
        spatial.Upsample(),
        tokens.Patches(),
        tokens.TakeTokens(),
        tokens.Attention(),
        activations.Clamped(),
        activations.Prelu(),
        *activations.CURVES.values(),
    )
}


def find_operator(name: str) -> Operator:
    if name not in OPERATORS:
        raise UnsupportedGraph(f"the operator {name!r}")
    return OPERATORS[name]


def operator_of(node: Node) -> Operator:
    """The node's operator, after checking that the table knows both it and the node's activation."""
    operator = find_operator(node.op)
    if node.activation is not None:
        find_clamp(node.activation)
        if not operator.fuses_clamp:
            raise UnsupportedGraph(f"an activation fused into {node.op!r}")
    return operator
