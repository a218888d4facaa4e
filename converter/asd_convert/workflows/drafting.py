"""The first half of an export: every part of a checkpoint converted, but nothing judged or packed yet."""

from __future__ import annotations

from dataclasses import asdict, dataclass

import dacite

from asd_convert.conversion.calibration import UNDER_A_HEAD, Tuning
from asd_convert.conversion.convert import Converted
from asd_convert.conversion.options import ExportOptions
from asd_convert.conversion.shares import Shares, share_for_model
from asd_convert.data.dataset import Sample
from asd_convert.data.identity import Identities
from asd_convert.evidence.trials import Reference
from asd_convert.faces import face_graphs
from asd_convert.heads import Fitted
from asd_convert.heads.privacy import holds_training_rows, without_training_rows
from asd_convert.support.progress import log
from asd_convert.workflows.checkpoint import Checkpoint
from asd_convert.workflows.importing import reference_labels
from asd_runtime.about import About, BackboneRecord
from asd_runtime.bundle import Bundle
from asd_runtime.manifest import Manifest


@dataclass(frozen=True)
class Draft:
    """What any kind of file is packed from, and what the gate holds it to."""

    bundle: Bundle  # without probes or a gate report; it decodes photos in full
    head: Fitted  # the bundle's: the checkpoint's own, or one that imitates it without its training rows
    converted: dict[str, Converted]
    checkpoint: Checkpoint
    reference: Reference
    options: ExportOptions
    shares: Shares

    @property
    def seen(self) -> Identities:
        """The photos that fitting or tuning has seen."""
        fitted = self.checkpoint.seen or Identities.empty()
        known = self.shares.known
        tuned_only = self.shares.tuning if known is None else self.shares.tuning & ~known
        return fitted + self.shares.identities[tuned_only]


def draft_bundle(
    checkpoint: Checkpoint,
    samples: list[Sample],
    options: ExportOptions,
    tuning: Tuning = UNDER_A_HEAD,
    *,
    offline: bool,
) -> Draft:
    recipe = checkpoint.recipe
    faces = face_graphs(recipe.face.stage, options.format, offline=offline)
    shares = share_for_model(samples, checkpoint.seen)
    sources = {role: stored.load() for role, stored in checkpoint.backbones.items()}
    tuning = tuning.for_gate_of(len(shares.held_out_photos))
    pictures = tuning.pictures(recipe, shares)
    graphs = {}
    converted = {}
    records = {}
    for role, source in sources.items():
        graphs[role], converted[role] = tuning.convert(source, pictures, options)
        records[role] = dacite.from_dict(BackboneRecord, asdict(source.info) | asdict(converted[role]))
    head = checkpoint.head
    if not options.keep_training_vectors and holds_training_rows(head.spec):
        log.info("replacing the training photos' features in the head")
        head = without_training_rows(head, checkpoint.training.photo_count)
    manifest = Manifest(
        recipe=recipe.name,
        classes=checkpoint.classes,
        graph_format="onnx" if options.format == "onnx" else "tflite",
        target=options.target,
        reduced_decoding=False,
        face=recipe.face,
        crop=recipe.crop,
        filters=recipe.filters,
        backbones=recipe.roles,
        head=head.spec,
        random_weights=any(source.info.origin == "random" for source in sources.values()),
        tolerances={},
        about=About(recipe.fields(), options.chosen_precision, checkpoint.training, head.notes, records),
        model_version=options.model_version,
    )
    return Draft(
        bundle=Bundle(manifest, faces, graphs, head.arrays, probes={}),
        head=head,
        converted=converted,
        checkpoint=checkpoint,
        reference=Reference(recipe, sources, checkpoint.classes, checkpoint.head, reference_labels(checkpoint)),
        options=options,
        shares=shares,
    )
