"""A deep belief network: restricted Boltzmann machines pre-trained in turn, then fine-tuned as one network."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import nn

from asd_convert.heads.ensemble.member import Hyperparameters, Member, Task
from asd_convert.heads.ensemble.optimizers import Scale
from asd_convert.heads.networks import named_arrays, train
from asd_convert.support.seeding import seeded
from asd_runtime.arrays import Array

_SPACE = {
    "first": Scale(32, 192, log=True, whole=True),
    "second": Scale(16, 96, log=True, whole=True),
    "pretraining_rate": Scale(3e-4, 1e-2, log=True),
    "rate": Scale(1e-3, 2e-2, log=True),
    "decay": Scale(1e-2, 3, log=True),
}
_PRETRAINING_EPOCHS = 4
_EPOCHS = 10


class Dbn(nn.Module):
    def __init__(self, sizes: list[int], classes: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.output = nn.Linear(sizes[-1], classes)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            values = layer(values).sigmoid()
        return self.output(values)

    def arrays(self) -> dict[str, Array]:
        return named_arrays("dbn", self.layers) | named_arrays("dbn.output", self.output)


@torch.no_grad()
def pretrain(layer: nn.Linear, data: torch.Tensor, rate: float, epochs: int, *, gaussian: bool) -> list[float]:
    """One-step contrastive divergence. Returns each epoch's reconstruction error.

    The first machine has Gaussian visible units, since standardised features are not probabilities.
    """
    visible_bias = torch.zeros(data.shape[1])
    errors = []
    for _ in range(epochs):
        errors.append(0.0)
        for rows in torch.randperm(len(data)).split(64):
            visible = data[rows]
            hidden = layer(visible).sigmoid()
            dream = torch.bernoulli(hidden) @ layer.weight + visible_bias
            dream = dream if gaussian else dream.sigmoid()
            dreamt_hidden = layer(dream).sigmoid()
            layer.weight.add_(rate / len(rows) * (hidden.T @ visible - dreamt_hidden.T @ dream))
            layer.bias.add_(rate * (hidden - dreamt_hidden).mean(0))
            visible_bias += rate * (visible - dream).mean(0)
            errors[-1] += float((visible - dream).square().sum()) / data.numel()
    return errors


def fit(task: Task, chosen: Hyperparameters) -> dict[str, Array]:
    inputs = torch.from_numpy(task.rows)
    with seeded(task.seed):
        model = Dbn([inputs.shape[1], int(chosen["first"]), int(chosen["second"])], task.classes)
        values = inputs
        for layer in model.layers:
            assert isinstance(layer, nn.Linear)
            pretrain(layer, values, chosen["pretraining_rate"], _PRETRAINING_EPOCHS, gaussian=values is inputs)
            values = layer(values).sigmoid().detach()
        train(model, [inputs], task.labels, _EPOCHS, chosen["rate"], chosen["decay"])
    return model.arrays()


MEMBER = Member(_SPACE, fit, ("dbn.output.weight", "dbn.output.bias"))
