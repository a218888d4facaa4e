"""Choose which nodes stay in float: the least estimated time for a given error.

Time comes from the operators' fixed cost model, never from a clock, so every machine makes the same choice. Minimising
`time + multiplier * squared error` is a minimum cut between "INT8" and "float", because the only costs that join two
nodes are those of converting a tensor between them. Sweeping that Lagrange multiplier gives each error's best plan.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from asd_convert.graph.ir import INPUT, Graph, Node
from asd_convert.graph.operators import operator_of
from asd_convert.graph.operators.base import Int8
from asd_convert.quantize.sensitivity import Sensitivity

_CONVERSION_PER_VALUE = 8.0  # in float multiply-adds of a dense layer
_MULTIPLIERS = [0.0, *np.geomspace(1e-1, 1e6, 140)]  # the graph's whole saving, per unit of squared error
_SHARE_STEP = 0.01  # of the multiply-adds, between two plans
_ERROR_STEP = 0.985  # and the ratio of their errors
_UNCUTTABLE = 2**29
_INT8_SIDE = 0  # the flow's source
_FLOAT_SIDE = 1  # its sink


@dataclass(frozen=True)
class Plan:
    int8: frozenset[str]
    error: float  # estimated
    int8_share: float  # of the multiply-adds


@dataclass(frozen=True)
class _Edge:
    """Costs its time and its squared error if `tail` is on the INT8 side and `head` on the float side."""

    tail: int
    head: int
    time: float = 0.0
    squared_error: float = 0.0


def plans(graph: Graph, candidates: Set[str], sensitivity: Sensitivity) -> list[Plan]:
    """The best plans, from the fastest to the most exact. The last is all float."""
    planner = _Planner(graph, candidates, sensitivity)
    choices = dict.fromkeys([*planner.minimum_cuts(), frozenset()])
    first, *others = map(planner.plan, choices)
    ladder = [first]
    for following in others:
        ladder.extend(planner.between(ladder[-1], following))
        ladder.append(following)
    return ladder


class _Planner:
    def __init__(self, graph: Graph, candidates: Set[str], sensitivity: Sensitivity) -> None:
        self.graph = graph
        self.candidates = candidates
        self.sensitivity = sensitivity
        self.shapes = graph.shapes()
        self.rounders = _rounders(graph)
        self.total_multiply_adds = max(sum(graph.multiply_adds().values()), 1)
        self.int8_multiply_adds = {
            node.name: operator_of(node).int8_multiply_adds(node, [self.shapes[name] for name in node.inputs])
            for node in graph.nodes
        }
        # Two vertices for each node: whether it runs in INT8, and whether its tensor is rounded.
        self.runs = {INPUT: _FLOAT_SIDE}
        self.rounded = {}
        for index, node in enumerate(graph.nodes):
            self.runs[node.name] = 2 + 2 * index if node.name in candidates else _FLOAT_SIDE
            self.rounded[node.name] = 3 + 2 * index

    def plan(self, int8: frozenset[str]) -> Plan:
        squared = sum(error for name, error in self.sensitivity.layers.items() if name in int8)
        squared += sum(error for name, error in self.sensitivity.tensors.items() if int8 & self.rounders[name])
        share = sum(self.int8_multiply_adds[name] for name in int8) / self.total_multiply_adds
        return Plan(int8, math.sqrt(squared), share)

    def between(self, previous: Plan, following: Plan) -> Iterator[Plan]:
        """Cuts can lie far apart. Between two, the float part grows in the order of the layers."""
        if previous.int8_share - following.int8_share <= 2 * _SHARE_STEP:
            return
        int8 = previous.int8
        leaving = int8 - following.int8
        for node in self.graph.nodes:
            if node.name not in leaving:
                continue
            int8 = int8 - {node.name}
            plan = self.plan(int8)
            gives_up_enough = plan.int8_share <= previous.int8_share - _SHARE_STEP
            gains_enough = plan.error < _ERROR_STEP * previous.error
            if gives_up_enough and gains_enough and int8 != following.int8:
                yield plan
                previous = plan

    def minimum_cuts(self) -> Iterator[frozenset[str]]:
        edges = [edge for edge in self._edges() if _depends_on_the_cut(edge)]
        whole_saving = sum(edge.time for edge in edges if edge.tail == _INT8_SIDE)
        if not whole_saving:
            return
        ends = np.array([(edge.tail, edge.head) for edge in edges], np.int32).T
        times = np.array([edge.time for edge in edges]) / whole_saving
        errors = np.array([edge.squared_error for edge in edges])
        vertices = 2 + 2 * len(self.graph.nodes)
        for multiplier in _MULTIPLIERS:
            costs = csr_array(((times + multiplier * errors) * _UNCUTTABLE / 2, tuple(ends)), (vertices, vertices))
            capacity = costs.minimum(_UNCUTTABLE).ceil().astype(np.int32)
            spare = capacity - maximum_flow(capacity, _INT8_SIDE, _FLOAT_SIDE).flow
            reached = set(breadth_first_order(spare > 0, _INT8_SIDE, return_predecessors=False))
            yield frozenset(name for name in self.candidates if self.runs[name] in reached)

    def _edges(self) -> Iterator[_Edge]:
        readers = self.graph.consumers()
        for node in self.graph.nodes:
            name = node.name
            operator = operator_of(node)
            values = math.prod(self.shapes[name])
            saving = operator.saved_per_multiply_add * self.int8_multiply_adds[name] + operator.saved_per_value * values
            yield _Edge(_INT8_SIDE, self.runs[name], time=max(saving, 0))
            yield _Edge(self.runs[name], _FLOAT_SIDE, max(-saving, 0), self.sensitivity.layers.get(name, 0))
            for rounder in self.rounders[name]:
                yield _Edge(self.runs[rounder], self.rounded[name], time=math.inf)
            yield _Edge(self.rounded[name], _FLOAT_SIDE, squared_error=self.sensitivity.tensors.get(name, 0))
            for reader in readers[name]:
                conversion = _CONVERSION_PER_VALUE * values / len(readers[name])
                yield _Edge(self._has_8_bit_tensors(node), self._has_8_bit_tensors(reader), time=conversion)
                yield _Edge(self._has_8_bit_tensors(reader), self._has_8_bit_tensors(node), time=conversion)

    def _has_8_bit_tensors(self, node: Node) -> int:
        return self.runs[node.name] if operator_of(node).int8.is_static else _FLOAT_SIDE


def _depends_on_the_cut(edge: _Edge) -> bool:
    return edge.tail != _FLOAT_SIDE and (edge.tail, edge.head) != (_INT8_SIDE, _FLOAT_SIDE)


def _rounders(graph: Graph) -> dict[str, set[str]]:
    """For each tensor: the nodes that round it, if any one of them is INT8."""
    found = {node.name: {node.name} if operator_of(node).int8.is_static else set() for node in graph.nodes}
    for node in reversed(graph.nodes):
        kind = operator_of(node).int8
        if not kind.is_static:
            continue
        for name in set(node.inputs) - {INPUT}:
            found[name] |= found[node.name] if kind is Int8.COPYING else {node.name}
    return found
