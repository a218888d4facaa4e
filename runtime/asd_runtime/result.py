"""What a prediction returns."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from asd_runtime.crop import Box


@dataclass(frozen=True)
class Result:
    """Only the status "ok" has a label and scores."""

    status: Literal["ok", "no_face", "multiple_faces", "error"]
    file: str | None = None
    label: str | None = None
    scores: dict[str, float] | None = None
    face: Box | None = None
    timings_ms: dict[str, float] = field(default_factory=dict)
    error: str | None = None

    def to_json(self, **extra: Any) -> str:
        fields = asdict(self) | extra
        if self.error is None:
            del fields["error"]
        return json.dumps(fields)
