"""Backbones from timm."""

from __future__ import annotations

import inspect
import sys
from dataclasses import replace
from typing import Any

import safetensors.torch
import timm
import torch

from asd_convert.backbones.base import Request
from asd_convert.backbones.normalisation import Normalisation
from asd_convert.backbones.torch_files import State
from asd_convert.backbones.torch_model import TorchModel
from asd_convert.errors import RecipeError, WeightsError, suggestion
from asd_convert.support.assets import find_asset, hub_file_name, hub_weights
from asd_convert.support.progress import log


class TimmModel(TorchModel):
    def __init__(self, request: Request) -> None:
        self._model = request.architecture.model
        if not timm.is_model(self._model):
            raise RecipeError(f"timm has no model {self._model!r}: {suggestion(self._model, timm.list_models())}")
        self._card: Any = timm.get_pretrained_cfg(self._model) or timm.models.PretrainedCfg()
        mean = [255.0 * value for value in self._card.mean]
        std = [255.0 * value for value in self._card.std]
        self.info = request.info(request.shape(self._card.input_size[1:]), Normalisation(mean, std), self._card.license)
        self._open(request)

    def _create(self, classes: int, **options: Any) -> torch.nn.Module:
        if self._card.fixed_input_size:
            options["img_size"] = self.info.shape if self.info.width else self.info.size
        return timm.create_model(self._model, num_classes=classes, **options)

    def _pretrained(self, request: Request) -> torch.nn.Module:
        repository = self._card.hf_hub_id
        if not repository:
            raise WeightsError(f"timm publishes no weights for {self._model}: pass --weights")
        path = hub_weights(repository, request.architecture.sha256, offline=request.offline)
        state = safetensors.torch.load_file(path)
        if not request.architecture.sha256 and path == find_asset(hub_file_name(repository)):
            log.warning("no hash is pinned for %s, so it counts as your own weights", path)
            self.info = replace(self.info, origin="user")
        # Through timm's own loader, which knows each family's older names and how to resize its position tables.
        return self._create(0, pretrained=True, pretrained_cfg_overlay={"state_dict": state})

    def _adapted(self, network: torch.nn.Module, state: State) -> State:
        architecture, _ = timm.models.split_model_name_tag(self._model)
        family = sys.modules[timm.models.model_entrypoint(architecture).__module__]
        adapt = getattr(family, "checkpoint_filter_fn", None)
        if adapt is None:
            return state
        takes_model = len(inspect.signature(adapt).parameters) > 1
        try:
            return adapt(dict(state), network) if takes_model else adapt(dict(state))
        except Exception:  # the weights are another family's, which the caller reports
            return state

    def _features_of(self, original: Any, planes: torch.Tensor) -> torch.Tensor:
        return original.forward_head(original.forward_features(planes), pre_logits=True)
