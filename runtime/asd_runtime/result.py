"""What a prediction returns."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from asd_runtime.geometry import Box


@dataclass(frozen=True)
class Result:
    """Only the status "ok" has a label. "unsure" has the scores and the face, but too low a score for a label."""

    status: Literal["ok", "unsure", "no_face", "multiple_faces", "error"]
    file: str | None = None
    label: str | None = None
    scores: dict[str, float] | None = None
    face: Box | None = None
    timings_ms: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    face_id: int | None = None  # on video: the same for as long as the face stays in view

    def to_json(self, **extra: Any) -> str:
        """One line of JSON, with the `extra` fields at its end. `error` and `face_id` are left out where unset."""
        fields = vars(self) | extra
        for name in ("error", "face_id"):
            if fields[name] is None:
                del fields[name]
        return json.dumps(fields)
