"""TFLite's model metadata, from which MediaPipe Tasks learns that a file takes RGB and where its class names are.

The few tables are written by their field numbers in `metadata_schema.fbs`, whose Python bindings come only with
mediapipe or tflite-support.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import flatbuffers

from asd_convert.single_file.interface import INPUT, LABELS

ENTRY = "TFLITE_METADATA"
_IDENTIFIER = b"M001"
_OLDEST_PARSER = "1.0.0"
_FEATURE_PROPERTIES = 1
_IMAGE_PROPERTIES = 2
_RGB = 1
_TENSOR_AXIS_LABELS = 2


def task_metadata(name: str, description: str, outputs: Sequence[str]) -> bytes:
    """For a file whose input is an image. The output `scores` gets the class names of `LABELS`."""
    builder = flatbuffers.Builder()
    text = builder.CreateString

    def table(parts: Mapping[int, int], enums: Mapping[int, int] | None = None) -> int:
        enums = enums or {}
        builder.StartObject(max([*parts, *enums], default=-1) + 1)
        for field, part in parts.items():
            builder.PrependUOffsetTRelativeSlot(field, part, 0)
        for field, value in enums.items():
            builder.PrependUint8Slot(field, value, 0)
        return builder.EndObject()

    def vector(*parts: int) -> int:
        builder.StartVector(4, len(parts), 4)
        for part in reversed(parts):
            builder.PrependUOffsetTRelative(part)
        return builder.EndVector()

    def tensor(tensor_name: str, kind: int, properties: int, *files: int) -> int:
        content = table({1: properties}, {0: kind})
        return table({0: text(tensor_name), 3: content, 6: vector(*files)})

    image = tensor(INPUT, _IMAGE_PROPERTIES, table({}, {0: _RGB}))
    files = {"scores": [table({0: text(LABELS)}, {2: _TENSOR_AXIS_LABELS})]}
    results = [tensor(output, _FEATURE_PROPERTIES, table({}), *files.get(output, ())) for output in outputs]
    subgraph = table({2: vector(image), 3: vector(*results)})
    model = table({0: text(name), 1: text(description), 3: vector(subgraph), 7: text(_OLDEST_PARSER)})
    builder.Finish(model, file_identifier=_IDENTIFIER)
    return bytes(builder.Output())
