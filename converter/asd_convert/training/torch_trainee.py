"""Fine-tuning a torch backbone."""

from __future__ import annotations

from typing import Any

import torch
from timm.models import group_parameters

from asd_convert.training.trainee import DROPOUT, LABEL_SMOOTHING, WEIGHT_DECAY, feature_gain
from asd_runtime.arrays import Array


class TorchTrainee:
    def __init__(self, source: Any, blocks: int, width: int, class_weights: Array) -> None:
        self._source = source
        self._tuned = [parameter for block in _blocks(source.network)[-blocks:] for parameter in block]
        self._gain = feature_gain(width)
        self._classifier = torch.nn.Linear(width, len(class_weights))
        torch.nn.init.zeros_(self._classifier.weight)
        parameters = [*self._tuned, *self._classifier.parameters()]
        self._optimizer = torch.optim.AdamW(parameters, weight_decay=WEIGHT_DECAY, fused=True)
        self._class_weights = torch.from_numpy(class_weights)
        tuned = set(self._tuned)
        norms = (module for module in source.module.modules() if isinstance(module, torch.nn.BatchNorm2d))
        self._norms = [norm for norm in norms if norm.weight in tuned]

    def step(self, pixels: Array, labels: Array, rate: float) -> None:
        self._set_training(True)
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.zero_grad()
        planes = torch.from_numpy(self._source.info.normalisation(pixels)).permute(0, 3, 1, 2)
        features = torch.nn.functional.dropout(self._source.module(planes), DROPOUT)
        targets = torch.from_numpy(labels)
        losses = torch.nn.functional.cross_entropy(
            self._classifier(features * self._gain), targets, reduction="none", label_smoothing=LABEL_SMOOTHING
        )
        (losses * self._class_weights[targets]).mean().backward()
        self._optimizer.step()

    def logits(self, pixels: Array) -> Array:
        self._set_training(False)
        with torch.no_grad():
            return self._classifier(torch.from_numpy(self._source.features(pixels)) * self._gain).numpy()

    def weights(self) -> list[Array]:
        return [array.copy() for array in self._source.arrays()]

    def restore(self, weights: list[Array]) -> None:
        self._set_training(False)
        for tensor, array in zip(self._source.module.state_dict().values(), weights, strict=True):
            tensor.copy_(torch.from_numpy(array.copy()))

    def _set_training(self, training: bool) -> None:
        for norm in self._norms:
            norm.train(training)
        for parameter in self._tuned:
            parameter.requires_grad_(training)


def _blocks(network: Any) -> list[list[torch.nn.Parameter]]:
    """The parameters of each block, in order. Outside timm, a block is the first two parts of their names."""
    if hasattr(network, "group_matcher"):
        groups = group_parameters(network, network.group_matcher(coarse=False), return_values=True)
        return [groups[key] for key in sorted(groups)]
    named: dict[str, list[torch.nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        named.setdefault(".".join(name.split(".")[:-1][:2]), []).append(parameter)
    return list(named.values())
