"""The Python API."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from asd_runtime.bundle import Bundle, read_bundle
from asd_runtime.decoding import Channels, Source, open_picture
from asd_runtime.errors import AsdError, PhotoError
from asd_runtime.job import Job, file_of
from asd_runtime.limits import DETECT_EVERY
from asd_runtime.pipeline import Pipeline
from asd_runtime.probes import open_checked
from asd_runtime.result import Result
from asd_runtime.signature import Key
from asd_runtime.stream import Stream
from asd_runtime.threads import Pool, map_in_order, usable_cores

_MOST_DEFAULT_THREADS = 4
_Task = Callable[[Job], list[Result]]


def load(
    path: str | os.PathLike[str],
    threads: int | None = None,
    *,
    trusted_key: Key | Sequence[Key] | None = None,
    min_confidence: float = 0.0,
) -> Model:
    """Open a bundle and check that this machine computes it correctly.

    Args:
        path: The bundle, an .asd file.
        threads: How many threads to use. By default the usable cores, up to four.
        trusted_key: A public key that must have signed the bundle: a PEM file or its content. Of several, one must.
        min_confidence: From 0 to 1. A face whose label scores below this gets the status "unsure", and no label.

    Example:
        >>> with asd_runtime.load("model.asd", min_confidence=0.9) as model:
        ...     print(model.predict("photo.jpg").label)
    """
    return Model(read_bundle(path, trusted_key), threads, min_confidence=min_confidence)


class Model:
    """A running bundle, as `load` returns it. Threads may share it.

    Every call takes an image as a path, a file's bytes, a PIL image, or a uint8 array of the shape (height, width, 3).

    Attributes:
        manifest: What the bundle says of itself, such as its `model_version`.
        sha256: The hash of the bundle's file.
    """

    def __init__(self, bundle: Bundle, threads: int | None = None, *, min_confidence: float = 0.0) -> None:
        if threads is not None and threads < 1:
            raise AsdError(f"threads is {threads}: pass 1 or more, or leave it out")
        if not 0 <= min_confidence <= 1:
            raise AsdError(f"min_confidence is {min_confidence}: pass a score from 0 to 1, or leave it out")
        self.manifest = bundle.manifest
        self.sha256 = bundle.sha256
        self.min_confidence = min_confidence
        self.threads = min(threads or _MOST_DEFAULT_THREADS, usable_cores())
        # One photo is fastest with all threads inside the engine; many photos, with one thread each.
        wide = Pool(functools.partial(open_checked, bundle, self.threads), 1)
        narrow = Pool(functools.partial(Pipeline.open, bundle), self.threads) if self.threads > 1 else wide
        self._pools: dict[str, Pool[Pipeline]] = {"one": wide, "many": narrow}
        with wide.borrow():
            pass

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels that the model can give."""
        return tuple(self.manifest.classes)

    def predict(self, image: Source, *, box: Sequence[float] | None = None, channels: Channels = "rgb") -> Result:
        """Score the one face in a photo. A bad photo raises PhotoError.

        Args:
            image: The photo.
            box: (left, top, right, bottom) around the face that is meant, as another detector gives it. It is a hint,
                which the face stage confirms and refines. If no face is there, the status is "no_face".
            channels: The order of an array's channels. OpenCV and picamera2 give "bgr".
        """
        if box is None:
            return self._run("one", image, channels, Job.one_face)[0]
        return self._run("one", image, channels, functools.partial(Job.face_at, edges=box))[0]

    def predict_faces(self, image: Source, *, channels: Channels = "rgb") -> list[Result]:
        """Score every face in a photo, the largest first. The list is empty if there is none.

        Args:
            image: The photo. A bad one raises PhotoError.
            channels: The order of an array's channels.
        """
        return self._run("one", image, channels, Job.all_faces)

    def predict_many(self, images: Iterable[Source], *, channels: Channels = "rgb") -> Iterator[Result]:
        """Yield what `predict` gives for each photo, in order, with one photo on each thread.

        Args:
            images: The photos. A bad one yields the status "error".
            channels: The order of an array's channels.
        """
        return (results[0] for results in self._run_many(images, channels, Job.one_face))

    def predict_many_faces(self, images: Iterable[Source], *, channels: Channels = "rgb") -> Iterator[list[Result]]:
        """Yield what `predict_faces` gives for each photo, in order, with one photo on each thread.

        Args:
            images: The photos. A bad one yields one result with the status "error".
            channels: The order of an array's channels.
        """
        return self._run_many(images, channels, Job.all_faces)

    def track(
        self,
        frames: Iterable[Source],
        *,
        channels: Channels = "rgb",
        detect_every: int = DETECT_EVERY,
        smooth: bool = True,
    ) -> Iterator[Result]:
        """Yield a result for each frame of a video with one face, which is followed between full searches.

        Args:
            frames: The frames, in order. A bad one yields the status "error".
            channels: The order of an array's channels.
            detect_every: Search the whole frame at least once in this many. Only a search notices a second face.
            smooth: Steady the scores and the label over time.
        """
        stream = Stream(detect_every=detect_every, smooth=smooth)
        return (self.predict_frame(frame, stream, channels=channels)[0] for frame in frames)

    def track_faces(
        self,
        frames: Iterable[Source],
        *,
        channels: Channels = "rgb",
        detect_every: int = DETECT_EVERY,
        smooth: bool = True,
    ) -> Iterator[list[Result]]:
        """Yield a list for each frame of a video, with a result for every face, in order of `face_id`.

        Args:
            frames: The frames, in order. A bad one yields one result with the status "error".
            channels: The order of an array's channels.
            detect_every: Someone who enters is noticed within this many frames.
            smooth: Steady each face's scores and label over time.
        """
        stream = Stream(all_faces=True, detect_every=detect_every, smooth=smooth)
        return (self.predict_frame(frame, stream, channels=channels) for frame in frames)

    def predict_frame(self, frame: Source, stream: Stream, *, channels: Channels = "rgb") -> list[Result]:
        """One step of `track` or `track_faces`, for a loop of your own.

        Args:
            frame: The video's next frame. A bad one gives one result with the status "error".
            stream: What is remembered of that video. It is updated.
            channels: The order of an array's channels.
        """
        stream.scored_by((self.sha256, self.min_confidence))
        return self._run_or_report("one", frame, channels, functools.partial(Job.next_frame, stream=stream))

    def close(self) -> None:
        """Release the engines and their memory."""
        self._pools = {}

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, pool: str, image: Source, channels: Channels, task: _Task) -> list[Result]:
        if (pipelines := self._pools.get(pool)) is None:
            raise AsdError("the model is closed: load it again")
        with pipelines.borrow() as pipeline:
            return task(Job(pipeline, image, channels, self.min_confidence))

    def _run_or_report(self, pool: str, image: Source, channels: Channels, task: _Task) -> list[Result]:
        try:
            return self._run(pool, image, channels, task)
        except PhotoError as error:
            return [Result("error", file_of(image), error=str(error))]

    def _run_many(self, images: Iterable[Source], channels: Channels, task: _Task) -> Iterator[list[Result]]:
        if isinstance(images, (str, bytes)):
            raise PhotoError("predict_many takes several photos: pass a list, or call predict")
        if self.threads > 1:
            images = map(_snapshot, images)
        return map_in_order(lambda image: self._run_or_report("many", image, channels, task), images, self.threads)


def _snapshot(image: Source) -> Source:
    """Workers read later, and by then the caller may have refilled its buffer or closed its file."""
    if isinstance(image, (bytearray, memoryview)):
        return bytes(image)
    if isinstance(image, Image.Image):
        try:
            return open_picture(image).decode().copy()
        except PhotoError:
            return image  # the worker meets the same error, and reports it
    return image.copy() if isinstance(image, np.ndarray) else image
