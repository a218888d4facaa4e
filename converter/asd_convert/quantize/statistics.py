"""What one float pass over the calibration pictures says about every tensor."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from asd_convert.graph import execute
from asd_convert.graph.ir import INPUT, Graph, Node
from asd_convert.graph.operators import operator_of
from asd_convert.graph.operators.windows import torch_padded
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array

BATCH = 8
_WINDOWS_PER_BATCH = 768
_CLASS_TOKEN_REPEATS = 8  # it is one row in hundreds, yet it alone may become the features
_MAX_TAPS = 8192  # a larger covariance would take gigabytes to factor
# With fewer windows than taps, other pictures vary in directions that calibration never saw.
_FEW_WINDOWS_SHRINKAGE = 0.3


@dataclass(frozen=True)
class Moments:
    """Mean [groups, taps] and covariance [groups, taps, taps] of the windows that a layer's filters see."""

    mean: Array
    covariance: Array | None  # None for a very wide layer

    def scaled(self, gains: Array) -> Moments:
        """After each tap is multiplied by its gain, given as [groups, taps] or as what broadcasts to that."""
        gains = gains.astype(np.float32)
        covariance = None if self.covariance is None else self.covariance * gains[:, None] * gains[..., None]
        return Moments(self.mean * gains, covariance)


@dataclass(frozen=True)
class Statistics:
    ranges: dict[str, Array]  # [2, channels]: each channel's lowest and highest value
    moments: dict[str, Moments]


def gather(graph: Graph, images: Array) -> Statistics:
    extremes: dict[str, torch.Tensor] = {}
    windows: dict[str, _WindowSums] = {}
    generator = torch.Generator().manual_seed(0)

    def note_range(name: str, values: torch.Tensor) -> None:
        rows = values.flatten(0, -2)
        low, high = extremes.get(name, rows[:1].expand(2, -1))
        extremes[name] = torch.stack([rows.amin(0).minimum(low), rows.amax(0).maximum(high)])

    def observe(node: Node, inputs: list[torch.Tensor], result: torch.Tensor) -> None:
        note_range(node.name, result)
        if operator_of(node).has_filters:
            windows.setdefault(node.name, _WindowSums()).add(_sample_windows(node, inputs[0], generator))

    with torch.no_grad():
        for batch in progress(torch.from_numpy(images).split(BATCH), "calibrating"):
            note_range(INPUT, batch.float())
            execute.run(graph, batch, observe)
    ranges = {INPUT: extremes[INPUT].double().numpy()}
    for node in graph.nodes:
        ranges[node.name] = execute.clamped(extremes[node.name], node.activation).double().numpy()
    return Statistics(ranges, {name: windows.pop(name).moments() for name in list(windows)})


def _sample_windows(node: Node, source: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Random windows of a layer's input, as [groups, windows, taps]."""
    if source.ndim == 3:
        return torch.cat([source.flatten(0, 1), source[:, 0].repeat(_CLASS_TOKEN_REPEATS, 1)])[None]
    if node.op == "linear":
        return source.flatten(0, -2)[None]
    views = torch_padded(node, source)
    for axis in (0, 1):
        views = views.unfold(1 + axis, node.kernel[axis], node.stride[axis])
    picks = tuple(torch.randint(size, (_WINDOWS_PER_BATCH,), generator=generator) for size in views.shape[:3])
    chosen = views[picks]  # [windows, channels, height, width]
    if node.op == "depthwise":
        return chosen.flatten(2).transpose(0, 1)
    return chosen.permute(0, 2, 3, 1).flatten(1)[None]


class _WindowSums:
    def __init__(self) -> None:
        self.count = 0

    def add(self, windows: torch.Tensor) -> None:
        groups, count, taps = windows.shape
        if not self.count:
            self.origin = windows.mean(1, keepdim=True)  # summing around it keeps float32 accurate
            self.total = torch.zeros_like(self.origin)
            self.products = torch.zeros(groups, taps, taps) if taps <= _MAX_TAPS else None
        windows = windows.contiguous() - self.origin
        self.count += count
        self.total += windows.sum(1, keepdim=True)
        if self.products is not None:
            self.products.baddbmm_(windows.mT, windows)

    def moments(self) -> Moments:
        drift = self.total / self.count
        mean = (self.origin + drift)[:, 0].numpy()
        if self.products is None:
            return Moments(mean, None)
        covariance = (self.products / self.count - drift.mT @ drift).numpy()
        if self.count < mean.shape[1]:
            np.einsum("gtt->gt", covariance)[:] *= 1 + _FEW_WINDOWS_SHRINKAGE
        return Moments(mean, covariance)
