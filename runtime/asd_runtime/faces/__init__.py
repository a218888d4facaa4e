"""Face stages: each finds the faces in a photo, and follows one into the next frame."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from asd_runtime.engines import Network
from asd_runtime.faces.base import Face, FaceSettings, FaceStage, WholePhoto
from asd_runtime.faces.landmarker import Landmarker
from asd_runtime.faces.mtcnn import Mtcnn

__all__ = ["STAGES", "Face", "FaceSettings", "FaceStage"]

STAGES: dict[str, Callable[[FaceSettings, Mapping[str, Network]], FaceStage]] = {
    "none": WholePhoto,
    "mtcnn": Mtcnn,
    "landmarker": Landmarker,
}
