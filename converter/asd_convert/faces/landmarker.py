"""The three graphs of Google's Face Landmarker v2."""

from __future__ import annotations

import zipfile
from pathlib import Path

from asd_convert.faces.onnx_translation import translate_to_onnx
from asd_convert.faces.writing import written
from asd_convert.graph.readers.tflite_file import read_tflite
from asd_convert.support.assets import download

_TASK = "face_landmarker.task"
_URL = f"https://storage.googleapis.com/mediapipe-models/face_landmarker/face_landmarker/float16/1/{_TASK}"
_SHA256 = "64184e229b263107bc2b804c6625db1341ff2bb731874b0bcc2fe6544e0bc9ff"
_MEMBERS = {"detector": "face_detector", "mesh": "face_landmarks_detector", "blendshapes": "face_blendshapes"}


def graphs(file_format: str, offline: bool) -> dict[str, bytes]:
    with zipfile.ZipFile(landmarker_task(offline=offline)) as task:
        originals = {name: task.read(f"{member}.tflite") for name, member in _MEMBERS.items()}
    if file_format == "tflite":
        return originals
    return {
        "detector": translate_to_onnx(originals["detector"]),
        "mesh": written(read_tflite(originals["mesh"], outputs=2), "onnx"),  # three times as fast as a translation
        "blendshapes": translate_to_onnx(originals["blendshapes"]),
    }


def landmarker_task(*, offline: bool = False) -> Path:
    return download(_TASK, _URL, _SHA256, offline=offline)
