"""Networks from torchvision, with a user's weights."""

from __future__ import annotations

from typing import Any

import torch
import torchvision

from asd_convert.backbones.base import Request
from asd_convert.backbones.normalisation import NORMALISATIONS
from asd_convert.backbones.torch_files import State
from asd_convert.backbones.torch_model import TorchModel
from asd_convert.errors import RecipeError, WeightsError, suggestion

# With ImageNet weights, these two rescale ImageNet-normalised pictures to -1..1, and train with side classifiers.
_INCEPTIONS = {"googlenet": 224, "inception_v3": 299}
_SIDE_CLASSIFIERS = ("aux1.", "aux2.", "AuxLogits.")


class TorchvisionModel(TorchModel):
    def __init__(self, request: Request) -> None:
        self._model = request.architecture.model
        known = torchvision.models.list_models(torchvision.models)
        if self._model not in known:
            raise RecipeError(f"torchvision has no classifier {self._model!r}: {suggestion(self._model, known)}")
        size = _INCEPTIONS.get(self._model)
        normalisation = NORMALISATIONS["symmetric" if self._model in _INCEPTIONS else "imagenet"]
        self.info = request.info(request.shape((size, size)), normalisation)
        self._open(request)

    def _create(self, classes: int) -> torch.nn.Module:
        options: dict[str, Any] = {"num_classes": classes} if classes else {}
        if self._model in _INCEPTIONS:
            options |= {"aux_logits": False, "init_weights": False}
        if self._model.startswith("vit_"):
            options["image_size"] = self.info.size
        network = torchvision.models.get_model(self._model, **options)
        return network if classes else _without_classifier(network)

    def _pretrained(self, request: Request) -> torch.nn.Module:
        raise WeightsError(f"torchvision's own weights are not fetched: pass --weights, or use timm:{self._model}")

    def _load(self, network: torch.nn.Module, state: State) -> State:
        main = {key: value for key, value in state.items() if not key.startswith(_SIDE_CLASSIFIERS)}
        return super()._load(network, main)

    def _features_of(self, original: Any, planes: torch.Tensor) -> torch.Tensor:
        return _without_classifier(original)(planes)


def _without_classifier(network: torch.nn.Module) -> torch.nn.Module:
    """Replace the last dense layer. SqueezeNet has a convolution there, and its features are that one's input."""
    layers = [name for name, layer in network.named_modules() if isinstance(layer, (torch.nn.Linear, torch.nn.Conv2d))]
    network.set_submodule(layers[-1], torch.nn.Identity())
    return network
