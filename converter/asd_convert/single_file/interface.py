"""What a single file takes and returns."""

from __future__ import annotations

from dataclasses import dataclass

INPUT = "image"
STATUSES = ("ok", "no_face", "multiple_faces", "unsure")  # by their number
LABELS = "labels.txt"  # inside the file: the class names, one on a line


@dataclass(frozen=True)
class Interface:
    input: str  # "frame" or "face"
    width: int
    height: int
    smallest_face: float | None  # as a share of the frame's shorter side; None if nothing is searched for
    min_confidence: float
    fit: str = "letterbox"  # how a picture of another shape should become the input; or "stretch", or "cover"
