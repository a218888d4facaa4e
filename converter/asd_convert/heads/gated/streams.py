"""The dual-stream network, trained as its paper says."""

from __future__ import annotations

import math

import torch
from torch import nn

from asd_convert.heads.base import Table
from asd_convert.heads.gated.settings import GatedSettings
from asd_convert.heads.networks import named_arrays, train_epoch, weighted_loss
from asd_convert.support.progress import progress
from asd_convert.support.seeding import seeded
from asd_runtime.arrays import Array
from asd_runtime.heads.gated import LANDMARK_INPUTS

_SQUEEZE = 16
_PATIENCE = 15  # epochs without a gain


class Streams(nn.Module):
    def __init__(self, widths: dict[str, int], role: str | None, classes: int, dropout: float) -> None:
        super().__init__()
        sizes: dict[str, tuple[int, int]] = {}
        if LANDMARK_INPUTS[0] in widths:
            sizes |= {name: (widths[name], 128) for name in LANDMARK_INPUTS}
            sizes |= {"landmarks_in": (256, 128), "landmarks_out": (128, 64)}
        if role:
            width = widths[role]
            narrow = max(width // _SQUEEZE, 1)
            sizes |= {
                "squeeze": (width, narrow),
                "excite": (narrow, width),
                "pixels_in": (width, 256),
                "pixels_out": (256, 64),
            }
        both = "landmarks_out" in sizes and "pixels_out" in sizes
        if both:
            sizes["gate"] = (128, 2)
        sizes |= {"hidden": (128 if both else 64, 128), "output": (128, classes)}
        self.role = role
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleDict({name: nn.Linear(*size) for name, size in sizes.items()})

    def forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        layers = self.layers
        streams = []
        if "landmarks_in" in layers:
            both = torch.cat([self.dropout(layers[name](inputs[name]).relu()) for name in LANDMARK_INPUTS], 1)
            streams.append(layers["landmarks_out"](layers["landmarks_in"](both).relu()).relu())
        if self.role:
            pooled = inputs[self.role]
            excited = pooled * layers["excite"](layers["squeeze"](pooled).relu()).sigmoid()
            streams.append(layers["pixels_out"](self.dropout(layers["pixels_in"](excited).relu())).relu())
        if "gate" in layers:
            shares = layers["gate"](torch.cat(streams, 1)).softmax(1)
            streams = [stream * shares[:, index, None] for index, stream in enumerate(streams)]
        return layers["output"](self.dropout(layers["hidden"](torch.cat(streams, 1)).relu()))


def fit_streams(
    prefix: str, inputs: dict[str, Array], role: str | None, table: Table, settings: GatedSettings, seed: int
) -> dict[str, Array]:
    """The weights of the epoch with the lowest validation loss."""
    train = {name: torch.from_numpy(values[~table.valid]) for name, values in inputs.items()}
    valid = {name: torch.from_numpy(values[table.valid]) for name, values in inputs.items()}
    targets = torch.from_numpy(table.labels[~table.valid])
    valid_targets = torch.from_numpy(table.labels[table.valid])
    widths = {name: values.shape[1] for name, values in inputs.items()}
    loss = weighted_loss(table.labels[~table.valid])
    with seeded(seed):
        model = Streams(widths, role, len(table.classes), settings.dropout)
        optimizer = torch.optim.Adam(model.parameters(), settings.rate, fused=True)
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=4)
        lowest = math.inf
        best_epoch = 0
        best = named_arrays(prefix, model.layers)

        def batch_loss(rows: torch.Tensor) -> torch.Tensor:
            return loss(model({name: values[rows] for name, values in train.items()}), targets[rows])

        for epoch in progress(range(settings.epochs), "training the streams"):
            model.train()
            train_epoch(batch_loss, optimizer, len(targets), settings.batch)
            with torch.no_grad():
                current = float(loss(model.eval()(valid), valid_targets))
            schedule.step(current)
            if current < lowest - 1e-4:
                lowest = current
                best_epoch = epoch
                best = named_arrays(prefix, model.layers)
            elif epoch - best_epoch >= _PATIENCE:
                break
    return best
