"""The face stages' graphs, in either format. They stay in float: a moved box would move every feature."""

from __future__ import annotations

import tempfile
import zipfile
from pathlib import Path

from asd_convert.faces.mtcnn import mtcnn_graph
from asd_convert.graph.from_tflite import read_tflite
from asd_convert.graph.ir import Graph
from asd_convert.graph.rewrites import expand_prelu
from asd_convert.graph.scheme import Scheme
from asd_convert.graph.write import canonical_onnx, write_graph
from asd_convert.support.assets import download
from asd_convert.support.cache import Entry, cached
from asd_convert.support.progress import log
from asd_runtime.faces.mtcnn import GRAPHS

_LANDMARKER = "face_landmarker.task"
_LANDMARKER_URL = (
    f"https://storage.googleapis.com/mediapipe-models/face_landmarker/face_landmarker/float16/1/{_LANDMARKER}"
)
_LANDMARKER_SHA256 = "64184e229b263107bc2b804c6625db1341ff2bb731874b0bcc2fe6544e0bc9ff"
_LANDMARKER_GRAPHS = {"detector": "face_detector", "mesh": "face_landmarks_detector", "blendshapes": "face_blendshapes"}


def face_graphs(stage: str, file_format: str, *, offline: bool = False) -> dict[str, bytes]:
    if stage == "mtcnn":
        return {name: _written(mtcnn_graph(name), file_format) for name in GRAPHS}
    if stage == "none":
        return {}
    with zipfile.ZipFile(landmarker_task(offline=offline)) as task:
        graphs = {name: task.read(f"{member}.tflite") for name, member in _LANDMARKER_GRAPHS.items()}
    if file_format == "tflite":
        return graphs

    def make() -> Entry:
        log.info("converting the Face Landmarker to ONNX")
        converted = {name: _to_onnx(graphs[name]) for name in ("detector", "blendshapes")}
        return {}, converted | {"mesh": _written(read_tflite(graphs["mesh"], outputs=2), "onnx")}

    members = cached("converting the Face Landmarker", _LANDMARKER_SHA256, make)[1]
    return {name: members[name] for name in graphs}


def landmarker_task(*, offline: bool = False) -> Path:
    return download(_LANDMARKER, _LANDMARKER_URL, _LANDMARKER_SHA256, offline=offline)


def _written(graph: Graph, file_format: str) -> bytes:
    return write_graph(expand_prelu(graph) if file_format == "onnx" else graph, Scheme(), file_format)


def _to_onnx(content: bytes) -> bytes:
    import tf2onnx

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "graph.tflite").write_bytes(content)
        model = tf2onnx.convert.from_tflite(f"{folder}/graph.tflite", opset=17)[0]
    return canonical_onnx(model)
