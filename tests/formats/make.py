"""python -m tests.formats.make FOLDER: write small files in the current formats, to be kept once those are released."""

import json
import sys
import tempfile
from pathlib import Path

import asd_convert
import asd_runtime
from asd_convert.pictures.synthetic import EXPRESSIONS, draw_face, write_faces

BACKBONE = "mobilenetv2@blocks.1/3"
SHARED_SETTINGS = {"cnn": BACKBONE, "size": 32, "augment_to": 0}
NO_FACE_STAGE = {"face": "none", "centre": 0.6}  # its graphs would be most of the file
# By head: the recipe, its settings, and the format.
CASES = {
    "softmax": ("compact", {"fine_tune_epochs": 2}, "tflite"),
    "svm": ("aff-svm", NO_FACE_STAGE | {"vit": BACKBONE, "fusion_width": 8}, "tflite"),
    "ensemble": ("edlm", NO_FACE_STAGE | {"budget": 0, "step_width": 8, "combine": "meta"}, "onnx"),
    "gated": ("dual-stream", NO_FACE_STAGE | {"streams": "pixels", "rate": 1e-3, "epochs": 15}, "tflite"),
}
WITH_CHECKPOINT = ("softmax", "svm")  # a checkpoint stores every head alike


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    answers = {}
    with tempfile.TemporaryDirectory() as scratch:
        data = write_faces(Path(scratch), range(20))
        for name, (recipe, settings, file_format) in CASES.items():
            checkpoint_file = folder / f"{name}.ckpt" if name in WITH_CHECKPOINT else None
            fitted = asd_convert.fit(recipe, data, checkpoint_file, settings=SHARED_SETTINGS | settings)
            options = asd_convert.ExportOptions(file_format, "fp32", model_version="kept")
            asd_convert.export(fitted.checkpoint, data, folder / f"{name}.asd", options)
            with asd_runtime.load(folder / f"{name}.asd") as model:
                answers[name] = [model.predict(draw_face(5, expression)).scores for expression in EXPRESSIONS]
    (folder / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
