"""Face stages: each finds the faces in a photo, and follows one into the next frame."""

from __future__ import annotations

from collections.abc import Mapping

from asd_runtime.engines import open_network
from asd_runtime.errors import BundleError
from asd_runtime.faces.base import Face, FaceSettings, FaceStage
from asd_runtime.faces.blazeface import BlazeFace
from asd_runtime.faces.landmarker import Landmarker
from asd_runtime.faces.mtcnn import Mtcnn
from asd_runtime.faces.whole_photo import WholePhoto

__all__ = ["STAGES", "Face", "FaceSettings", "FaceStage", "open_stage"]

STAGES: dict[str, type[FaceStage]] = {
    "blazeface": BlazeFace,
    "mtcnn": Mtcnn,
    "landmarker": Landmarker,
    "none": WholePhoto,
}


def open_stage(settings: FaceSettings, graphs: Mapping[str, bytes], file_format: str, threads: int = 1) -> FaceStage:
    """The stage that `settings` name, running on its graphs. Only one thread may use it at a time."""
    if settings.stage not in STAGES:
        raise BundleError(f"the face stage {settings.stage!r} is unknown to this release: upgrade asd-edge")
    stage = STAGES[settings.stage]
    networks = {
        name: open_network(graphs[name], file_format, threads if name in stage.THREADED else 1) for name in stage.GRAPHS
    }
    return stage(settings, networks)
