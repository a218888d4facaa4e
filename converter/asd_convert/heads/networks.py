"""What the small torch networks share."""

from __future__ import annotations

from collections.abc import Callable

import torch

from asd_convert.heads.base import class_weights
from asd_runtime.arrays import Array


def weighted_loss(labels: Array, smoothing: float = 0.0) -> torch.nn.Module:
    weights = class_weights(labels, int(labels.max()) + 1)
    return torch.nn.CrossEntropyLoss(torch.from_numpy(weights), label_smoothing=smoothing)


def train_epoch(
    loss_of: Callable[[torch.Tensor], torch.Tensor], optimizer: torch.optim.Optimizer, rows: int, batch: int
) -> None:
    for chosen in torch.randperm(rows).split(batch):
        optimizer.zero_grad()
        loss_of(chosen).backward()
        optimizer.step()


def train(
    model: torch.nn.Module, inputs: list[torch.Tensor], labels: Array, epochs: int, rate: float, decay: float
) -> None:
    """AdamW with a falling rate, and the classes weighted alike."""
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    loss = weighted_loss(labels, smoothing=0.05)
    targets = torch.from_numpy(labels)

    def batch_loss(rows: torch.Tensor) -> torch.Tensor:
        return loss(model(*(values[rows] for values in inputs)), targets[rows])

    for _ in range(epochs):
        train_epoch(batch_loss, optimizer, len(labels), batch=64)
        schedule.step()
    model.eval()


def named_arrays(prefix: str, model: torch.nn.Module) -> dict[str, Array]:
    return {f"{prefix}.{name}": value.detach().numpy().copy() for name, value in model.state_dict().items()}
