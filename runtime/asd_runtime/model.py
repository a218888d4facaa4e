"""The Python API."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from asd_runtime.bundle import Bundle, read_bundle
from asd_runtime.crop import Box
from asd_runtime.errors import AsdError, PhotoError
from asd_runtime.faces import Face, FaceStage
from asd_runtime.photo import Channels, Photo, Source
from asd_runtime.pipeline import Pipeline, Stopwatch
from asd_runtime.probes import open_checked
from asd_runtime.result import Result
from asd_runtime.signature import Key
from asd_runtime.threads import Pool, map_in_order, usable_cores

_MOST_DEFAULT_THREADS = 4
_Finder = Callable[[FaceStage, Photo], list[Face]]


def load(
    path: str | os.PathLike[str], threads: int | None = None, *, trusted_key: Key | Sequence[Key] | None = None
) -> Model:
    """Open a bundle and check that this machine computes it correctly.

    `threads` defaults to the usable cores, up to four. With `trusted_key`, the bundle must be signed by that key.
    """
    return Model(read_bundle(path, trusted_key), threads)


class Model:
    """A running bundle. Threads may share it."""

    def __init__(self, bundle: Bundle, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise AsdError(f"threads is {threads}: pass 1 or more, or leave it out")
        self.manifest = bundle.manifest
        self.threads = count = min(threads or _MOST_DEFAULT_THREADS, usable_cores())
        # One photo is fastest with all threads inside the engine; many photos, with one thread each.
        wide = Pool(lambda: open_checked(bundle, count), 1)
        self._pools: dict[str, Pool[Pipeline]] = {
            "one": wide,
            "many": Pool(lambda: Pipeline.open(bundle), count) if count > 1 else wide,
        }
        with wide.borrow():
            pass

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.manifest.classes)

    def predict(self, image: Source, *, box: Sequence[float] | None = None, channels: Channels = "rgb") -> Result:
        """Score a path, bytes, a PIL image or a uint8 array. `box` (left, top, right, bottom) skips detection."""

        def in_box(stage: FaceStage, photo: Photo) -> list[Face]:
            face = stage.at(photo, _checked_box(box, photo))
            return [face] if face else []

        return self._score("one", image, channels, _detect if box is None else in_box)

    def predict_many(self, images: Iterable[Source], *, channels: Channels = "rgb") -> Iterator[Result]:
        """Yield a result for each image, in order. A bad photo yields the status "error"."""
        if isinstance(images, (str, bytes)):
            raise PhotoError("predict_many takes several photos: pass a list, or call predict")
        if self.threads > 1:
            images = map(_snapshot, images)
        return map_in_order(lambda image: self._score_or_report("many", image, channels, _detect), images, self.threads)

    def track(
        self, frames: Iterable[Source], *, channels: Channels = "rgb", detect_every: int = 10
    ) -> Iterator[Result]:
        """Like `predict_many`, but follow the face between full searches, which alone notice a second face."""
        faces: list[Face] = []
        followed, size = 0, (0, 0)

        def follow(stage: FaceStage, photo: Photo) -> list[Face]:
            nonlocal faces, followed, size
            can_follow = len(faces) == 1 and followed < detect_every and photo.size == size
            face = stage.follow(photo, faces[0]) if can_follow else None
            faces, followed, size = [face] if face else stage.find(photo), followed + 1 if face else 1, photo.size
            return faces

        return (self._score_or_report("one", frame, channels, follow) for frame in frames)

    def close(self) -> None:
        """Release the engines and their memory."""
        self._pools = {}

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _score(self, pool: str, image: Source, channels: Channels, find: _Finder) -> Result:
        if (pipelines := self._pools.get(pool)) is None:
            raise AsdError("the model is closed: load it again")
        with pipelines.borrow() as pipeline:
            watch = Stopwatch()
            photo = pipeline.decode(image, channels)
            watch.lap("decode")
            return pipeline.classify(photo, find(pipeline.faces, photo), watch, _file_of(image))[0]

    def _score_or_report(self, pool: str, image: Source, channels: Channels, find: _Finder) -> Result:
        try:
            return self._score(pool, image, channels, find)
        except PhotoError as error:
            return Result("error", _file_of(image), error=str(error))


def _detect(stage: FaceStage, photo: Photo) -> list[Face]:
    return stage.find(photo)


def _file_of(image: Source) -> str | None:
    return os.fspath(image) if isinstance(image, (str, os.PathLike)) else None


def _snapshot(image: Source) -> Source:
    """Workers read later, and by then the caller may have refilled its buffer or closed its file."""
    if isinstance(image, (bytearray, memoryview)):
        return bytes(image)
    if isinstance(image, Image.Image):
        try:
            return Photo(image).detail(1)[0].copy()
        except PhotoError:
            return image  # the worker meets the same error, and reports it
    return image.copy() if isinstance(image, np.ndarray) else image


def _checked_box(edges: Sequence[float] | None, photo: Photo) -> Box:
    try:
        box = Box(*map(float, edges if edges is not None else ())).within(photo.size)
    except (TypeError, ValueError):
        box = Box(0, 0, 0, 0)
    if not all(map(math.isfinite, box)) or min(box.width, box.height) < 1:
        width, height = photo.size
        raise PhotoError(
            f"the box {edges} holds no part of the {width} x {height} photo: pass (left, top, right, bottom)"
        )
    return box
