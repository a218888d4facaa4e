"""An LSTM that reads the feature vector as a sequence of equal steps."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from asd_convert.learn.optimizers import Scale
from asd_convert.learn.training import named_arrays, train
from asd_convert.support.seeding import seeded
from asd_runtime.arrays import Array
from asd_runtime.heads import Arrays, standardised
from asd_runtime.heads.ensemble import as_steps

SPACE = {
    "hidden": Scale(16, 96, log=True, whole=True),
    "rate": Scale(1e-3, 2e-2, log=True),
    "decay": Scale(1e-2, 3, log=True),
    "dropout": Scale(0, 0.6),
}
OUTPUT_ARRAYS = ("lstm.output.weight", "lstm.output.bias")
_EPOCHS = 10


class Lstm(nn.Module):
    def __init__(self, width: int, hidden: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.cells = nn.Dropout(dropout), nn.LSTM(width, hidden, batch_first=True)
        self.output = nn.Linear(hidden, classes)
        with torch.no_grad():
            self.cells.get_parameter("bias_hh_l0")[hidden : 2 * hidden] += 3  # or it forgets the first steps' features

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        return self.output(self.cells(self.dropout(steps))[0][:, -1])

    def arrays(self) -> dict[str, Array]:
        cells = named_arrays("", self.cells)
        return named_arrays("lstm.output", self.output) | {
            "lstm.input.weight": cells[".weight_ih_l0"],
            "lstm.input.bias": cells[".bias_ih_l0"] + cells[".bias_hh_l0"],
            "lstm.recurrent": cells[".weight_hh_l0"],
        }


def fit(
    scales: Arrays,
    features: Array,
    labels: Array,
    settings: Any,
    seed: int,
    *,
    hidden: int,
    rate: float,
    decay: float,
    dropout: float,
) -> Arrays:
    steps = torch.from_numpy(as_steps(standardised(scales, "features", features), settings.step_width))
    with seeded(seed):
        model = Lstm(settings.step_width, hidden, int(labels.max()) + 1, dropout)
        train(model, [steps], labels, _EPOCHS, rate, decay)
    return model.arrays()
