"""Trained weights for NASNetMobile, without a download: it learns to imitate pretrained MobileNetV2's feature map.

Random weights say nothing about INT8 error, and training on two classes alone would collapse the features to a line.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import timm
import torch

from asd_convert.training.variation import varied_batch
from asd_runtime.arrays import Array
from benchmarks import crops
from benchmarks.backbones import NASNET, Distilled

_BATCH = 16
_NORM_MOMENTUM = 0.95  # NASNet's own 0.9997 would need a million steps


@dataclass(frozen=True)
class _Phase:
    side: int  # of the windows that are cut from the crops
    steps: int
    peak_rate: float


# Windows cost a third of a whole crop, and show the face at the same scale.
_PHASES = (_Phase(128, 1200, 3e-3), _Phase(crops.SIZE, 150, 5e-4))


class _Teacher:
    """MobileNetV2's last map before it is widened, with every channel standardised."""

    def __init__(self, pictures: Array) -> None:
        self._model: Any = timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True, features_only=True).eval()
        sample = self._maps(pictures)
        self._mean = sample.mean((0, 1, 2))
        self._std = sample.std((0, 1, 2))
        self.channels = sample.shape[-1]

    def __call__(self, pictures: Array) -> Array:
        return (self._maps(pictures) - self._mean) / self._std

    @torch.no_grad()
    def _maps(self, pictures: Array) -> Array:
        scaled = (pictures / 255 - timm.data.IMAGENET_DEFAULT_MEAN) / timm.data.IMAGENET_DEFAULT_STD
        return self._model(torch.from_numpy(scaled).float().permute(0, 3, 1, 2))[-1].permute(0, 2, 3, 1).numpy()


def prepare() -> Distilled:
    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    training = np.stack(list(crops.faces("train")))
    teacher = _Teacher(training[: crops.COUNT])
    student = None
    for phase in _PHASES:
        student = _student(phase, teacher.channels, student)
        for step in range(phase.steps):
            windows = _windows(training, phase.side, random)
            loss = student.train_on_batch(_scaled(windows), teacher(windows))
            if step % 50 == 0:
                print(f"{phase.side} pixels, step {step}: loss {loss:.3f}", flush=True)
                student.reset_metrics()
    assert student is not None
    backbone = student.layers[0]
    keras.Model(backbone.input, keras.layers.GlobalAveragePooling2D()(backbone.output)).save_weights(NASNET.weights)

    unseen = crops.read("test")
    wanted = teacher(unseen)
    left = np.mean((student.predict(_scaled(unseen), verbose=0) - wanted) ** 2) / wanted.var((0, 1, 2)).mean()
    return Distilled(sum(phase.steps for phase in _PHASES), float(1 - left))


def _student(phase: _Phase, channels: int, earlier: Any) -> Any:
    """NASNet's layers depend on the input's size, so each phase builds them anew."""
    backbone = keras.applications.NASNetMobile((phase.side, phase.side, 3), include_top=False, weights=None)
    for layer in backbone.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = _NORM_MOMENTUM
    student = keras.Sequential([backbone, keras.layers.Dense(channels)])
    if earlier is not None:
        student.set_weights(earlier.get_weights())
    warmup = phase.steps // 10
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, phase.steps - warmup, warmup_target=phase.peak_rate, warmup_steps=warmup
    )
    student.compile(keras.optimizers.AdamW(rate), "mse", jit_compile=False)
    return student


def _windows(pictures: Array, side: int, random: np.random.Generator) -> Array:
    batch = varied_batch(random.choice(pictures, _BATCH), random, mirror=True)
    corners = random.integers(crops.SIZE - side + 1, size=(_BATCH, 2))
    return np.stack(
        [own[top : top + side, left : left + side] for own, (top, left) in zip(batch, corners, strict=True)]
    )


def _scaled(pictures: Array) -> Array:
    return keras.applications.nasnet.preprocess_input(pictures.astype(np.float32))
