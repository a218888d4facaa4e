"""The model card: what a manifest says about its bundle."""

from __future__ import annotations

from collections.abc import Iterator

import dacite

from asd_convert.evidence.gate import GateReport
from asd_convert.reports.render import as_markdown
from asd_convert.reports.sections import Section, gate_section, random_weights_sections
from asd_runtime.manifest import Manifest

_LIMITS = (
    "This model sorts face photos into the classes of its training data. "
    "It gives no diagnosis and has no clinical validation.",
    "The gate shows that the bundle agrees with its float models. It does not show that those are right.",
    "The bundle holds no photo, file name or subject. Support vectors and HKELM centres, where the head has them, are "
    "features of training photos, and any fitted weights derive from those photos: "
    "share the bundle only as their consent allows.",
)
_FACE_STAGES = {
    "mtcnn": "MTCNN (weights: MIT)",
    "landmarker": "MediaPipe Face Landmarker v2 (Google)",
    "none": "none: the whole photo",
}


def model_card(manifest: Manifest) -> str:
    return as_markdown(card_sections(manifest))


def card_sections(manifest: Manifest) -> Iterator[Section]:
    about, training = manifest.about, manifest.about["training"]
    yield from random_weights_sections(manifest.random_weights)
    fitted = "unknown: the models were imported"
    if not training.get("imported"):
        counts = ", ".join(f"{count} {name}" for name, count in training["photos"].items())
        fitted = f"{counts}; {training['subjects'] or 'an unknown number of'} subjects"
    facts = {
        "classes": ", ".join(manifest.classes),
        "format": f"{manifest.graph_format}, for {manifest.target}",
        "large JPEGs": "decoded at reduced size" if manifest.reduced_decoding else "decoded in full",
        "face stage": _FACE_STAGES[manifest.face.stage],
        "crop": f"{manifest.crop.size} pixels, margin {manifest.crop.margin:g}, {manifest.crop.interpolation}",
        "filters": ", ".join(manifest.filters.chain) or "none",
        "head": f"{manifest.head.kind}, on {', '.join(manifest.head.inputs)}",
        "scores": manifest.head.scores,
        "label": manifest.head.rule,
        "training photos": fitted,
    }
    yield Section("Model", rows=[("recipe", manifest.recipe), *facts.items()])
    rows = [
        (
            role,
            own["name"],
            own["origin"],
            own["licence"],
            own["scheme"],
            f"{own['multiply_adds'] / 1e6:.0f} M",
            f"{own['int8_share']:.0%}",
        )
        for role, own in about["backbones"].items()
    ]
    if rows:
        notes = [f"{about.int8_share:.0%} of the backbones' multiply-adds run in INT8. The face stage runs in float."]
        notes += [
            f"Plain INT8 would give {role} a feature error of about {own['plain_error']:.3f}, "
            f"so {len(own['float_layers'])} layers stay in float."
            for role, own in about["backbones"].items()
            if own["float_layers"]
        ]
        yield Section(
            "Backbones", notes, [("role", "model", "weights", "licence", "scheme", "multiply-adds", "in INT8"), *rows]
        )
    yield gate_section(dacite.from_dict(GateReport, about["gate"]))
    yield Section("Limits", _LIMITS)
