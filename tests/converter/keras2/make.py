"""Writes the files beside it with Keras 2: pip install tf-keras, then python make.py."""

from pathlib import Path

import numpy as np
import tf_keras as keras
from tf_keras import layers

HERE = Path(__file__).parent
SHAPE = (16, 16, 3)


def base():
    """Wired like Keras's own applications, and partly frozen, which changes the order of its saved weights."""
    pixels = keras.Input(SHAPE)
    first = layers.Conv2D(4, 3, 2, name="conv1/conv")(pixels)
    first = layers.BatchNormalization(trainable=False)(first)
    second = layers.DepthwiseConv2D(3, padding="same", trainable=False)(first)
    second = layers.BatchNormalization()(second)
    second = second * (layers.ReLU(6.0)(second + 3.0) * (1 / 6))
    third = layers.SeparableConv2D(4, 3, padding="same")(layers.LeakyReLU(0.1)(first))
    return keras.Model(pixels, layers.Concatenate()([layers.Add()([first, second]), third]))


def functional():
    pixels = keras.Input(SHAPE)
    varied = keras.Sequential([layers.RandomFlip("horizontal")])(pixels)
    maps = base()(keras.applications.mobilenet_v2.preprocess_input(varied), training=False)
    head = keras.Sequential([layers.Dense(6, "relu"), layers.Dropout(0.2), layers.Dense(3, "softmax")])
    return keras.Model(pixels, head(layers.GlobalAveragePooling2D()(maps)))


def sequential():
    first = layers.Rescaling(1 / 255, input_shape=SHAPE)
    return keras.Sequential([first, base(), layers.MaxPooling2D(), layers.Flatten(), layers.Dense(1, "sigmoid")])


keras.utils.set_random_seed(0)
random = np.random.default_rng(0)
answers = {"pixels": random.integers(0, 256, (3, *SHAPE), np.uint8)}
for make in (functional, sequential):
    model = make()
    model.set_weights([weight + random.uniform(0, 0.1, weight.shape) for weight in model.get_weights()])
    answers[make.__name__] = model(answers["pixels"].astype(np.float32), training=False).numpy()
    for suffix in (".h5", ".keras"):
        model.save(str(HERE / f"{make.__name__}{suffix}"))
np.savez(HERE / "answers.npz", **answers)
