"""Backbones from timm."""

from __future__ import annotations

import copy
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import timm
import torch
from timm.models import VisionTransformer, group_parameters

from asd_convert.backbones.base import BackboneInfo, Batches, Normalisation, SourceModel
from asd_convert.backbones.registry import Architecture
from asd_convert.backbones.timm_cut import CutTransformer, cut_network
from asd_convert.backbones.weights import RANDOM, origin_of
from asd_convert.errors import RecipeError, WeightsError, suggestion
from asd_convert.graph.from_torch import read_torch, to_numpy
from asd_convert.graph.from_vit import read_vit
from asd_convert.graph.ir import Graph, UnsupportedGraph
from asd_convert.graph.write import canonical_onnx
from asd_convert.pictures.synthetic import sample_pixels
from asd_convert.support.assets import hub_weights
from asd_convert.support.seeding import seeded
from asd_runtime.arrays import Array

_USUAL_KEYS = ["state_dict", "model"]  # of the weights in a training checkpoint


class TimmModel(SourceModel):
    suffix = ".safetensors"

    def __init__(
        self, name: str, architecture: Architecture, weights: Any, size: int, seed: int, offline: bool
    ) -> None:
        if not timm.is_model(architecture.model):
            raise RecipeError(
                f"timm has no model {architecture.model!r}: {suggestion(architecture.model, timm.list_models())}"
            )
        card: Any = timm.get_pretrained_cfg(architecture.model) or timm.models.PretrainedCfg()
        size, origin = size or card.input_size[-1], origin_of(weights)
        if weights is None:
            if not card.hf_hub_id:
                raise WeightsError(f"timm publishes no weights for {architecture.model}: pass --weights")
            weights = hub_weights(card.hf_hub_id, architecture.sha256, offline=offline)
        resized: dict[str, Any] = {"img_size": size} if card.fixed_input_size else {}
        with seeded(seed):
            self.network: Any = timm.create_model(architecture.model, num_classes=0, **resized)
        whole = set(self.network.state_dict())
        self.module: Any = (
            cut_network(self.network, architecture.cut, (size, size)) if architecture.cut else self.network
        )
        self._cut_off = whole - set(self.network.state_dict())
        normalisation = Normalisation([255.0 * value for value in card.mean], [255.0 * value for value in card.std])
        self.info = BackboneInfo(name, size, normalisation, origin, card.license or "unstated")
        if origin == RANDOM:
            torch.optim.swa_utils.update_bn([self._planes(sample_pixels(size))], self.module)
        else:
            self._load(weights, card.classifier)
        self.module.eval().requires_grad_(False).to(memory_format=torch.channels_last)
        if isinstance(weights, torch.nn.Module) and not architecture.cut:
            self._check_same_as(weights)

    def _load(self, weights: Any, classifier: Any) -> None:
        if isinstance(weights, torch.nn.Module):
            state = weights.state_dict()
        elif Path(weights).read_bytes()[8:9] == b"{":
            state = safetensors.torch.load_file(weights)
        else:
            state = torch.load(weights, map_location="cpu", weights_only=True)  # tensors only, no objects
        state, heads = _unwrapped(state, self.network), tuple(f"{name}." for name in np.atleast_1d(classifier or []))
        state = {key: value for key, value in state.items() if not key.startswith(heads) and key not in self._cut_off}
        if isinstance(self.network, VisionTransformer) and "pos_embed" in state:
            state = timm.models.vision_transformer.checkpoint_filter_fn(state, self.network)  # for another crop size
        if missing := dict(self.network.named_parameters()).keys() - state.keys():
            raise WeightsError(
                f"the weights lack {len(missing)} tensors of {self.info.name}, such as {min(missing)}: "
                "name the architecture that they were trained in, as timm:NAME"
            )
        self.network.load_state_dict(state)

    def _check_same_as(self, original: Any) -> None:
        """Only the weights were copied, so a changed activation or pooling would otherwise go unnoticed."""
        original, pixels = copy.deepcopy(original).cpu().eval(), sample_pixels(self.info.size)[:2]
        with torch.no_grad():
            expected = original.forward_head(original.forward_features(self._planes(pixels)), pre_logits=True)
        if not np.allclose(self.features(pixels), expected, atol=1e-3 * float(expected.abs().max())):
            raise WeightsError(
                f"the model computes something other than timm's {self.info.name}: import an unchanged architecture"
            )

    def _planes(self, pixels: Array) -> torch.Tensor:
        return torch.from_numpy(self.info.normalisation(pixels)).permute(0, 3, 1, 2)

    def features(self, pixels: Array) -> Array:
        with torch.no_grad():
            return to_numpy(self.module(self._planes(pixels))).copy()

    def arrays(self) -> list[Array]:
        return [to_numpy(value) for value in self.module.state_dict().values()]

    def structure(self) -> str:
        return repr(self.module)

    def serialize(self) -> bytes:
        return safetensors.torch.save({key: value.contiguous() for key, value in self.network.state_dict().items()})

    def read_into(self, graph: Graph, source: str) -> str:
        if isinstance(self.module, CutTransformer):
            raise UnsupportedGraph("a cut transformer")
        return (read_vit if isinstance(self.module, VisionTransformer) else read_torch)(graph, source, self.module)

    def stock_export(self, file_format: str, input_dtype: str) -> bytes:
        whole = _WithNormalisation(
            copy.deepcopy(self.module).to(memory_format=torch.contiguous_format), self.info.normalisation
        ).eval()
        example = (torch.zeros(1, self.info.size, self.info.size, 3, dtype=getattr(torch, input_dtype)),)
        if file_format == "onnx":
            program: Any = torch.onnx.export(whole, example, input_names=["image"], opset_version=20, verbose=False)
            return canonical_onnx(program.model_proto)
        import litert_torch

        with tempfile.TemporaryDirectory() as folder:
            litert_torch.convert(whole, example).export(f"{folder}/model.tflite")
            return Path(folder, "model.tflite").read_bytes()

    def fine_tune(self, blocks: int, batches: Batches, class_weights: Array, rate: float, seed: int) -> None:
        groups = group_parameters(self.network, self.network.group_matcher(coarse=False), return_values=True)
        tuned = [parameter.requires_grad_() for key in sorted(groups)[-blocks:] for parameter in groups[key]]
        with seeded(seed):
            classifier = torch.nn.Linear(self.features(sample_pixels(self.info.size)[:1]).shape[1], len(class_weights))
        optimizer = torch.optim.Adam(tuned, rate)
        optimizer.add_param_group({"params": classifier.parameters(), "lr": 10 * rate})
        loss = torch.nn.CrossEntropyLoss(torch.from_numpy(class_weights))
        for pixels, labels in batches:  # in eval mode, since small batches would spoil the batch norms
            optimizer.zero_grad()
            loss(classifier(self.module(self._planes(pixels))), torch.from_numpy(labels)).backward()
            optimizer.step()
        self.module.requires_grad_(False)


def _unwrapped(saved: dict[str, Any], module: torch.nn.Module) -> dict[str, Any]:
    """The state dict in a training checkpoint, without the prefix that a wrapper gave all its keys."""
    first = next(iter(module.state_dict()))
    inner = {
        key: own for key, own in saved.items() if isinstance(own, dict) and any(str(k).endswith(first) for k in own)
    }
    names = [name for name in _USUAL_KEYS if name in inner][:1] or list(inner)
    if len(names) > 1:
        raise WeightsError(f"the file holds several models ({', '.join(names)}): save the right one's state dict alone")
    state = timm.models.clean_state_dict(inner[names[0]] if names else saved)
    prefix = min((key.removesuffix(first) for key in state if key.endswith(first)), key=len, default="")
    if not all(key.startswith(prefix) for key in state):  # the other layers may have shaped the features
        raise WeightsError(f"the file holds layers beside {prefix}*: save the backbone's own state dict")
    return {key.removeprefix(prefix): value for key, value in state.items()}


class _WithNormalisation(torch.nn.Module):
    def __init__(self, body: torch.nn.Module, normalisation: Normalisation) -> None:
        super().__init__()
        self.body = body
        self.mean, self.gain = (
            torch.nn.Buffer(torch.tensor(normalisation.mean)),
            torch.nn.Buffer(1 / torch.tensor(normalisation.std)),
        )

    def forward(self, image: torch.Tensor) -> Any:
        return self.body(((image.float() - self.mean) * self.gain).permute(0, 3, 1, 2))
