"""The small peer's accuracy: MobileNetV3-Small on YuNet's crops, fine-tuned whole with plain timm and torchvision."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
import timm
import torch
from torchvision.transforms import v2

from benchmarks import opencv_stages
from benchmarks.answers import Answer, Trained, judge
from benchmarks.backbones import MOBILENET_V3
from benchmarks.photos import labelled

_EPOCHS = 8
_BATCH = 32
_PEAK_RATE = 1e-3
_VALIDATION_SHARE = 0.1
_VARY = v2.Compose(
    [
        v2.RandomHorizontalFlip(),
        v2.RandomAffine(10, translate=(0.05, 0.05), scale=(0.9, 1.1)),
        v2.ColorJitter(brightness=0.2, contrast=0.2),
    ]
)
_NORMALISE = v2.Compose(
    [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)


def prepare() -> Trained:
    torch.manual_seed(0)
    find = opencv_stages.YuNet()

    def crop_of(content: bytes) -> torch.Tensor | None:
        image = opencv_stages.decode(content)
        face = find(image)
        return v2.functional.to_image(opencv_stages.crop(image, face, MOBILENET_V3.size)) if face else None

    classes = sorted({photo.label for photo in labelled("train")})
    found = {photo: crop for photo in labelled("train") if (crop := crop_of(photo.path.read_bytes())) is not None}
    truth = torch.tensor([classes.index(photo.label) for photo in found])
    model = _fine_tuned(torch.stack(list(found.values())), truth, len(classes))

    def classify(content: bytes) -> Answer:
        if (crop := crop_of(content)) is None:
            return Answer()
        probability, index = _logits(model, crop[None])[0].softmax(0).max(0)
        return Answer(classes[index], float(probability))

    weights = sum(parameter.nbytes for parameter in model.parameters())
    return Trained(weights + find.path.stat().st_size, judge(classify, labelled("test")))


def _fine_tuned(crops: torch.Tensor, truth: torch.Tensor, classes: int) -> torch.nn.Module:
    """The model after the epoch with the least validation loss. The crops come in random order."""
    model: Any = timm.create_model(MOBILENET_V3.name.removeprefix("timm:"), pretrained=True, num_classes=classes)
    # timm's own start for a new classifier suits a thousand classes; with two, its logits are huge.
    torch.nn.init.zeros_(model.get_classifier().weight)
    model.to(memory_format=torch.channels_last)
    held = math.ceil(_VALIDATION_SHARE * len(crops))
    steps = _EPOCHS * math.ceil((len(crops) - held) / _BATCH)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _PEAK_RATE, steps)
    models = []
    losses = []
    for epoch in range(_EPOCHS):
        model.train()
        for rows in (held + torch.randperm(len(crops) - held)).split(_BATCH):
            batch = _NORMALISE(torch.stack([_VARY(crop) for crop in crops[rows]]))
            optimizer.zero_grad()
            logits = model(batch.contiguous(memory_format=torch.channels_last))
            torch.nn.functional.cross_entropy(logits, truth[rows]).backward()
            optimizer.step()
            schedule.step()
        logits = _logits(model, crops[:held])
        losses.append(float(torch.nn.functional.cross_entropy(logits, truth[:held])))
        models.append(copy.deepcopy(model))
        accuracy = (logits.argmax(1) == truth[:held]).float().mean()
        print(f"epoch {epoch + 1}: validation loss {losses[-1]:.3f}, accuracy {accuracy:.1%}", flush=True)
    return models[np.argmin(losses)]


@torch.no_grad()
def _logits(model: torch.nn.Module, crops: torch.Tensor) -> torch.Tensor:
    return torch.cat([model.eval()(_NORMALISE(batch)) for batch in crops.split(_BATCH)])
