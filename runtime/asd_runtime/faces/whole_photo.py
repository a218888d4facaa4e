"""No face stage, for photos that are already cropped."""

from __future__ import annotations

from collections.abc import Iterator

from asd_runtime.faces.base import Face, FaceStage, Pass
from asd_runtime.geometry import Box
from asd_runtime.photo import Photo


class WholePhoto(FaceStage):
    def search(self, photo: Photo) -> Iterator[Pass]:
        yield Pass([Face(Box(0, 0, *photo.size))], 0)

    def follow(self, photo: Photo, previous: Face) -> Face:
        return self.find(photo)[0]

    def at(self, photo: Photo, hint: Box) -> Face:
        """There is no detector to confirm the box with."""
        return Face(hint)
