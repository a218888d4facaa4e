"""What one float pass over the calibration pictures says about every tensor."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from asd_convert.graph import execute
from asd_convert.graph.ir import COPYING, INPUT, WEIGHTED, Graph, Node
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array

BATCH = 8
_WINDOWS_PER_BATCH = 768


@dataclass(frozen=True)
class Moments:
    """Mean [groups, taps] and covariance [groups, taps, taps] of the windows that a layer's filters see."""

    mean: Array
    covariance: Array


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
        if node.op not in COPYING:
            note_range(node.name, result)
        if node.op in WEIGHTED:
            windows.setdefault(node.name, _WindowSums()).add(_sample_windows(node, inputs[0], generator))

    with torch.no_grad():
        for batch in progress(torch.from_numpy(images).split(BATCH), "calibrating"):
            note_range(INPUT, batch.float())
            execute.run(graph, batch, observe)
    ranges = {INPUT: extremes[INPUT].double().numpy()}
    for node in graph.nodes:
        if node.op in COPYING:
            ranges[node.name] = np.concatenate([ranges[name] for name in node.inputs], 1)
        else:
            ranges[node.name] = execute.activate(extremes[node.name], node.activation).double().numpy()
    return Statistics(ranges, {name: windows.pop(name).moments() for name in list(windows)})


def _sample_windows(node: Node, source: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Random windows of a layer's input, as [groups, windows, taps]."""
    if node.op == "linear":
        # The class token is one row in hundreds, yet it alone becomes the features: give it more say.
        return torch.cat([source.flatten(0, 1), source[:, 0].repeat(8, 1)])[None]
    views = execute.padded(node, source).unfold(1, node.kernel[0], node.stride).unfold(2, node.kernel[1], node.stride)
    picks = tuple(torch.randint(size, (_WINDOWS_PER_BATCH,), generator=generator) for size in views.shape[:3])
    chosen = views[picks]
    return chosen.flatten(2).transpose(0, 1) if node.op == "depthwise" else chosen.permute(0, 2, 3, 1).flatten(1)[None]


class _WindowSums:
    def __init__(self) -> None:
        self.count = 0

    def add(self, windows: torch.Tensor) -> None:
        if not self.count:
            self.origin = windows.mean(1, keepdim=True)  # summing around it keeps float32 accurate
            self.total = torch.zeros_like(self.origin)
            self.products = torch.zeros(len(windows), windows.shape[2], windows.shape[2])
        windows = windows.contiguous() - self.origin
        self.count += windows.shape[1]
        self.total += windows.sum(1, keepdim=True)
        self.products.baddbmm_(windows.mT, windows)

    def moments(self) -> Moments:
        drift = self.total / self.count
        return Moments((self.origin + drift)[:, 0].numpy(), (self.products / self.count - drift.mT @ drift).numpy())
