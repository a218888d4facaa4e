"""The one pipeline: face, crop, filters, backbones, head, as the manifest says."""

from __future__ import annotations

import time
from collections.abc import Mapping

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.bundle import Bundle
from asd_runtime.decoding import Channels, Source
from asd_runtime.engines import Network, open_network
from asd_runtime.errors import EngineError
from asd_runtime.faces import Face, FaceStage, open_stage
from asd_runtime.heads import Arrays
from asd_runtime.manifest import Manifest
from asd_runtime.photo import Photo
from asd_runtime.result import Result


class Stopwatch:
    def __init__(self) -> None:
        self._start = self._last = time.perf_counter()
        self._laps: dict[str, float] = {}

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self._laps[stage] = round(1000 * (now - self._last), 3)
        self._last = now

    def timings(self) -> dict[str, float]:
        return self._laps | {"total": round(1000 * (self._last - self._start), 3)}


class Pipeline:
    """Holds engine state, so only one thread may use it at a time."""

    def __init__(self, manifest: Manifest, faces: FaceStage, backbones: Mapping[str, Network], head: Arrays) -> None:
        self.manifest = manifest
        self.faces = faces
        self.backbones = backbones
        self.head = head

    @classmethod
    def open(cls, bundle: Bundle, threads: int = 1) -> Pipeline:
        form = bundle.manifest.graph_format
        faces = open_stage(bundle.manifest.face, bundle.face_graphs, form, threads)
        backbones = {role: open_network(graph, form, threads) for role, graph in bundle.backbone_graphs.items()}
        return cls(bundle.manifest, faces, backbones, bundle.head)

    def decode(self, source: Source, channels: Channels = "rgb") -> Photo:
        reduced = self.manifest.reduced_decoding
        return Photo(source, channels, reduced_decoding=reduced, overview_side=self.faces.OVERVIEW_SIDE)

    def pixels(self, photo: Photo, face: Face, watch: Stopwatch) -> Array:
        crop = self.manifest.crop.cut(photo, face.box, face.pose)
        watch.lap("crop")
        pixels = self.manifest.filters(crop)
        watch.lap("filters")
        return pixels[None]

    def features(self, photo: Photo, face: Face, watch: Stopwatch) -> dict[str, Array]:
        """Each head input, as one row."""
        features = {name: values[None] for name, values in face.features.items()}
        if self.backbones:
            pixels = self.pixels(photo, face, watch)
            for role, network in self.backbones.items():
                features[role] = network(pixels)[0]
                watch.lap(role)
        return features

    def classify(
        self, photo: Photo, faces: list[Face], watch: Stopwatch, file: str | None = None
    ) -> tuple[Result, Arrays]:
        """The result for the faces that were found, and the features behind it."""
        watch.lap("face")
        if len(faces) != 1:
            return Result("multiple_faces" if faces else "no_face", file, timings_ms=watch.timings()), {}
        features = self.features(photo, faces[0], watch)
        verdict = self.manifest.head.score(self.head, features)
        if not np.isfinite(verdict.evidence).all():
            raise EngineError("the model computed values that are not numbers: check it with asd-run doctor BUNDLE")
        classes = self.manifest.classes
        scores = dict(zip(classes, verdict.scores[0].tolist(), strict=True))
        watch.lap("head")
        return Result("ok", file, classes[verdict.labels[0]], scores, faces[0].box, watch.timings()), features
