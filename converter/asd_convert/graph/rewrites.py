"""Exact rewrites: fewer operations, and only those that the engines run fast."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from asd_convert.graph.ir import CONVOLUTIONS, NO_PADS, Graph, Node, Pads

# XNNPACK has no depthwise kernel for more taps, and falls back to a far slower route.
MAX_DEPTHWISE_TAPS = 25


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


def split_wide_depthwise(graph: Graph) -> Graph:
    """Turn each depthwise convolution with too many taps into a sum over bands of rows."""
    graph = graph.copy()
    for node in list(graph.nodes):
        rows, columns = node.kernel
        if node.op != "depthwise" or rows * columns <= MAX_DEPTHWISE_TAPS or columns > MAX_DEPTHWISE_TAPS:
            continue
        band, (top, left, bottom, right) = MAX_DEPTHWISE_TAPS // columns, node.pads
        total = ""
        for start in range(0, rows, band):
            weight = node.weight[:, start : start + band]
            pads = (top - start, left, bottom - (rows - start - weight.shape[1]), right)
            bias = node.bias * (start == 0)
            part = graph.add(
                "depthwise", *node.inputs, before=node, weight=weight, bias=bias, stride=node.stride, pads=pads
            )
            total = graph.add("add", total, part, before=node) if total else part
        graph.by_name()[total].activation = node.activation
        graph.redirect(node.name, total)
    graph.drop_unused()
    return graph


def expand_prelu(graph: Graph) -> Graph:
    """PReLU as `x + (1 - slope) * relu(-x)`. ONNX Runtime fuses that into convolutions; its own PRelu is far slower."""
    graph = graph.copy()
    for node in [node for node in graph.nodes if node.op == "prelu"]:
        slopes = node.weight.reshape(-1, 1, 1, 1)
        below = graph.add("depthwise", *node.inputs, before=node, weight=-np.ones_like(slopes), activation="relu")
        bent = graph.add("depthwise", below, before=node, weight=1 - slopes)
        graph.redirect(node.name, graph.add("add", bent, *node.inputs, before=node))
    graph.drop_unused()
    return graph


def _is_affine(node: Node) -> bool:
    return node.op == "depthwise" and node.is_pointwise


def _joined(first: Pads, second: Pads) -> Pads | None:
    """One padding that does the work of two. None where the second pads what the first cropped."""
    if any(a < 0 < b for a, b in zip(first, second, strict=True)):
        return None
    return first[0] + second[0], first[1] + second[1], first[2] + second[2], first[3] + second[3]


def _fold_padding(editor: _Editor, node: Node) -> bool:
    source = editor.nodes.get(node.inputs[0])
    if node.op not in (*CONVOLUTIONS, "pad") or source is None or source.op != "pad":
        return False
    if (pads := _joined(source.pads, node.pads)) is None:
        return False
    node.pads, node.inputs = pads, list(source.inputs)
    return True


def _fold_affine_backwards(editor: _Editor, node: Node) -> bool:
    source = editor.private_source(node, *CONVOLUTIONS) if _is_affine(node) else None
    if source is None or source.activation:
        return False
    source.weight, source.bias = source.weight * node.weight, source.bias * node.weight.ravel() + node.bias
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
        part = slice(start, start := start + len(branch.weight))
        branch.weight = branch.weight * node.weight[part]
        branch.bias = branch.bias * node.weight[part].ravel() + node.bias[part]
        branch.activation = node.activation
    editor.graph.redirect(node.name, concat.name)
    return True


def _fold_subsampling_forwards(editor: _Editor, node: Node) -> bool:
    source = editor.private_source(node, "depthwise") if node.op == "conv" and node.is_pointwise else None
    if source is None or source.kernel != (1, 1) or source.activation:
        return False
    node.bias = node.bias + node.weight[:, 0, 0] @ source.bias
    node.weight = node.weight * source.weight.ravel()
    node.inputs, node.stride, node.pads = list(source.inputs), source.stride, source.pads
    return True


def _pool_before_convolution(editor: _Editor, node: Node) -> bool:
    """A strided filter that treats all channels alike commutes with a 1 x 1 convolution, which it then shrinks."""
    if node.op != "depthwise" or node.stride == 1 or node.pads != NO_PADS or (node.weight != node.weight[0]).any():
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
        fields = ("op", "inputs", "activation", "window", "stride", "pads", "heads", "epsilon")
        if all(getattr(twin, key) == getattr(node, key) for key in fields) and all(
            np.array_equal(getattr(twin, key), getattr(node, key)) for key in ("weight", "bias")
        ):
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
    if (source := editor.private_source(node, *CONVOLUTIONS, "add", "scale")) and not source.activation:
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


_RULES: tuple[Callable[[_Editor, Node], bool], ...] = (
    _fold_padding,
    _fold_affine_backwards,
    _fold_affine_into_branches,
    _fold_subsampling_forwards,
    _pool_before_convolution,
    _merge_twins,
    _fold_doubling,
    _fuse_activation,
    _extend_concatenation,
)
