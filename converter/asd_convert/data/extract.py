"""From photos to crops and features, through the runtime's own decoding, face stage, crop and filters."""

from __future__ import annotations

import hashlib
import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from asd_convert.faces import face_graphs
from asd_convert.pictures.augment import trimmed, vary
from asd_convert.recipes.recipe import Recipe
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array
from asd_runtime.engines import open_network
from asd_runtime.errors import PhotoError
from asd_runtime.faces import STAGES, open_stage
from asd_runtime.photo import OVERVIEW_SIDE, Photo
from asd_runtime.threads import Pool, map_in_order, serial_blas, usable_cores

Embedder = Callable[[Array], Array]  # a batch of filtered crops to features
_BATCH = 8
_WORKERS = min(usable_cores(), 8)


@dataclass(frozen=True)
class Shot:
    """A photo as it is, or with a seed, a varied copy of it."""

    source: Path | bytes
    seed: tuple[int, ...] | None = None


@dataclass(frozen=True)
class _Cut:
    outcome: str  # "ok", or why there is no crop
    pixels: bytes = b""
    features: dict[str, Array] = field(default_factory=dict)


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
        graphs = face_graphs(recipe.face.stage, "tflite", offline=offline)
        self.recipe = recipe
        self._reduced_decoding = reduced_decoding
        self._stages = Pool(lambda: open_stage(recipe.face, graphs, "tflite"), _WORKERS)
        self._pixels = tempfile.TemporaryFile()  # noqa: SIM115 (closed on exit)
        width, height = recipe.crop.pixels
        self._shape = (height, width, 3)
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
        for cut in progress(map_in_order(self._cut, shots, _WORKERS), label, len(shots)):
            outcomes.append(cut.outcome)
            if cut.outcome == "ok":
                self._pixels.seek(self._count * len(cut.pixels))
                self._pixels.write(cut.pixels)
                self._count += 1
                for name, values in cut.features.items():
                    self._face_features[name].append(values)
        return outcomes

    def crop(self, row: int) -> Array:
        size = math.prod(self._shape)
        self._pixels.seek(row * size)
        return np.frombuffer(self._pixels.read(size), np.uint8).reshape(self._shape)

    def example(self) -> Array:
        """A batch of one filtered crop."""
        return self._filtered([self.crop(0)])

    def digest(self) -> str:
        """Of all the crops' pixels, for the cache."""
        self._pixels.seek(0)
        return hashlib.file_digest(self._pixels, "sha256").hexdigest()

    def batches(self, rows: Array, label: str, size: int = _BATCH) -> Iterator[tuple[Array, Array]]:
        """Rows, and their filtered crops."""
        return ((batch, self._filtered(crops)) for batch, crops in self._read(rows, label, size))

    def features(self, embedders: Mapping[str, Embedder]) -> dict[str, Array]:
        """A [crops, width] array for each input of the head."""
        tables = {name: np.array(rows) for name, rows in self._face_features.items()}
        tables |= self.embedded(embedders) if embedders else {}
        return {name: tables[name] for name in self.recipe.inputs}

    def embedded(self, embedders: Mapping[str, Embedder]) -> dict[str, Array]:
        """A [crops, width] array from each embedder."""

        def embed_all(part: tuple[Array, list[Array]]) -> tuple[Array, dict[str, Array]]:
            rows, crops = part
            pixels = self._filtered(crops)
            return rows, {role: embed(pixels) for role, embed in embedders.items()}

        tables: dict[str, Array] = {}
        # A framework's model spreads over the cores by itself.
        workers = _WORKERS if all(isinstance(embed, GraphEmbedder) for embed in embedders.values()) else 1
        parts = self._read(np.arange(len(self)), "computing features", _BATCH)
        for rows, found in map_in_order(embed_all, parts, workers):
            for role, values in found.items():
                if role not in tables:
                    tables[role] = np.empty((len(self), values.shape[1]), np.float32)
                tables[role][rows] = values
        return tables

    def _read(self, rows: Array, label: str, size: int) -> Iterator[tuple[Array, list[Array]]]:
        for start in progress(range(0, len(rows), size), label):
            yield rows[start : start + size], [self.crop(int(row)) for row in rows[start : start + size]]

    def _filtered(self, crops: list[Array]) -> Array:
        with serial_blas:
            return self.recipe.filters.stack(crops)

    def _cut(self, shot: Shot) -> _Cut:
        random = None if shot.seed is None else np.random.default_rng(shot.seed)
        overview_side = STAGES[self.recipe.face.stage].OVERVIEW_SIDE
        try:
            photo = Photo(shot.source, reduced_decoding=self._reduced_decoding, overview_side=overview_side)
            if random:
                image = photo.detail(min(photo.size) / OVERVIEW_SIDE)[0]
                varied = vary(image, random, mirror=self.recipe.training.mirror)
                photo = Photo(varied, overview_side=overview_side)
            with self._stages.borrow() as stage:
                faces = stage.find(photo)
            if len(faces) != 1:
                return _Cut("multiple_faces" if faces else "no_face")
            (face,) = faces
            crop = self.recipe.crop.cut(photo, trimmed(face.box, random) if random else face.box, face.pose)
        except PhotoError as error:
            return _Cut(str(error))
        return _Cut("ok", crop.tobytes(), face.features)
