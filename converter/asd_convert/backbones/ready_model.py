"""A model that is already a float .onnx or .tflite file. A classifier's features are its logits.

The file is kept whole but for a last softmax or sigmoid, which the head applies instead.
"""

from __future__ import annotations

import functools
from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from asd_convert.backbones.base import LastLayer, Request, SourceModel, sample_inputs
from asd_convert.backbones.normalisation import NORMALISATIONS
from asd_convert.backbones.weights import is_file
from asd_convert.errors import WeightsError
from asd_convert.support.progress import log
from asd_runtime.arrays import Array
from asd_runtime.engines import Network, open_network

Sides = list[int | None]  # a shape, with None where any length will do
_CHANNELS = (1, 3)


@dataclass(frozen=True)
class Input:
    """What a file takes. A side of None may be anything."""

    height: int | None
    width: int | None
    channels: int
    planar: bool  # NCHW

    @classmethod
    def of(cls, shapes: list[Sides], outputs: list[Sides], is_float: bool) -> Input:
        """From the shapes of a file's inputs and outputs, and whether its first input is float32."""
        shape = shapes[0] if len(shapes) == 1 else []
        if len(shape) != 4 or shape[0] not in (None, 1) or not {shape[1], shape[3]}.intersection(_CHANNELS):
            raise WeightsError(
                f"the model takes {' and '.join(map(str, shapes))}: export it for one picture of 1 or 3 channels"
            )
        _check_outputs(outputs)
        if not is_float:
            raise WeightsError("the model's input is not float32: give the float model, as it was before quantization")
        if shape[3] in _CHANNELS:
            return cls(shape[1], shape[2], int(shape[3] or 0), planar=False)
        return cls(shape[2], shape[3], int(shape[1] or 0), planar=True)

    def sized(self, height: int, width: int) -> list[int]:
        return [1, self.channels, height, width] if self.planar else [1, height, width, self.channels]


class ReadyModel(SourceModel):
    file_format: str
    content: bytes  # the file, for one picture of the right size, and ending in logits
    input: Input

    def __init__(self, request: Request) -> None:
        if not is_file(request.weights):
            raise WeightsError(f"{request.name} has no weights of its own: give its file with --weights")
        self.input = self._parse(Path(request.weights))
        shape = request.fixed_shape((self.input.height, self.input.width))
        # No file says how its input was normalised. Its layout tells the framework, and so the custom.
        custom = "imagenet" if self.input.planar else "raw"
        self.info = request.info(shape, NORMALISATIONS[custom].for_channels(self.input.channels))
        if request.stored:
            self.content = Path(request.weights).read_bytes()
            return
        self.content, squash = self._up_to_logits()
        if not request.classifier:
            if squash:
                raise WeightsError(
                    f"{request.weights} ends in a {squash}, so it is no backbone: export it without its classifier, "
                    "or use import classifier --weights model=FILE"
                )
            return
        logits = self.features(sample_inputs(shape))
        _check_logits(logits, squash)
        self.info = replace(self.info, logits=logits.shape[1])
        self.last_layer = LastLayer.identity(logits.shape[1])

    @abstractmethod
    def _parse(self, path: Path) -> Input:
        """Read the file."""

    @abstractmethod
    def _up_to_logits(self) -> tuple[bytes, str | None]:
        """The file as `content` describes it, and the "softmax" or "sigmoid" that it ended in."""

    @functools.cached_property
    def _network(self) -> Network:
        return open_network(self.content, self.file_format)

    def features(self, pixels: Array) -> Array:
        values = self.info.normalisation(pixels)
        if self.input.planar:
            values = np.ascontiguousarray(values.transpose(0, 3, 1, 2))
        return np.stack([self._network(picture[None])[0].ravel() for picture in values])

    def arrays(self) -> list[Array]:
        return [np.frombuffer(self.content, np.uint8)]

    def structure(self) -> str:
        return self.file_format

    def serialize(self) -> bytes:
        return self.content


def _check_outputs(shapes: list[Sides]) -> None:
    if len(shapes) != 1 or sum(side not in (None, 1) for side in shapes[0]) > 1:
        raise WeightsError(
            f"the model returns {' and '.join(map(str, shapes))}: export it with one output, a vector for each picture"
        )


def _check_logits(logits: Array, squash: str | None) -> None:
    classes = logits.shape[1]
    if squash == "sigmoid" and classes > 1:
        log.warning("the model ends in %d separate sigmoids: its labels stay, but its scores become a softmax", classes)
    if classes > 1 and logits.min() >= 0 and np.allclose(logits.sum(1), 1, atol=1e-4):
        raise WeightsError("the model makes its probabilities other than by one last softmax: export its logits")
