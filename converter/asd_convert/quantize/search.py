"""The mixed-precision search: plain INT8 where it is good enough, and float for the few layers where it is not."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from asd_convert.graph.ir import Graph
from asd_convert.graph.operators import operator_of
from asd_convert.graph.scheme import Scheme
from asd_convert.quantize.budget import Budget
from asd_convert.quantize.metrics import feature_error
from asd_convert.quantize.plan import Plan, plans
from asd_convert.quantize.quantizer import Quantizer
from asd_convert.quantize.sensitivity import Sensitivity, measure_sensitivity
from asd_convert.support.progress import log
from asd_runtime.arrays import Array

_ROUNDS = 5
_DRIFT_TRUSTED = 0.75  # part of what few photos show is chance
_FAR_BELOW = 0.6  # of the limit: a first attempt with less error was too cautious
_ROOM_AGAINST_CLIPPING = 2.0
_LAYERS_REPORTED = 20
_STORAGE_ERROR = 0.3  # times a plan's own error; in quadrature, that adds under 5%
_SMALL_LAYER = 16_384  # weights


@dataclass(frozen=True)
class LayerError:
    layer: str
    error: float  # estimated, if the layer ran in INT8
    int8: bool


@dataclass(frozen=True)
class Outcome:
    content: bytes
    int8_share: float
    is_static: bool  # whether it has any 8-bit tensors
    plain_error: float  # estimated, with every layer in INT8
    float_layers: list[str]
    layers: list[LayerError]  # those that cause most error


def search(
    quantizer: Quantizer,
    images: Array,
    features: Array,
    per_token: Set[str],
    budget: Budget,
    write: Callable[[Graph, Scheme], bytes],
    run: Callable[[bytes], Array],
    *,
    weight_only: bool,
) -> Outcome:
    """The fastest file within the budget.

    Args:
        quantizer: Of the graph.
        images: Pictures that were held out of calibration.
        features: The float model's, for those pictures.
        per_token: The dynamic layers that the engine gives a scale for each token.
        budget: How much error to accept.
        write: Makes a file.
        run: Gives a file's features of `images`, on the real engine.
        weight_only: Whether the engine can load INT8 weights into layers that compute in float.
    """
    graph = quantizer.graph
    variance = max(float(features.astype(np.float64).var(0).sum()), 1e-60)
    sensitivity = measure_sensitivity(*quantizer.quantize(quantizer.candidates), images, variance, per_token)
    ladder = plans(graph, quantizer.candidates, sensitivity)
    clipped = []  # for each attempt: whether it failed by ranges that are too narrow

    def attempt(plan: Plan) -> tuple[bytes, float]:
        stored = _worth_storing(graph, plan, sensitivity) if weight_only else set()
        rescaled, scheme = quantizer.quantize(plan.int8, stored)
        found = run(write(rescaled, scheme))
        if not _gives_probabilities(graph):
            # Bias correction: rounding noise passes through ReLUs, and so leaves a steady drift.
            drift = _DRIFT_TRUSTED * (found - features).mean(0)
            rescaled.outputs = [rescaled.add("offset", *rescaled.outputs, bias=-drift)]
            found = found - drift
        error = feature_error(found, features)
        clipped.append(error > budget.limit and _is_lopsided(found - features))
        log.info("  %.0f%% of the multiply-adds in INT8: feature error %.3f", 100 * plan.int8_share, error)
        return write(rescaled, scheme), error

    plan, content = settle(ladder, budget, attempt)
    errors = {node.name: sensitivity.error_of(node.name) for node in graph.nodes}
    worst = sorted(errors, key=lambda name: -errors[name])[:_LAYERS_REPORTED]
    layers = [node.name for node in graph.nodes if operator_of(node).has_filters]
    outcome = Outcome(
        content=content,
        int8_share=plan.int8_share,
        is_static=any(operator_of(node).int8.is_static for node in graph.nodes if node.name in plan.int8),
        plain_error=sensitivity.total_error(),
        float_layers=[name for name in layers if name not in plan.int8],
        layers=[LayerError(name, round(errors[name], 4), name in plan.int8) for name in worst],
    )
    if any(clipped) and plan.int8_share < budget.share and quantizer.extra_room < _ROOM_AGAINST_CLIPPING:
        log.info("  one picture causes most of the error: searching again, with wider ranges")
        quantizer.set_ranges(_ROOM_AGAINST_CLIPPING)
        wider = search(quantizer, images, features, per_token, budget, write, run, weight_only=weight_only)
        return max(outcome, wider, key=lambda own: own.int8_share)
    return outcome


def _is_lopsided(differences: Array) -> bool:
    """Rounding harms all pictures alike, whereas clipping harms an unusual one."""
    squares = (differences**2).sum(1)
    return bool(squares.max() > squares.sum() / 2)


def _worth_storing(graph: Graph, plan: Plan, sensitivity: Sensitivity) -> set[str]:
    """The float layers whose weights to store in INT8: most bytes for least error first."""
    layers = [node for node in graph.nodes if operator_of(node).has_filters and node.name not in plan.int8]
    large = [node for node in layers if node.weight.size > _SMALL_LAYER and node.name in sensitivity.layers]
    allowance = (_STORAGE_ERROR * plan.error) ** 2
    stored = set()
    for node in sorted(large, key=lambda node: sensitivity.layers[node.name] / node.weight.size):
        allowance -= sensitivity.layers[node.name]
        if allowance > 0:
            stored.add(node.name)
    return stored


def _gives_probabilities(graph: Graph) -> bool:
    nodes = graph.by_name()
    last = nodes[graph.outputs[0]]
    if last.op == "reshape":
        last = nodes[last.inputs[0]]
    return operator_of(last).gives_probabilities


def settle(ladder: list[Plan], budget: Budget, attempt: Callable[[Plan], tuple[bytes, float]]) -> tuple[Plan, bytes]:
    """Estimates can be far off either way, so each attempt's measured error corrects them.

    A correction can overshoot too, so the plans between a failure and a success are then bisected.
    """
    failed = -1  # the last plan known to fail
    passed = len(ladder) - 1  # the first known to pass
    content = None
    correction = 1.0
    for _ in range(_ROUNDS):
        if content and failed >= 0:
            index = (failed + passed) // 2
        else:
            index = ladder.index(_choose(ladder[failed + 1 :], budget, correction))
        if content and index >= passed:
            break
        candidate, error = attempt(ladder[index])
        correction = error / max(ladder[index].error, 1e-9)
        if not error <= budget.limit and ladder[index].int8:  # NaN fails too
            failed = index
        else:
            passed = index
            content = candidate
        estimate_held = failed == -1 and error > _FAR_BELOW * budget.limit
        if content and (estimate_held or failed == passed - 1 or ladder[passed].int8_share >= budget.share):
            break
    return ladder[passed], content or attempt(ladder[passed])[0]


def _choose(ladder: list[Plan], budget: Budget, correction: float) -> Plan:
    for plan, following in pairwise(ladder):
        error = plan.error * correction
        if error <= budget.limit and (error <= budget.aim or following.int8_share < budget.share):
            return plan
    return ladder[-1]
