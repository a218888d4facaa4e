"""Photos as a single file's input, and both sides of its gate."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageOps

from asd_convert.evidence.trials import Answer, PhotoFile, Reference
from asd_convert.single_file.bare_engine import Runner, open_file
from asd_convert.single_file.contents import SingleFile
from asd_convert.single_file.interface import STATUSES
from asd_convert.support.checks import Check
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array
from asd_runtime.bundle import Bundle
from asd_runtime.errors import PhotoError
from asd_runtime.photo import Photo
from asd_runtime.pipeline import Pipeline, Stopwatch
from asd_runtime.threads import Pool, map_in_order, usable_cores

_WORKERS = min(usable_cores(), 4)
_BYTES_AT_A_TIME = 128 << 20  # of frames


def as_input(source: PhotoFile, file: SingleFile) -> Array:
    """A photo at the size of the file's input, fitted as its interface asks."""
    size = (file.interface.width, file.interface.height)
    photo = Photo(source)
    image, _ = photo.detail(min(photo.size[0] / size[0], photo.size[1] / size[1]))
    if file.interface.fit == "stretch":
        return np.asarray(image.resize(size, Image.Resampling.BILINEAR))
    if file.interface.fit == "cover":
        return np.asarray(ImageOps.fit(image, size, Image.Resampling.BILINEAR))
    scale = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(round(side * scale), 1) for side in image.size)
    frame = Image.new("RGB", size)
    frame.paste(
        image.resize((width, height), Image.Resampling.BILINEAR), ((size[0] - width) // 2, (size[1] - height) // 2)
    )
    return np.asarray(frame)


def answer_of(outputs: Mapping[str, Array], classes: Sequence[str]) -> Answer:
    """A file for cropped faces returns only scores, so its label is the class with the highest."""
    scores = outputs["scores"][0]
    status = STATUSES[outputs["status"][0]] if "status" in outputs else "ok"
    label = outputs["label"][0] if "label" in outputs else scores.argmax()
    return Answer(status, classes[label] if status == "ok" else None, scores.tolist())


def faceless_check(run: Runner, file: SingleFile) -> Check:
    """Black, white and noise give plain numbers, and the first two give no face."""
    shape = (file.interface.height, file.interface.width, 3)
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    outputs = [run(frame) for frame in (np.zeros(shape, np.uint8), np.full(shape, 255, np.uint8), noise)]
    is_finite = all(np.isfinite(values).all() for output in outputs for values in output.values())
    statuses = [answer_of(output, file.manifest.classes).status for output in outputs]
    finds_nothing = file.interface.smallest_face is None or statuses[:2] == ["no_face", "no_face"]
    detail = f"{', '.join(statuses)}; {'all' if is_finite else 'not all'} outputs are numbers"
    return Check("black, white and noise", is_finite and finds_nothing, detail)


@dataclass(frozen=True)
class FramedReference(Reference):
    """The float pipeline, on the very pixels that a file for whole frames gets."""

    file: SingleFile

    def answers(self, photos: Sequence[PhotoFile], *, reduced_decoding: bool = False) -> list[Answer]:
        count = max(_BYTES_AT_A_TIME // (3 * self.file.interface.width * self.file.interface.height), 1)
        answers: list[Answer] = []
        for start in range(0, len(photos), count):
            frames = list(map_in_order(self._lossless_frame, photos[start : start + count], _WORKERS))
            answers += map(self._unless_unsure, super().answers(frames))
        return answers

    def _lossless_frame(self, source: PhotoFile) -> PhotoFile:
        stream = io.BytesIO()
        try:
            Image.fromarray(as_input(source, self.file)).save(stream, "PNG", compress_level=0)
        except PhotoError:
            return source  # which then fails as any such photo does
        return stream.getvalue()

    def _unless_unsure(self, answer: Answer) -> Answer:
        if answer.label and answer.scores[self.classes.index(answer.label)] < self.file.interface.min_confidence:
            return replace(answer, status="unsure", label=None)
        return answer


class RunningFile:
    """The candidate that runs a single file on the bare engine.

    The file shows no features. Those come from `parts`, whose backbones are the ones inside it, and so do the crops for
    a file that takes faces.
    """

    def __init__(self, file: SingleFile, parts: Bundle) -> None:
        self._file = file
        self._runners = Pool(lambda: open_file(file.content, file.manifest.graph_format), _WORKERS)
        self._pipelines = Pool(lambda: Pipeline.open(parts), _WORKERS)

    def __call__(self, photos: Sequence[PhotoFile]) -> list[Answer]:
        return list(progress(map_in_order(self._answer, photos, _WORKERS), "running the file", len(photos)))

    def _answer(self, source: PhotoFile) -> Answer:
        takes_frames = self._file.interface.input == "frame"
        with self._pipelines.borrow() as pipeline, self._runners.borrow() as run:
            try:
                frame = as_input(source, self._file) if takes_frames else None
                photo = pipeline.decode(source if frame is None else frame)
                faces = pipeline.faces.find(photo)
                result, features = pipeline.classify(photo, faces, Stopwatch())
            except PhotoError:
                return Answer("error")
            if frame is None and result.status != "ok":
                return Answer(result.status)
            pixels = pipeline.manifest.crop.cut(photo, faces[0].box, faces[0].pose) if frame is None else frame
            return replace(answer_of(run(pixels), pipeline.manifest.classes), features=features)
