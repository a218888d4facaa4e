"""From photos to crops and features, through the runtime's own decoding, face stage, crop and filters."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asd_convert.pictures.augment import trimmed, vary
from asd_convert.recipes.recipe import Recipe
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array
from asd_runtime.engines import open_network
from asd_runtime.errors import PhotoError
from asd_runtime.faces import STAGES, FaceStage
from asd_runtime.photo import Photo
from asd_runtime.threads import Pool, map_in_order, serial_blas, usable_cores

Embedder = Callable[[Array], Array]  # a batch of filtered crops to features
_BATCH = 8
_WORKERS = min(usable_cores(), 8)


@dataclass(frozen=True)
class Shot:
    """A photo as it is, or with a seed, a varied copy of it."""

    source: Path | bytes
    seed: tuple[int, ...] | None = None


class GraphEmbedder:
    """Features from a converted file. Threads may share it."""

    def __init__(self, content: bytes, file_format: str) -> None:
        self._networks = Pool(lambda: open_network(content, file_format), _WORKERS)

    def __call__(self, pixels: Array) -> Array:
        with self._networks.borrow() as network:
            return np.concatenate([network(image[None])[0] for image in pixels])


class Crops:
    """The usable faces of some shots. Pixels wait on disk, so that memory does not grow with their number."""

    def __init__(self, recipe: Recipe, *, offline: bool = False, reduced_decoding: bool = True) -> None:
        from asd_convert.faces.graphs import face_graphs  # slow to import, and a cached build needs none of it

        graphs = face_graphs(recipe.face.stage, "tflite", offline=offline)

        def open_stage() -> FaceStage:
            return STAGES[recipe.face.stage](
                recipe.face, {name: open_network(graph, "tflite") for name, graph in graphs.items()}
            )

        self.recipe, self._reduced_decoding = recipe, reduced_decoding
        self._stages = Pool(open_stage, _WORKERS)
        self._pixels = tempfile.TemporaryFile()  # noqa: SIM115 (closed on exit)
        self._shape = (recipe.crop.size, recipe.crop.size, 3)
        self._face_features: dict[str, list[Array]] = defaultdict(list)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __enter__(self) -> Crops:
        return self

    def __exit__(self, *_: object) -> None:
        self._pixels.close()

    def add(self, shots: Sequence[Shot], label: str) -> list[str]:
        """Append a crop for each shot with one face. Returns "ok" for those, and the reason for the others."""
        outcomes = []
        for outcome, crop, features in progress(map_in_order(self._cut, shots, _WORKERS), label, len(shots)):
            outcomes.append(outcome)
            if outcome == "ok":
                self._pixels.seek(self._count * len(crop))
                self._pixels.write(crop)
                self._count += 1
                for name, values in features.items():
                    self._face_features[name].append(values)
        return outcomes

    def crop(self, row: int) -> Array:
        self._pixels.seek(row * (size := int(np.prod(self._shape))))
        return np.frombuffer(self._pixels.read(size), np.uint8).reshape(self._shape)

    def batches(self, rows: Array, label: str, size: int = _BATCH) -> Iterator[tuple[Array, Array]]:
        """Rows, and their filtered crops."""
        return ((batch, self._filtered(crops)) for batch, crops in self._read(rows, label, size))

    def features(self, embedders: Mapping[str, Embedder]) -> dict[str, Array]:
        """A [crops, width] array for each input of the head."""

        def embed_all(part: tuple[Array, list[Array]]) -> tuple[Array, dict[str, Array]]:
            pixels = self._filtered(part[1])
            return part[0], {role: embed(pixels) for role, embed in embedders.items()}

        tables = {name: np.array(rows) for name, rows in self._face_features.items()}
        # A framework's model spreads over the cores by itself.
        workers = _WORKERS if all(isinstance(embed, GraphEmbedder) for embed in embedders.values()) else 1
        parts = self._read(np.arange(len(self) if embedders else 0), "computing features", _BATCH)
        for rows, found in map_in_order(embed_all, parts, workers):
            for role, values in found.items():
                if role not in tables:
                    tables[role] = np.empty((len(self), values.shape[1]), np.float32)
                tables[role][rows] = values
        return {name: tables[name] for name in self.recipe.inputs}

    def _read(self, rows: Array, label: str, size: int) -> Iterator[tuple[Array, list[Array]]]:
        for start in progress(range(0, len(rows), size), label):
            yield rows[start : start + size], [self.crop(int(row)) for row in rows[start : start + size]]

    def _filtered(self, crops: list[Array]) -> Array:
        with serial_blas:
            return self.recipe.filters.stack(crops)

    def _cut(self, shot: Shot) -> tuple[str, bytes, dict[str, Array]]:
        random = None if shot.seed is None else np.random.default_rng(shot.seed)
        try:
            photo = Photo(shot.source, reduced_decoding=self._reduced_decoding)
            if random:
                photo = Photo(vary(photo.overview()[0], random))
            with self._stages.borrow() as stage:
                faces = stage.find(photo)
            if len(faces) != 1:
                return "multiple_faces" if faces else "no_face", b"", {}
            crop = self.recipe.crop.cut(photo, trimmed(faces[0].box, random) if random else faces[0].box)
        except PhotoError as error:
            return str(error), b"", {}
        return "ok", crop.tobytes(), faces[0].features
