"""Train a backbone's last blocks together with a softmax layer.

Every step sees freshly varied crops, and the rate follows one cycle (Smith, 2018). Validation photos then choose
among the checkpoints of the second half and the frozen backbone. A handful of photos often prefer a worse one by
chance, so the end of training stands unless another clearly beats it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np
import scipy.special

from asd_convert.backbones.source import SourceModel
from asd_convert.conversion.convert import fast_embedder
from asd_convert.errors import RecipeError
from asd_convert.heads import class_weights, softmax
from asd_convert.heads.temperature import fit_temperature
from asd_convert.support.cache import Entry, cached
from asd_convert.support.files import array_members, sha256
from asd_convert.support.lazy import LazyModule
from asd_convert.support.progress import log, progress
from asd_convert.support.seeding import seeded
from asd_convert.training.rows import Rows, Split
from asd_convert.training.trainee import Trainee
from asd_convert.training.variation import varied_batch
from asd_runtime.archive import arrays_below
from asd_runtime.arrays import Array

if TYPE_CHECKING:
    from asd_convert.training import keras_trainee, torch_trainee
else:
    keras_trainee = LazyModule("asd_convert.training.keras_trainee")
    torch_trainee = LazyModule("asd_convert.training.torch_trainee")

FINE_TUNED = "fine-tuned"
_BATCH = 32
_WARM_UP = 0.2  # of the steps
_FIRST_RATE = 0.04  # of the peak
_CHECKPOINTS = 6
_ORIGINS = {"pretrained": FINE_TUNED, "user": f"user, {FINE_TUNED}"}  # random weights stay flagged as such


def fine_tune(source: SourceModel, rows: Rows, split: Split, seed: int) -> bool:
    """Change `source` in place, unless it does better frozen. Returns whether it changed."""
    recipe = rows.crops.recipe
    arrays = [*source.arrays(), rows.photos, rows.labels, split.used, split.valid]
    # The head is left out, so that another head finds this backbone in the cache.
    settings = [asdict(part) for part in (source.info, recipe.filters, recipe.training)]
    inputs = [settings, rows.crops.digest(), [sha256(array.tobytes()) for array in arrays], seed]
    with seeded(seed):
        trainee = _trainee(source, rows, split, seed)

        def make() -> Entry:
            log.info("fine-tuning %s", source.info.name)
            weights = _best_weights(trainee, source, rows, split, seed)
            flat = np.concatenate([[], *map(np.ravel, weights)], dtype=np.float32)  # an archive holds few members
            return {}, array_members("weights", {"all": flat})

        members = cached(f"fine-tuning {source.info.name}", inputs, make)[1]
    flat = arrays_below(members, "weights")["all"]
    if len(flat):
        trainee.restore(_shaped_like(flat, trainee.weights()))
        source.info = replace(source.info, origin=_ORIGINS.get(source.info.origin, source.info.origin))
    return bool(len(flat))


def _shaped_like(flat: Array, arrays: list[Array]) -> list[Array]:
    parts = np.split(flat, np.cumsum([array.size for array in arrays])[:-1])
    return [part.reshape(array.shape).astype(array.dtype) for part, array in zip(parts, arrays, strict=True)]


def _trainee(source: SourceModel, rows: Rows, split: Split, seed: int) -> Trainee:
    blocks = rows.crops.recipe.training.fine_tune
    weights = class_weights(rows.labels[rows.photos[rows.training(split)]], len(rows.classes))
    if source.suffix == ".keras":
        return keras_trainee.KerasTrainee(source, blocks, weights, seed)
    if source.suffix != ".safetensors":
        raise RecipeError(f"{source.info.name} is a finished file, which cannot be trained: set fine_tune=0")
    width = source.features(rows.crops.example()).shape[1]
    return torch_trainee.TorchTrainee(source, blocks, width, weights)


def _best_weights(trainee: Trainee, source: SourceModel, rows: Rows, split: Split, seed: int) -> list[Array]:
    """Those of the chosen checkpoint, or none if the frozen backbone is better. The trainee ends as it began."""
    validation = np.flatnonzero(split.valid[rows.photos])
    truth = rows.labels[rows.photos[validation]]
    start = trainee.weights()
    weights: list[list[Array]] = [[]]
    losses = [_validation_losses(_frozen_logits(source, rows, split, seed)[validation], truth)]
    for _ in _train(trainee, rows, split, seed):
        logits = np.concatenate([trainee.logits(pixels) for _, pixels in rows.crops.batches(validation, "validating")])
        if np.isfinite(logits).all():
            weights.append(trainee.weights())
            losses.append(_validation_losses(logits, truth))
    chosen = choose_checkpoint(np.array(losses))
    if chosen:
        log.info(
            "  validation loss %.3f, against %.3f with the backbone frozen", losses[chosen].mean(), losses[0].mean()
        )
    else:
        log.info("  the frozen backbone does better on the validation photos, so it stays frozen")
    trainee.restore(start)
    return weights[chosen]


def choose_checkpoint(losses: Array) -> int:
    """The last, unless others beat it by more than a standard error: then the best of those.

    Args:
        losses: [checkpoints, validation photos], in the order of training.
    """
    gains = losses[-1] - losses
    is_clear = gains.mean(1) > gains.std(1) / math.sqrt(max(losses.shape[1] - 1, 1))
    return int(np.argmax(gains.mean(1) * is_clear)) if is_clear.any() else len(losses) - 1


def _train(trainee: Trainee, rows: Rows, split: Split, seed: int) -> Iterator[None]:
    """Yields at each checkpoint."""
    recipe = rows.crops.recipe
    training = rows.training(split)
    random = np.random.default_rng(seed)
    steps = min(math.ceil(recipe.training.fine_tune_epochs * len(training) / _BATCH), recipe.training.fine_tune_steps)
    epochs = [random.permutation(training) for _ in range(math.ceil(steps * _BATCH / len(training)))]
    batches = np.concatenate(epochs)[: steps * _BATCH].reshape(steps, _BATCH)
    checkpoints = np.linspace(steps // 2, steps - 1, _CHECKPOINTS).astype(int)
    for step, batch in enumerate(progress(batches, "fine-tuning")):
        crops = np.stack([rows.crops.crop(row) for row in batch.tolist()])
        pixels = recipe.filters.stack(list(varied_batch(crops, random, mirror=recipe.training.mirror)))
        rate = recipe.training.fine_tune_rate * _one_cycle((step + 0.5) / steps)
        trainee.step(pixels, rows.labels[rows.photos[batch]], rate)
        if step in checkpoints:
            yield


def _one_cycle(elapsed: float) -> float:
    """The share of the peak rate, after that share of the steps."""
    if elapsed < _WARM_UP:
        return _FIRST_RATE + (1 - _FIRST_RATE) * math.sin(math.pi / 2 * elapsed / _WARM_UP) ** 2
    return math.cos(math.pi / 2 * (elapsed - _WARM_UP) / (1 - _WARM_UP)) ** 2


def _frozen_logits(source: SourceModel, rows: Rows, split: Split, seed: int) -> Array:
    """Of every crop, from a softmax head that has not been fitted on the validation rows."""
    features = rows.crops.embedded({"frozen": fast_embedder(source, rows.crops.example())})
    head = softmax.fit(softmax.SoftmaxSettings(), rows.table(features, split, fine_tuned=True), seed)
    return head.spec.score(head.arrays, features).evidence


def _validation_losses(logits: Array, truth: Array) -> Array:
    """Each photo's log loss at the best temperature, with the classes weighted alike. Errors are too few to rank by."""
    log_probabilities = scipy.special.log_softmax(logits / fit_temperature(logits, truth), axis=1)
    weights = class_weights(truth, logits.shape[1])[truth]
    return -log_probabilities[np.arange(len(truth)), truth] * weights / weights.mean()
