"""Fewer operations: folding of norms and padding, operator fusion, and common subexpression elimination."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from asd_convert.graph.ir import NO_PADS, Graph, Node, Pads
from asd_convert.graph.node import positions
from asd_convert.graph.operators import OPERATORS, operator_of
from asd_convert.graph.operators.activations import CURVES, SelfGated

_CONVOLUTIONS = ("conv", "depthwise")
_FILTERS = tuple(name for name, operator in OPERATORS.items() if operator.has_filters)
_FUSING = tuple(name for name, operator in OPERATORS.items() if operator.fuses_clamp)
_SELF_GATED = {curve.gate.name: name for name, curve in CURVES.items() if isinstance(curve, SelfGated)}


class _Editor:
    """A graph, with look-ups that stay true until the next change."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.refresh()

    def refresh(self) -> None:
        self.graph.drop_unused()
        self.nodes = self.graph.by_name()
        self.readers = self.graph.consumers()

    def private_source(self, node: Node, *ops: str, index: int = 0) -> Node | None:
        """The node that feeds `node`, if it is one of `ops` and feeds nothing else."""
        source = self.nodes.get(node.inputs[index])
        if source is None or source.op not in ops or source.name in self.graph.outputs:
            return None
        return source if all(reader is node for reader in self.readers[source.name]) else None

    def absorb(self, node: Node, source: Node) -> bool:
        source.activation = node.activation
        self.graph.redirect(node.name, source.name)
        return True


def simplify(graph: Graph) -> Graph:
    """Apply every rule until none fits."""
    editor = _Editor(graph.copy())
    changed = True
    while changed:
        changed = False
        for rule in _RULES:
            for node in list(editor.graph.nodes):
                if node.name in editor.nodes and rule(editor, node):
                    editor.refresh()
                    changed = True
    return editor.graph


def _is_affine(node: Node) -> bool:
    return node.op == "depthwise" and node.is_pointwise


def _joined(first: Pads, second: Pads) -> Pads | None:
    """One padding that does the work of two. None where the second pads what the first cropped."""
    if any(a < 0 < b for a, b in zip(first, second, strict=True)):
        return None
    return first[0] + second[0], first[1] + second[1], first[2] + second[2], first[3] + second[3]


def _fold_padding(editor: _Editor, node: Node) -> bool:
    source = editor.nodes.get(node.inputs[0])
    if node.op not in (*_CONVOLUTIONS, "pad") or source is None or source.op != "pad":
        return False
    if (pads := _joined(source.pads, node.pads)) is None:
        return False
    node.pads = pads
    node.inputs = list(source.inputs)
    return True


def _fold_affine_backwards(editor: _Editor, node: Node) -> bool:
    source = editor.private_source(node, *_FILTERS) if _is_affine(node) else None
    if source is None or source.activation:
        return False
    source.weight = source.weight * node.weight
    source.bias = source.bias * node.weight.ravel() + node.bias
    return editor.absorb(node, source)


def _fold_affine_into_branches(editor: _Editor, node: Node) -> bool:
    concat = editor.private_source(node, "concat") if _is_affine(node) else None
    if concat is None:
        return False
    branches = [editor.private_source(concat, "conv", index=index) for index in range(len(concat.inputs))]
    convolutions = [branch for branch in branches if branch and not branch.activation]
    if len(set(convolutions)) < len(branches):
        return False
    start = 0
    for branch in convolutions:
        part = slice(start, start + len(branch.weight))
        start = part.stop
        branch.weight = branch.weight * node.weight[part]
        branch.bias = branch.bias * node.weight[part].ravel() + node.bias[part]
        branch.activation = node.activation
    editor.graph.redirect(node.name, concat.name)
    return True


def _fold_affine_forwards(editor: _Editor, node: Node) -> bool:
    """A 1 x 1 depthwise filter, which may also subsample, moves into the 1 x 1 filter that reads it."""
    if node.op not in ("conv", "linear") or not node.is_pointwise:
        return False
    source = editor.private_source(node, "depthwise")
    if source is None or source.kernel != (1, 1) or source.activation:
        return False
    if node.op == "linear" and not source.is_pointwise:
        return False
    node.bias = node.bias + node.weight[:, 0, 0] @ source.bias
    node.weight = node.weight * source.weight.ravel()
    node.inputs = list(source.inputs)
    node.stride = source.stride
    node.pads = source.pads
    return True


def _pool_before_convolution(editor: _Editor, node: Node) -> bool:
    """A strided filter that treats all channels alike commutes with a 1 x 1 convolution, which it then shrinks."""
    if node.op != "depthwise" or node.stride == (1, 1) or node.pads != NO_PADS:
        return False
    if (node.weight != node.weight[0]).any():
        return False
    source = editor.private_source(node, "conv")
    if source is None or source.activation or not source.is_pointwise:
        return False
    weight = np.repeat(node.weight[:1], source.weight.shape[-1], 0)
    source.inputs = [editor.graph.add("depthwise", *source.inputs, before=source, weight=weight, stride=node.stride)]
    source.bias = source.bias * node.weight[0].sum() + node.bias
    return editor.absorb(node, source)


def _merge_twins(editor: _Editor, node: Node) -> bool:
    for twin in editor.readers[node.inputs[0]]:
        if twin is node:
            break
        if twin.op == node.op and twin.computes_same_as(node):
            editor.graph.redirect(node.name, twin.name)
            return True
    return False


def _fold_doubling(editor: _Editor, node: Node) -> bool:
    source = editor.private_source(node, "scale") if node.op == "add" and len(set(node.inputs)) == 1 else None
    if source is None or source.activation:
        return False
    source.weight = 2 * source.weight
    return editor.absorb(node, source)


def _fuse_activation(editor: _Editor, node: Node) -> bool:
    if node.op != "activation":
        return False
    if (before := editor.nodes.get(node.inputs[0])) and before.activation == node.activation:
        editor.graph.redirect(node.name, before.name)
        return True
    if (source := editor.private_source(node, *_FUSING)) and not source.activation:
        return editor.absorb(node, source)
    if concat := editor.private_source(node, "concat"):
        concat.inputs = [
            editor.graph.add("activation", name, before=concat, activation=node.activation) for name in concat.inputs
        ]
        editor.graph.redirect(node.name, concat.name)
        return True
    return False


def _extend_concatenation(editor: _Editor, node: Node) -> bool:
    """Append to an earlier concatenation of the same tensors: two long copies beat many short ones."""
    if node.op != "concat" or len(node.inputs) < 3:
        return False
    for earlier in editor.readers[node.inputs[0]]:
        if earlier is node:
            break
        if earlier.op == "concat" and earlier.inputs == node.inputs[: len(earlier.inputs)]:
            node.inputs = [earlier.name, *node.inputs[len(earlier.inputs) :]]
            return True
    return False


def _fuse_gate(editor: _Editor, node: Node) -> bool:
    """`x * sigmoid(x)` is SiLU, and so on."""
    if node.op != "multiply" or node.activation:
        return False
    for index in (0, 1):
        gate = editor.private_source(node, *_SELF_GATED, index=index)
        if gate and gate.inputs[0] == node.inputs[1 - index]:
            editor.graph.redirect(node.name, editor.graph.add(_SELF_GATED[gate.op], *gate.inputs, before=node))
            return True
    return False


def _merge_reshapes(editor: _Editor, node: Node) -> bool:
    source = editor.nodes.get(node.inputs[0])
    if node.op != "reshape" or source is None or source.op != "reshape":
        return False
    node.inputs = list(source.inputs)
    return True


def _take_tokens_earlier(editor: _Editor, node: Node) -> bool:
    """Compute only the tokens that are read: in a transformer's last block, just the class tokens."""
    takers = editor.readers[node.name]
    if node.name in editor.graph.outputs or any(taker.op != "take_tokens" for taker in takers):
        return False
    shapes = editor.graph.shapes()
    tokens = positions(shapes[node.name])
    start = min(taker.start for taker in takers)
    count = max(taker.start + taker.count for taker in takers) - start
    if 2 * count > tokens:
        return False
    if node.op == "attention":
        narrowed = [0]  # the queries
    elif operator_of(node).tokenwise and not _has_constants_by_token(node):
        narrowed = [index for index, name in enumerate(node.inputs) if positions(shapes[name]) == tokens]
    else:
        return False
    node.inputs = [
        editor.graph.add("take_tokens", name, before=node, start=start, count=count) if index in narrowed else name
        for index, name in enumerate(node.inputs)
    ]
    for taker in takers:
        taker.start -= start
        if taker.count == count:
            editor.graph.redirect(taker.name, node.name)
    return True


def _has_constants_by_token(node: Node) -> bool:
    return not operator_of(node).has_filters and any(own.size != own.shape[-1] for own in (node.weight, node.bias))


_RULES: tuple[Callable[[_Editor, Node], bool], ...] = (
    _fold_padding,
    _fold_affine_backwards,
    _fold_affine_into_branches,
    _fold_affine_forwards,
    _pool_before_convolution,
    _merge_twins,
    _fold_doubling,
    _fuse_activation,
    _extend_concatenation,
    _fuse_gate,
    _merge_reshapes,
    _take_tokens_earlier,
)
