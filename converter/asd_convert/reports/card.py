"""The model card: what a manifest says about its bundle."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from asd_convert.faces import FACE_MODELS
from asd_convert.heads.privacy import what_vectors_reveal
from asd_convert.reports.render import as_markdown
from asd_convert.reports.sections import Section, gate_section, random_weights_sections
from asd_runtime.about import About, ConversionRecord, TrainingRecord, is_int8
from asd_runtime.manifest import Manifest

_LIMITS = (
    "This model sorts face photos into the classes of its training data. "
    "It gives no diagnosis and has no clinical validation.",
    "The gate shows that the bundle agrees with its float models. It does not show that those are right.",
    "The bundle holds no photo, file name or subject. Share it only as the consent for its training photos allows.",
)


def model_card(manifest: Manifest) -> str:
    return as_markdown(card_sections(manifest))


def card_sections(manifest: Manifest) -> Iterator[Section]:
    about = manifest.about
    yield from random_weights_sections(manifest.random_weights)
    yield _model_section(manifest)
    if about.backbones:
        yield _backbones_section(about)
    yield from held_out_sections(about.training)
    if about.gate:
        yield gate_section(about.gate)
    yield Section("Limits", [*_LIMITS, what_vectors_reveal(manifest.head)])


def held_out_sections(training: TrainingRecord) -> list[Section]:
    result = training.held_out_result
    if result is None:
        return []
    low, high = result.interval
    note = f"The float model on {result.photos} photos that it was not fitted on. The brackets hold a 95% interval."
    rows = [(name, "no photo" if recall is None else f"{recall:.1%}") for name, recall in result.recall.items()]
    title = f"Held-out accuracy: {result.accuracy:.1%} ({low:.1%} to {high:.1%})"
    return [Section(title, [note], [("class", "recall"), *rows])]


def precision_sections(asked: str | None, tried: str, backbones: Mapping[str, ConversionRecord]) -> list[Section]:
    """A headline for whoever left the precision to us, and would otherwise take the file for INT8."""
    in_float = [name for name, backbone in backbones.items() if not is_int8(backbone.scheme, backbone.int8_share)]
    if asked is not None or not in_float:
        return []
    cause = "INT8 could not stay within --max-error" if tried == "int8" else "INT8 is no faster on this target"
    return [Section(f"Float, not INT8: {', '.join(in_float)} ({cause})")]


def _model_section(manifest: Manifest) -> Section:
    crop = manifest.crop
    width, height = crop.pixels
    rows = [
        ("recipe", manifest.recipe),
        ("model version", manifest.model_version or "not given"),
        ("classes", ", ".join(manifest.classes)),
        ("format", f"{manifest.graph_format}, for {manifest.target}"),
        ("large JPEGs", "decoded at reduced size" if manifest.reduced_decoding else "decoded in full"),
        ("face stage", FACE_MODELS[manifest.face.stage].title),
        ("crop", f"{width} x {height} pixels, {crop.shape}, margin {crop.margin:g}, {crop.interpolation}"),
        ("filters", ", ".join(manifest.filters.chain) or "none"),
        ("head", f"{manifest.head.kind}, on {', '.join(manifest.head.inputs)}"),
        ("scores", manifest.head.scores),
        ("label", manifest.head.rule),
        ("training photos", _training_photos(manifest.about.training)),
    ]
    return Section("Model", rows=rows)


def _training_photos(training: TrainingRecord) -> str:
    if training.imported:
        return "unknown: the models were imported"
    counts = ", ".join(f"{count} {name}" for name, count in training.photos.items())
    return f"{counts}; {training.subjects or 'an unknown number of'} subjects"


def _backbones_section(about: About) -> Section:
    notes = [f"{about.int8_share:.0%} of the backbones' multiply-adds run in INT8. The face stage runs in float."]
    rows = []
    for role, backbone in about.backbones.items():
        if backbone.float_layers and backbone.plain_error is not None:
            notes.append(
                f"Plain INT8 would give {role} a feature error of about {backbone.plain_error:.3f}, "
                f"so {len(backbone.float_layers)} layers stay in float."
            )
        rows.append(
            {
                "role": role,
                "model": backbone.name,
                "weights": backbone.origin,
                "licence": backbone.licence,
                "scheme": backbone.scheme,
                "multiply-adds": f"{backbone.multiply_adds / 1e6:.1f} M",
                "in INT8": f"{backbone.int8_share:.0%}",
            }
        )
    return Section("Backbones", notes, [list(rows[0]), *(list(row.values()) for row in rows)])
