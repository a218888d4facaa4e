"""What `export` and `build` can be asked for."""

from __future__ import annotations

import os
from dataclasses import dataclass

from asd_convert.conversion.defaults import MAX_ERROR, MIN_AGREEMENT
from asd_convert.conversion.targets import DEFAULT_TARGET, find_target
from asd_convert.errors import UsageError

AUTO = "auto"
_LONGEST_VERSION = 100


@dataclass(frozen=True)
class ExportOptions:
    """How to convert a checkpoint, and what the gate holds the result to.

    Args:
        format: "tflite" or "onnx". "auto" is TFLite, unless a backbone was imported as an ONNX file.
        precision: "int8", "fp16" or "fp32". None gives INT8 unless float is faster on the target, or INT8 cannot meet
            `max_error`. With "int8", a backbone that ends in float fails the gate.
        target: The device, such as "pi4". docs/conversion.md lists them.
        min_agreement: The share of the gate's photos that must get the float models' status and label.
        max_error: The largest feature error of a backbone.
        model_version: Your name for this build, which results and reports then carry.
        keep_training_vectors: Ship an imported or older head's own support vectors or centres, although they reveal
            which photos it was fitted on.
        outputs: A CSV of photos and what your own script answered for them. The gate then holds the result to those.
        input: For a single file: "frame", the default, or "face" for one that takes a crop and returns only scores.
        frame: For a single file: its frame's width and height. The default is 640 x 480.
        smallest_face: For a single file: as a share of the frame's shorter side. The default is a tenth.
        min_confidence: For a single file: the score below which its status is unsure.

    Example:
        >>> ExportOptions("onnx", target="pi4", model_version="1.4.0")
    """

    format: str = AUTO
    precision: str | None = None
    target: str = DEFAULT_TARGET
    min_agreement: float = MIN_AGREEMENT
    max_error: float = MAX_ERROR
    model_version: str | None = None
    keep_training_vectors: bool = False
    outputs: str | os.PathLike[str] | None = None
    input: str | None = None
    frame: tuple[int, int] | None = None
    smallest_face: float | None = None
    min_confidence: float | None = None

    def __post_init__(self) -> None:
        file_format = "tflite" if self.format == AUTO else self.format
        find_target(self.target).precision(file_format, self.precision)  # refuses what the target lacks
        if not (0 <= self.min_agreement <= 1 and self.max_error > 0):
            raise UsageError("min-agreement is a share from 0 to 1, such as 0.98, and max-error must be above 0")
        if self.model_version is not None and not _is_short_line(self.model_version):
            raise UsageError(f"the model version must be one line of 1 to {_LONGEST_VERSION} characters, such as 1.4.0")

    @property
    def chosen_precision(self) -> str:
        """The one that was asked for, or else the target's fastest."""
        return find_target(self.target).precision(self.format, self.precision)


def _is_short_line(text: object) -> bool:
    return isinstance(text, str) and text.isprintable() and bool(text.strip()) and len(text) <= _LONGEST_VERSION
