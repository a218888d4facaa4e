"""Read torch weights as people have them, without running a pickle's code."""

from __future__ import annotations

import argparse
import pathlib
import pickle
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch
from timm.models import clean_state_dict

from asd_convert.errors import WeightsError

State = dict[str, torch.Tensor]
EXPORT_REMEDY = "export it with torch.onnx.export, and give that file"
_USUAL_KEYS = ("state_dict", "model")  # of the weights in a training checkpoint
_LOSSES = ("loss", "criterion")  # a Lightning module saves its loss's class weights beside the network

# Plain data that training scripts save beside the weights. numpy 1 had its makers under another module's name.
_NUMPY_MAKERS: list[Any] = [np.float64().__reduce__()[0], np.zeros(0).__reduce__()[0]]
_NUMBER_TYPES = np.typecodes["AllInteger"] + np.typecodes["Float"] + "?U"
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.ndarray,
    *{type(np.dtype(code)) for code in _NUMBER_TYPES},
    *_NUMPY_MAKERS,
    *[(maker, f"numpy.core.multiarray.{maker.__name__}") for maker in _NUMPY_MAKERS],
    *[(pathlib.PurePath, f"pathlib.{kind}") for kind in ("PosixPath", "WindowsPath")],
]


@dataclass(frozen=True)
class Saved:
    """A state dict, or a training checkpoint that holds one."""

    content: dict[str, Any]

    @classmethod
    def of(cls, weights: Any) -> Saved:
        """From a file or a live module."""
        if isinstance(weights, torch.nn.Module):
            return cls({key: value.cpu() for key, value in weights.state_dict().items()})
        with open(weights, "rb") as stream:
            is_safetensors = stream.read(9)[8:] == b"{"
        return cls(safetensors.torch.load_file(weights) if is_safetensors else _unpickled(weights))

    @property
    def arguments(self) -> dict[str, Any]:
        """The command line of timm's training script, where that wrote the file."""
        arguments = self.content.get("args")
        is_timms = isinstance(arguments, argparse.Namespace) and "arch" in self.content
        return vars(arguments) if is_timms else {}

    def state(self, network: torch.nn.Module) -> tuple[State, State]:
        """The tensors under `network`'s own names, and any that a wrapper held beside the network."""
        first = next(iter(network.state_dict()))
        holders = [
            key
            for key, inner in self.content.items()
            if isinstance(inner, dict) and any(str(name).endswith(first) for name in inner)
        ]
        holders = [key for key in _USUAL_KEYS if key in holders][:1] or holders
        if len(holders) > 1:
            raise WeightsError(
                f"the file holds several models ({', '.join(holders)}): save the right one's state dict alone"
            )
        state = clean_state_dict(self.content[holders[0]] if holders else self.content)
        prefix = min((key.removesuffix(first) for key in state if key.endswith(first)), key=len, default="")
        inside = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
        beside = {key: value for key, value in state.items() if not key.startswith((prefix, *_LOSSES))}
        return inside, beside


def _unpickled(path: Any) -> dict[str, Any]:
    is_zip = zipfile.is_zipfile(path)
    if is_zip:
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise WeightsError(f"{path} is TorchScript, which is code: save torch.jit.load(FILE).state_dict()")
    try:
        with torch.serialization.safe_globals(_PLAIN_DATA):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        with torch.serialization.safe_globals(_PLAIN_DATA):
            objects = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path)) if is_zip else []
        cause = f"it holds {', '.join(objects[:3])}" if objects else "it is not a file of tensors"
        raise WeightsError(
            f"cannot load {path} without running code ({cause}): have its author save model.state_dict() alone"
        ) from error
