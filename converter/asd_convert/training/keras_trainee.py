"""Fine-tuning a Keras backbone."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from asd_convert.training.trainee import DROPOUT, LABEL_SMOOTHING, WEIGHT_DECAY, feature_gain
from asd_runtime.arrays import Array


class KerasTrainee:
    def __init__(self, source: Any, blocks: int, class_weights: Array, seed: int) -> None:
        self._source = source
        self._class_weights = class_weights
        backbone = source.model
        joining = (keras.layers.Add, keras.layers.Concatenate)  # a block ends where its branches join
        block_ends = [0, *(index for index, layer in enumerate(backbone.layers) if isinstance(layer, joining))]
        last_frozen = block_ends[max(len(block_ends) - 1 - blocks, 0)]
        for index, layer in enumerate(backbone.layers):
            layer.trainable = index > last_frozen
        keras.utils.set_random_seed(seed)
        tf.config.experimental.enable_op_determinism()
        features = keras.layers.Dropout(DROPOUT)(backbone.outputs[0]) * feature_gain(backbone.output_shape[-1])
        logits = keras.layers.Dense(len(class_weights), kernel_initializer="zeros")(features)
        self._model = keras.Model(backbone.inputs[0], logits)
        loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=LABEL_SMOOTHING)
        self._model.compile(keras.optimizers.AdamW(weight_decay=WEIGHT_DECAY), loss, jit_compile=False)

    def step(self, pixels: Array, labels: Array, rate: float) -> None:
        self._model.optimizer.learning_rate = rate
        targets = np.eye(len(self._class_weights))[labels]
        self._model.train_on_batch(self._source.info.normalisation(pixels), targets, self._class_weights[labels])

    def logits(self, pixels: Array) -> Array:
        return self._model.predict_on_batch(self._source.info.normalisation(pixels))

    def weights(self) -> list[Array]:
        return list(self._source.model.get_weights())

    def restore(self, weights: list[Array]) -> None:
        self._source.model.set_weights(weights)
