"""A colleague's script, which knows nothing of asd-edge: python train_keras_classifier.py TRAIN TEST OUTPUT

TRAIN and TEST have a folder of JPEG files for each of two classes. It trains a small network on grey pictures, with one
sigmoid output, and saves its outputs for TEST. Import the result with:

    asd-convert import classifier --weights model=OUTPUT/model.keras --set normalise=unit --set interpolation=bicubic \\
        --classes neutral smiling -o model.ckpt
    asd-convert export model.ckpt --data TRAIN --outputs OUTPUT/outputs.csv -o model.asd
"""

import csv
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

EPOCHS = 10
SHAPE = (56, 48)


def prepared(files: list[Path]) -> Any:
    pictures = [keras.utils.load_img(file, "grayscale", SHAPE, "bicubic") for file in files]
    return np.stack([keras.utils.img_to_array(picture) / 255 for picture in pictures])


def network() -> Any:
    base = keras.Sequential(name="base")
    for filters in (16, 32, 48):
        base.add(layers.Conv2D(filters, 3, padding="same", use_bias=False))
        base.add(layers.BatchNormalization(momentum=0.9))
        base.add(layers.ReLU())
        base.add(layers.MaxPooling2D())
    head = [layers.Flatten(), layers.Dropout(0.3), layers.Dense(1, "sigmoid")]
    return keras.Sequential([keras.Input((*SHAPE, 1)), layers.RandomFlip("horizontal"), base, *head])


def main(train: Path, test: Path, output: Path) -> None:
    keras.utils.set_random_seed(0)
    files = sorted(train.glob("*/*.jpg"))
    classes, labels = np.unique([file.parent.name for file in files], return_inverse=True)
    model = network()
    model.compile("adam", "binary_crossentropy")
    model.fit(prepared(files), labels, epochs=EPOCHS, verbose=0)

    output.mkdir(parents=True, exist_ok=True)
    model.save(output / "model.keras")
    held_out = sorted(test.resolve().glob("*/*.jpg"))
    scores = model.predict(prepared(held_out), verbose=0)[:, 0]
    with open(output / "outputs.csv", "w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["file", "label", classes[1]])
        for file, score in zip(held_out, scores, strict=True):
            table.writerow([file, classes[int(score > 0.5)], score])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
