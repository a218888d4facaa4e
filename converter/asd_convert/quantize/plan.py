"""Choose which nodes stay in float: the least estimated time for a given error.

Time comes from a fixed cost model, never from a clock, so every machine makes the same choice. At any exchange
rate between error and time, the best choice is a minimum cut between "INT8" and "float".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Set
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from asd_convert.graph.ir import COPYING, INPUT, Graph
from asd_convert.quantize.sensitivity import Sensitivity

# The unit is one float multiply-add in a dense layer.
_SAVED_PER_MULTIPLY_ADD = {"conv": 0.5, "linear": 0.5, "attention": 0.5, "depthwise": 1.5}
_SAVED_PER_VALUE = 4.0  # a quarter of the memory traffic
_CONVERSION_PER_VALUE = 8.0
_SHARE_STEP = 0.01
_UNCUTTABLE = 2**29
_EXCHANGE_RATES = [0.0, *np.geomspace(1e-1, 1e6, 140)]  # the graph's whole saving, per unit of squared error


@dataclass(frozen=True)
class Plan:
    int8: frozenset[str]
    error: float  # estimated
    int8_share: float  # of the multiply-adds


def plans(graph: Graph, candidates: Set[str], sensitivity: Sensitivity) -> list[Plan]:
    """The best plans, from the fastest to the most exact. The last is all float."""
    counts, total, users = _int8_multiply_adds(graph), sum(graph.multiply_adds().values()), _users(graph)
    cut = _cutter(graph, candidates, sensitivity)

    def plan(int8: frozenset[str]) -> Plan:
        squared = sum(error for name, error in sensitivity.layers.items() if name in int8)
        squared += sum(error for name, error in sensitivity.tensors.items() if int8 & users[name])
        return Plan(int8, math.sqrt(squared), sum(counts[name] for name in int8) / total)

    cuts = [plan(int8) for int8 in dict.fromkeys([*map(cut, _EXCHANGE_RATES), frozenset()])]
    ladder = cuts[:1]
    for following in cuts[1:]:
        # Cuts can lie far apart. Between two, the float part grows in the order of the layers.
        int8 = ladder[-1].int8
        for node in graph.nodes if ladder[-1].int8_share - following.int8_share > 2 * _SHARE_STEP else ():
            if node.name in int8 - following.int8:
                step = plan(int8 := int8 - {node.name})
                if step.int8_share <= ladder[-1].int8_share - _SHARE_STEP and step.error < 0.985 * ladder[-1].error:
                    ladder += [step] if int8 != following.int8 else []
        ladder.append(following)
    return ladder


def _int8_multiply_adds(graph: Graph) -> dict[str, int]:
    """Those of each node that can run in INT8: of an attention, only the scores."""
    counts = graph.multiply_adds()
    return {node.name: counts[node.name] // (2 if node.op == "attention" else 1) for node in graph.nodes}


def _users(graph: Graph) -> dict[str, set[str]]:
    """For each tensor: the nodes that round it, if any one of them is INT8."""
    users = {node.name: {node.name} for node in graph.nodes}
    for node in reversed(graph.nodes):
        for name in set(node.inputs) - {INPUT}:
            users[name] |= users[node.name] if node.op in COPYING else {node.name}
    return users


def _cutter(graph: Graph, candidates: Set[str], sensitivity: Sensitivity) -> Callable[[float], frozenset[str]]:
    """Vertices on the source's side run in INT8. An edge costs its capacity if it leads from INT8 to float."""
    counts, readers, users, shapes = _int8_multiply_adds(graph), graph.consumers(), _users(graph), graph.shapes()
    sizes = {name: math.prod(shape) for name, shape in shapes.items()}
    source, sink = 0, 1
    vertex = {INPUT: sink} | {
        node.name: 2 + 2 * i if node.name in candidates else sink for i, node in enumerate(graph.nodes)
    }
    edges: list[tuple[int, int, float, float]] = []  # from, to, time, squared error
    for index, node in enumerate(graph.nodes):
        own, rounded = vertex[node.name], 3 + 2 * index
        saving = _SAVED_PER_MULTIPLY_ADD.get(node.op, 0) * counts[node.name] + _SAVED_PER_VALUE * sizes[node.name]
        edges += [(source, own, saving, 0), (own, sink, 0, sensitivity.layers.get(node.name, 0))]
        edges += [(vertex[user], rounded, math.inf, 0) for user in users[node.name]]
        edges.append((rounded, sink, 0, sensitivity.tensors.get(node.name, 0)))
        if len(shapes[node.name]) == 4:
            for reader in readers[node.name]:
                conversion = _CONVERSION_PER_VALUE * sizes[node.name] / len(readers[node.name])
                edges += [(own, vertex[reader.name], conversion, 0), (vertex[reader.name], own, conversion, 0)]
    table = np.array([edge for edge in edges if edge[0] != sink and edge[:2] != (source, sink)])
    ends, size = table[:, :2].T.astype(np.int32), 2 + 2 * len(graph.nodes)
    time = table[:, 2] / table[ends[0] == source, 2].sum()

    def cut(exchange_rate: float) -> frozenset[str]:
        costs = csr_array(((time + exchange_rate * table[:, 3]) * _UNCUTTABLE / 2, tuple(ends)), (size, size))
        capacity = costs.minimum(_UNCUTTABLE).ceil().astype(np.int32)
        spare = capacity - maximum_flow(capacity, source, sink).flow
        reached = set(breadth_first_order(spare > 0, source, return_predecessors=False))
        return frozenset(name for name in candidates if vertex[name] in reached)

    return cut
