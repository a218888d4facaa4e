"""An LSTM that reads the feature vector as a sequence of equal steps."""

from __future__ import annotations

import torch
from torch import nn

from asd_convert.heads.ensemble.member import Hyperparameters, Member, Task
from asd_convert.heads.ensemble.optimizers import Scale
from asd_convert.heads.networks import named_arrays, train
from asd_convert.support.seeding import seeded
from asd_runtime.arrays import Array
from asd_runtime.heads.ensemble import as_steps

_SPACE = {
    "hidden": Scale(16, 96, log=True, whole=True),
    "rate": Scale(1e-3, 2e-2, log=True),
    "decay": Scale(1e-2, 3, log=True),
    "dropout": Scale(0, 0.6),
}
_EPOCHS = 10


class Lstm(nn.Module):
    def __init__(self, width: int, hidden: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.cells = nn.LSTM(width, hidden, batch_first=True)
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


def fit(task: Task, chosen: Hyperparameters) -> dict[str, Array]:
    width = task.settings.step_width
    steps = torch.from_numpy(as_steps(task.rows, width))
    with seeded(task.seed):
        model = Lstm(width, int(chosen["hidden"]), task.classes, chosen["dropout"])
        train(model, [steps], task.labels, _EPOCHS, chosen["rate"], chosen["decay"])
    return model.arrays()


MEMBER = Member(_SPACE, fit, ("lstm.output.weight", "lstm.output.bias"))
