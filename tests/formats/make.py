"""python -m tests.formats.make FOLDER: write small files in the current formats, to be kept once those are released."""

import json
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np

import asd_convert
import asd_runtime
from asd_convert.pictures.synthetic import EXPRESSIONS, draw_face, write_faces

CASES = {
    "svm": ("aff-svm", {"vit": "keras:custom", "fusion_width": 8}, "tflite"),
    "ensemble": ("edlm", {"face": "none", "budget": 0, "step_width": 8, "combine": "meta"}, "onnx"),
    "gated": (
        "dual-stream",
        {"face": "none", "streams": "pixels", "rate": 1e-3, "epochs": 15, "threshold_class": "smiling"},
        "tflite",
    ),
}


def trained(cnn):
    """So that the kept answers depend on the picture."""
    pixels = (
        np.array([draw_face(index // 2, EXPRESSIONS[index % 2]).resize((32, 32)) for index in range(64)]) / 127.5 - 1
    )
    model = keras.Sequential([cnn, keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
    for _ in range(300):
        model.train_on_batch(pixels, np.arange(64) % 2)
    return cnn


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((32, 32, 3)),
        keras.layers.Conv2D(8, 3, 2, activation="relu"),
        keras.layers.Conv2D(24, 5, 2, activation="relu"),
    ]
    answers = {}
    with tempfile.TemporaryDirectory() as scratch:
        trained(keras.Sequential([*layers, keras.layers.GlobalAveragePooling2D()])).save(
            cnn := Path(scratch, "cnn.keras")
        )
        data = write_faces(Path(scratch), range(20))
        for name, (recipe, settings, file_format) in CASES.items():
            settings = {"cnn": "keras:custom", "size": 32, "normalise": "symmetric", "augment_to": 0, **settings}
            weights = dict.fromkeys(["cnn", "vit"] if name == "svm" else ["cnn"], cnn)
            checkpoint = asd_convert.fit(
                recipe, data, folder / f"{name}.ckpt", settings=settings, weights=weights
            ).checkpoint
            asd_convert.export(checkpoint, data, folder / f"{name}.asd", asd_convert.ExportOptions(file_format, "fp32"))
            model = asd_runtime.load(folder / f"{name}.asd")
            answers[name] = [model.predict(draw_face(5, expression)).scores for expression in EXPRESSIONS]
    (folder / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
