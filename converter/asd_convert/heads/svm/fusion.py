"""Attentional feature fusion (Dai et al., 2021), on a 1 x 1 map."""

from __future__ import annotations

import torch
from torch import nn

from asd_convert.heads.base import Table, standardiser
from asd_convert.heads.networks import named_arrays, train
from asd_convert.support.progress import log
from asd_convert.support.seeding import seeded
from asd_runtime.arrays import Array
from asd_runtime.heads import standardised

_SIDES = ("first", "second")


class Fusion(nn.Module):
    def __init__(self, first: int, second: int, width: int, classes: int) -> None:
        super().__init__()
        narrow = max(width // 4, 1)
        self.first = nn.Linear(first, width)
        self.second = nn.Linear(second, width)
        self.local_in = nn.Linear(width, narrow)
        self.local_out = nn.Linear(narrow, width)
        self.whole_in = nn.Linear(width, narrow)
        self.whole_out = nn.Linear(narrow, width)
        self.dropout = nn.Dropout(0.3)
        self.classifier = nn.Linear(width, classes)

    def fuse(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        first = self.first(first)
        second = self.second(second)
        local = self.local_out(self.local_in(first + second).relu())
        whole = self.whole_out(self.whole_in(first + second).relu())
        mask = torch.sigmoid(local + whole)
        return mask * second + (1 - mask) * first

    def forward(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.fuse(self.dropout(first), self.dropout(second)))

    def arrays(self) -> dict[str, Array]:
        """Without the classifier, which serves only the training."""
        return {name: array for name, array in named_arrays("fusion", self).items() if "classifier" not in name}


def fit_fusion(table: Table, width: int, epochs: int, seed: int) -> dict[str, Array]:
    log.info("training the fusion")
    sides = dict(zip(_SIDES, table.inputs.values(), strict=True))
    scales = standardiser("first", sides["first"], floor=1) | standardiser("second", sides["second"], floor=1)
    inputs = [torch.from_numpy(standardised(scales, side, values)) for side, values in sides.items()]
    with seeded(seed):
        model = Fusion(inputs[0].shape[1], inputs[1].shape[1], width, len(table.classes))
        train(model, inputs, table.labels, epochs, rate=1e-3, decay=0.1)
    arrays = model.arrays()
    for side in _SIDES:  # the projections take over the standardising
        arrays[f"fusion.{side}.weight"] /= scales[f"{side}.scale"]
        arrays[f"fusion.{side}.bias"] -= arrays[f"fusion.{side}.weight"] @ scales[f"{side}.mean"]
    return arrays
