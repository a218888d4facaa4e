"""Stop a torch network after a named stage, and return that stage's map as a grid of features.

The network keeps its own `forward` and its weights' names. A hook on the stage ends the pass, so this serves any
architecture, and whatever the stage does not depend on is removed.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any

import torch
from timm.models import VisionTransformer

from asd_convert.backbones.registry import Cut


class _StageReached(Exception):
    """Carries the stage's output out of the network's forward pass."""


class CutNetwork(torch.nn.Module):
    """From normalised NCHW pictures to [pictures, features]."""

    def __init__(self, network: Any, cut: Cut) -> None:
        super().__init__()
        self.network = network
        self.cut = cut

    def extra_repr(self) -> str:
        return repr(self.cut)

    def stage_output(self, pictures: torch.Tensor) -> Any:
        try:
            self.network(pictures)
        except _StageReached as reached:
            return reached.args[0]
        return None

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        planes = _as_planes(self.stage_output(pictures), self.network)
        if self.cut.grid:
            window, stride = self.cut.pooling(*planes.shape[2:])
            planes = torch.nn.functional.avg_pool2d(planes, window, stride)
        return planes.permute(0, 2, 3, 1).flatten(1)


class CutTransformer(CutNetwork):
    """A vision transformer's first blocks. Its last LayerNorm stays, since raw tokens have a few huge channels."""

    def stage_output(self, pictures: torch.Tensor) -> Any:
        return self.network.forward_features(pictures)


def cut_network(network: Any, cut: Cut, shape: tuple[int, int, int]) -> CutNetwork:
    """Cut `network` in place. `shape` is the channels, height and width of its input."""
    example = torch.zeros(1, *shape)
    network.eval()
    module: CutNetwork
    if isinstance(network, VisionTransformer):
        stages = [f"blocks.{index}" for index in range(len(network.blocks))]
        if cut.stage not in stages:
            raise cut.unknown(stages)
        network.blocks = network.blocks[: stages.index(cut.stage) + 1]
        module = CutTransformer(network, cut)
    else:
        stages = _stages(network, example)
        if cut.stage not in stages:
            raise cut.unknown([stage for stage in stages if stage.count(".") < 2])
        network.get_submodule(cut.stage).register_forward_hook(_stop)
        module = CutNetwork(network, cut)
    with torch.enable_grad():
        module(example).sum().backward()
    _remove_unused(network)
    network.zero_grad()
    return module


def _stop(_stage: torch.nn.Module, _inputs: Any, output: Any) -> None:
    raise _StageReached(output)


def _is_map(output: Any, network: Any) -> bool:
    if not isinstance(output, torch.Tensor) or len(output) != 1:
        return False
    if output.ndim == 3:
        patches = output.shape[1] - getattr(network, "num_prefix_tokens", 0)
        return bool(patches > 0 and math.isqrt(patches) ** 2 == patches)
    return output.ndim == 4


def _as_planes(output: torch.Tensor, network: Any) -> torch.Tensor:
    """A stage's output as NCHW, whether it is that, NHWC or a sequence of patch tokens."""
    if output.ndim == 3:
        patches = output[:, getattr(network, "num_prefix_tokens", 0) :]
        side = math.isqrt(patches.shape[1])
        rows = getattr(getattr(network, "patch_embed", None), "grid_size", None) or (side, side)
        output = patches.unflatten(1, rows if math.prod(rows) == patches.shape[1] else (side, side))
    elif getattr(network, "output_fmt", "NCHW") != "NHWC":
        return output
    return output.permute(0, 3, 1, 2)


def _stages(network: Any, example: torch.Tensor) -> list[str]:
    """The modules that give a map, in the order in which they finish."""
    names = {module: name for name, module in network.named_modules()}
    stages: dict[str, None] = {}

    def note(module: torch.nn.Module, _inputs: Any, output: Any) -> None:
        if _is_map(output, network):
            stages[names[module]] = None

    hooks = [module.register_forward_hook(note) for module in names]
    # A crop may be too small for the late stages, and still serve the early ones.
    with torch.no_grad(), contextlib.suppress(RuntimeError):
        network(example)
    for hook in hooks:
        hook.remove()
    return list(stages)


def _remove_unused(module: torch.nn.Module) -> None:
    """Drop each layer whose weights the backward pass did not reach."""
    for name, child in module.named_children():
        gradients = [parameter.grad for parameter in child.parameters()]
        if gradients and all(gradient is None for gradient in gradients):
            setattr(module, name, torch.nn.Identity())
        else:
            _remove_unused(child)
