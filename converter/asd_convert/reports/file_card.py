"""The model card of a single file: its interface, and then what a bundle's card says."""

from __future__ import annotations

from collections.abc import Iterator

from asd_convert.reports.card import card_sections
from asd_convert.reports.sections import Section
from asd_convert.single_file.contents import SingleFile
from asd_convert.single_file.interface import INPUT, STATUSES


def file_card_sections(file: SingleFile) -> Iterator[Section]:
    yield interface_section(file)
    yield from card_sections(file.manifest)


def interface_section(file: SingleFile) -> Section:
    interface = file.interface
    classes = file.manifest.classes
    picture = "an upright RGB frame" if interface.input == "frame" else "an RGB face, cropped as the model's crop says"
    rows = [
        ("tensor", "type", "meaning"),
        (INPUT, f"uint8 [1, {interface.height}, {interface.width}, 3]", picture),
        ("scores", f"float32 [1, {len(classes)}]", ", ".join(classes)),
    ]
    notes = [f"Bring pictures of another shape to that size by: {interface.fit}."]
    if interface.input == "frame":
        rows += [
            ("status", "int32 [1]", ", ".join(f"{number} {name}" for number, name in enumerate(STATUSES))),
            ("label", "int32 [1]", "the class's number, or -1 unless the status is 0"),
            ("face", "float32 [1, 4]", "left, top, right, bottom, in pixels"),
        ]
    if interface.smallest_face:
        notes.append(f"It searches for faces down to {interface.smallest_face:g} of the frame's shorter side.")
    if interface.min_confidence:
        notes.append(f"It is unsure below a score of {interface.min_confidence:g}.")
    return Section("Interface", notes, rows)
