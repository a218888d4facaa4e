"""What timm's and torchvision's networks share: loading a user's weights, and running, storing and exporting them.

A network is built without its classifier, so the saved tensors that find no place in it are the classifier's. If those
are one dense layer, it becomes `last_layer`. Any other head that the framework itself builds stays in the network.
"""

from __future__ import annotations

import copy
import tempfile
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from asd_convert.backbones.base import LastLayer, Request, SourceModel, sample_inputs
from asd_convert.backbones.normalisation import Normalisation
from asd_convert.backbones.torch_cut import CutNetwork, cut_network
from asd_convert.backbones.torch_files import EXPORT_REMEDY, Saved, State
from asd_convert.backbones.weights import RANDOM
from asd_convert.errors import WeightsError
from asd_convert.graph.ir import Graph
from asd_convert.graph.readers.torch_module import read_torch, to_numpy
from asd_convert.graph.writers.canonical import canonical_onnx
from asd_convert.support.seeding import seeded
from asd_runtime.arrays import Array
from asd_runtime.errors import AsdError


class TorchModel(SourceModel):
    """`module` is a trainable torch module from normalised NCHW pictures to [pictures, features]."""

    suffix = ".safetensors"
    module: Any
    network: Any  # the framework's own model: `module`, or the network inside a cut one

    @abstractmethod
    def _create(self, classes: int) -> torch.nn.Module:
        """The architecture with fresh weights, and with no classifier if `classes` is 0."""

    @abstractmethod
    def _pretrained(self, request: Request) -> torch.nn.Module:
        """The network with its published weights and no classifier."""

    def _adapted(self, network: torch.nn.Module, state: State) -> State:
        """The weights under today's names and for this input size."""
        return state

    def _open(self, request: Request) -> None:
        """Set `network` and `module`, once `info` is set."""
        if self.info.origin == "user":
            self._open_saved(request)
        else:
            with seeded(request.seed):
                self.network = self._create(0) if self.info.origin == RANDOM else self._pretrained(request)
            self._cut(request)
            if request.weights is not None:  # with their initial statistics, a deep network's features would vanish
                torch.optim.swa_utils.update_bn([self._planes(sample_inputs(self.info.shape))], self.module)
        self.module.eval().requires_grad_(False).to(memory_format=torch.channels_last)
        if isinstance(request.weights, torch.nn.Module) and not request.architecture.cut:
            self._check_same_as(request.weights, request.classifier)

    def _cut(self, request: Request) -> None:
        cut = request.architecture.cut
        shape = (self.info.normalisation.channels, *self.info.shape)
        self.module = cut_network(self.network, cut, shape) if cut else self.network

    def _open_saved(self, request: Request) -> None:
        with seeded(request.seed):
            self.network = self._create(request.stored.logits if request.stored else 0)
        state, beside = Saved.of(request.weights).state(self.network)
        if beside and not request.classifier:  # the other layers may have shaped the features
            raise WeightsError(
                f"the file holds layers beside the backbone, such as {min(beside)}: save the backbone's own state dict"
            )
        self._match_channels(self.network, state)
        whole = set(self.network.state_dict())
        self._cut(request)
        cut_off = whole - set(self.network.state_dict())
        left_over = self._load(self.network, {key: value for key, value in state.items() if key not in cut_off})
        if strays := [key for key in left_over if not _was_removed(self.network, key)]:
            raise self._other_architecture(f"hold {len(strays)} tensors that are not in", min(strays))
        if request.classifier:
            self._take_classifier(state, left_over | beside)

    def _match_channels(self, network: torch.nn.Module, state: State) -> None:
        """Make the first convolution read one channel, if the saved one does."""
        for name, layer in network.named_modules():
            if isinstance(layer, torch.nn.Conv2d) and layer.in_channels == 3:
                saved = state.get(f"{name}.weight")
                if saved is not None and saved.shape[1] == 1 and layer.groups == 1:
                    layer.in_channels = 1
                    layer.weight = torch.nn.Parameter(layer.weight[:, :1].detach().clone())
                    self.info = replace(self.info, normalisation=self.info.normalisation.for_channels(1))

    def _load(self, network: torch.nn.Module, state: State) -> State:
        """Fill every weight of the network, and return the tensors that had no place."""
        if _unfilled(network, state):
            state = self._adapted(network, state)
        if unfilled := _unfilled(network, state):
            raise self._other_architecture(f"lack {len(unfilled)} tensors of", unfilled[0])
        own = network.state_dict()
        network.load_state_dict({key: value for key, value in state.items() if key in own})
        computed = dict(network.named_buffers())  # older releases saved tables that are now computed
        return {key: value for key, value in state.items() if key not in own and key not in computed}

    def _other_architecture(self, finding: str, key: str) -> WeightsError:
        return WeightsError(
            f"the weights {finding} {self.info.name}, such as {key}: name the architecture that they were trained in, "
            f"as timm:NAME or torchvision:NAME; if its layers were changed, {EXPORT_REMEDY}"
        )

    def _take_classifier(self, state: State, head: State) -> None:
        matrices = [key for key, value in head.items() if value.ndim > 1]
        if not matrices:
            raise WeightsError("the weights have no classifier: save the whole model's state dict")
        classes = min(len(head[key]) for key in matrices)
        pixels = sample_inputs(self.info.shape, 2)
        self.module.eval()
        features = self.features(pixels)
        last_layer = _one_dense_layer(head, features.shape[1])
        whole = self._whole_classifier(state, head, classes)
        if whole is not None and last_layer is not None:
            with torch.no_grad():
                logits = whole(self._planes(pixels))
            if not _is_close(last_layer(features), logits):  # something lies behind the last weights, as in SqueezeNet
                last_layer = None
        if last_layer is not None:
            self.last_layer = last_layer
        elif whole is not None:
            self.module = self.network = whole
            self.info = replace(self.info, logits=classes)
            self.last_layer = LastLayer.identity(classes)
        else:
            raise WeightsError(
                f"the classifier has layers of its own ({', '.join(matrices)}), and weights do not say what lies "
                f"between them: {EXPORT_REMEDY}"
            )

    def _whole_classifier(self, state: State, head: State, classes: int) -> torch.nn.Module | None:
        """The framework's own classifier with the saved weights, unless the user gave it another head."""
        whole = self._create(classes)
        if not head.keys() <= whole.state_dict().keys():
            return None
        self._match_channels(whole, state)
        self._load(whole, state)
        return whole.eval()

    def _check_same_as(self, original: Any, as_classifier: bool) -> None:
        """Only the weights were copied, so a changed activation or pooling would otherwise go unnoticed."""
        pixels = sample_inputs(self.info.shape, 2)
        original = copy.deepcopy(original).cpu().float().eval()
        found = self.features(pixels)
        with torch.no_grad():
            if as_classifier:
                expected = original(self._planes(pixels))
                found = self.last_layer(found)
            else:
                expected = self._features_of(original, self._planes(pixels))
        if not _is_close(found, expected):
            raise WeightsError(f"the model computes something other than {self.info.name}: {EXPORT_REMEDY}")

    @abstractmethod
    def _features_of(self, original: Any, planes: torch.Tensor) -> torch.Tensor:
        """What the classifier of a copy of the user's own model reads."""

    def _planes(self, pixels: Array) -> torch.Tensor:
        return torch.from_numpy(self.info.normalisation(pixels)).permute(0, 3, 1, 2)

    def features(self, pixels: Array) -> Array:
        with torch.no_grad():
            return to_numpy(self.module(self._planes(pixels))).copy()

    def takes(self, shape: tuple[int, int]) -> bool:
        usual = self.features(np.zeros((1, *self.info.shape, 3), np.uint8))
        try:
            return self.features(np.zeros((1, *shape, 3), np.uint8)).shape == usual.shape
        except (AssertionError, RuntimeError, AsdError):  # a transformer's size is fixed, and a map may vanish
            return False

    def arrays(self) -> list[Array]:
        return [to_numpy(value) for value in self.module.state_dict().values()]

    def structure(self) -> str:
        return repr(self.module)

    def serialize(self) -> bytes:
        state = self.network.state_dict()
        return safetensors.torch.save({key: value.contiguous().clone() for key, value in state.items()})

    def read_into(self, graph: Graph, source: str) -> str:
        return read_torch(graph, source, self.module)

    def stock_export(self, file_format: str, input_dtype: str) -> bytes:
        body = copy.deepcopy(self.module).to(memory_format=torch.contiguous_format)
        whole: torch.nn.Module = _WithNormalisation(body, self.info.normalisation).eval()
        example = (torch.zeros(1, *self.info.shape, 3, dtype=getattr(torch, input_dtype)),)
        if isinstance(body, CutNetwork):  # torch.export cannot follow a pass that ends early, but can follow its trace
            whole = make_fx(whole, pre_dispatch=True)(*example).eval()
        if file_format == "onnx":
            program: Any = torch.onnx.export(whole, example, input_names=["image"], opset_version=20, verbose=False)
            return canonical_onnx(program.model_proto)
        import litert_torch

        with tempfile.TemporaryDirectory() as folder:
            litert_torch.convert(whole, example).export(f"{folder}/model.tflite")
            return Path(folder, "model.tflite").read_bytes()


def _unfilled(network: torch.nn.Module, state: State) -> list[str]:
    return [key for key, value in network.named_parameters() if getattr(state.get(key), "shape", None) != value.shape]


def _one_dense_layer(head: State, features: int) -> LastLayer | None:
    """The classifier, if its tensors are one layer's weight and bias, under whatever name."""
    name = min(head).rpartition(".")[0]
    weight = head.get(f"{name}.weight")
    if weight is None or weight[0].numel() != features or head.keys() - {f"{name}.weight", f"{name}.bias"}:
        return None
    bias = head.get(f"{name}.bias", torch.zeros(len(weight)))
    return LastLayer(to_numpy(weight.flatten(1).float()), to_numpy(bias.float()))


def _is_close(found: Array, expected: torch.Tensor) -> bool:
    return np.allclose(found, expected, atol=1e-3 * float(expected.abs().max()))


def _was_removed(network: torch.nn.Module, key: str) -> bool:
    """Whether a tensor belongs where the classifier was, which is now an Identity or nothing."""
    module: Any = network
    for name in key.split(".")[:-1]:
        if not hasattr(module, name):
            return False
        module = getattr(module, name)
        if module is None or isinstance(module, torch.nn.Identity):
            return True
    return next(module.parameters(), None) is None  # a head whose last layer has gone


class _WithNormalisation(torch.nn.Module):
    def __init__(self, body: torch.nn.Module, normalisation: Normalisation) -> None:
        super().__init__()
        self.body = body
        self.mixes_colours = normalisation.grey or normalisation.bgr
        self.mean = torch.nn.Buffer(torch.tensor(normalisation.mean))
        self.gain = torch.nn.Buffer(1 / torch.tensor(normalisation.std))
        self.kernel = torch.nn.Buffer(torch.from_numpy(normalisation.matrix().T.copy())[:, :, None, None])
        self.offset = torch.nn.Buffer(torch.from_numpy(normalisation.offset()))

    def forward(self, image: torch.Tensor) -> Any:
        pixels = image.float()
        if self.mixes_colours:
            return self.body(torch.nn.functional.conv2d(pixels.permute(0, 3, 1, 2), self.kernel, self.offset))
        return self.body(((pixels - self.mean) * self.gain).permute(0, 3, 1, 2))
