"""The face stages' weights, as graphs in either format. They stay in float: a moved box would move every feature.

A stage is a module here with `graphs(file_format, offline)`, a row of `FACE_MODELS`, and its twin in
`asd_runtime.faces`.
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from pathlib import Path

_GOOGLE = ("MediaPipe's face models, converted from Google's files. Copyright The MediaPipe Authors.", "Apache-2.0.txt")
_MTCNN = ("MTCNN's weights, converted from those in the mtcnn package.", "mtcnn.txt")


@dataclass(frozen=True)
class FaceModels:
    title: str  # for the model card
    module: str = ""  # imported on first use, since writing graphs is slow to load
    licences: tuple[tuple[str, str], ...] = ()  # what each covers, and its file

    @property
    def notice(self) -> str:
        """The licence texts that must travel with the graphs."""
        folder = Path(__file__).with_name("licences")
        return "\n\n".join(f"{covered}\n\n{(folder / file).read_text('utf-8')}" for covered, file in self.licences)


FACE_MODELS = {
    "blazeface": FaceModels(
        "BlazeFace (Apache 2.0) with MTCNN's first two networks (MIT)", "blazeface", (_GOOGLE, _MTCNN)
    ),
    "mtcnn": FaceModels("MTCNN (MIT)", "mtcnn", (_MTCNN,)),
    "landmarker": FaceModels("MediaPipe Face Landmarker v2 (Apache 2.0)", "landmarker", (_GOOGLE,)),
    "none": FaceModels("none: the whole photo"),
}


def face_graphs(stage: str, file_format: str, *, offline: bool = False) -> dict[str, bytes]:
    """A stage's graphs by name, as files in `file_format`. With `offline`, nothing is downloaded."""
    module = FACE_MODELS[stage].module
    return importlib.import_module(f"{__name__}.{module}").graphs(file_format, offline) if module else {}
