"""The work on one photo."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import replace

from asd_runtime.decoding import Channels, Source
from asd_runtime.errors import PhotoError
from asd_runtime.faces import Face
from asd_runtime.geometry import Box
from asd_runtime.photo import Photo
from asd_runtime.pipeline import Pipeline, Stopwatch
from asd_runtime.result import Result
from asd_runtime.stream import Stream


class Job:
    """One photo on a borrowed pipeline, and the ways to choose the faces that are scored."""

    def __init__(self, pipeline: Pipeline, image: Source, channels: Channels, min_confidence: float) -> None:
        self._pipeline = pipeline
        self._file = file_of(image)
        self._min_confidence = min_confidence
        self._watch = Stopwatch()
        self._photo = pipeline.decode(image, channels)
        self._watch.lap("decode")

    def one_face(self) -> list[Result]:
        return self._score_only(self._pipeline.faces.find(self._photo))

    def face_at(self, edges: Sequence[float]) -> list[Result]:
        face = self._pipeline.faces.at(self._photo, _checked_box(edges, self._photo))
        return self._score_only([face] if face else [])

    def all_faces(self) -> list[Result]:
        return self._score_each(self._pipeline.faces.find_all(self._photo))

    def next_frame(self, stream: Stream) -> list[Result]:
        score = self._score_each if stream.all_faces else self._score_only
        return stream.advance(self._photo, self._pipeline.faces, score)

    def _score_only(self, faces: list[Face]) -> list[Result]:
        return [self._classify(faces, self._watch)]

    def _score_each(self, faces: list[Face]) -> list[Result]:
        """Each result's timings hold the decoding and the search, which all share, and its own later stages."""
        self._watch.lap("face")
        shared = self._watch.timings()
        shared_total = shared.pop("total")
        results = []
        for face in faces:
            result = self._classify([face], Stopwatch())
            total = round(shared_total + result.timings_ms["total"], 3)
            own = {stage: ms for stage, ms in result.timings_ms.items() if stage not in shared}
            timings = shared | own | {"total": total}
            results.append(replace(result, timings_ms=timings))
        return results

    def _classify(self, faces: list[Face], watch: Stopwatch) -> Result:
        result, _ = self._pipeline.classify(self._photo, faces, watch, self._file)
        if result.label is not None and result.scores and result.scores[result.label] < self._min_confidence:
            return replace(result, status="unsure", label=None)
        return result


def file_of(image: Source) -> str | None:
    """The path of `image`, if it is one."""
    return os.fspath(image) if isinstance(image, (str, os.PathLike)) else None


def _checked_box(edges: Sequence[float], photo: Photo) -> Box:
    try:
        box = Box(*map(float, edges)).within(photo.size)
    except (TypeError, ValueError):
        box = Box(0, 0, 0, 0)
    if not all(map(math.isfinite, box)) or min(box.width, box.height) < 1:
        width, height = photo.size
        raise PhotoError(
            f"the box {edges} holds no part of the {width} x {height} photo: pass (left, top, right, bottom)"
        )
    return box
