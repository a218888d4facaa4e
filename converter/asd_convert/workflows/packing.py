"""Give a bundle its probes, and lay it out as files."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from asd_convert.backbones.source import SourceModel
from asd_convert.errors import GateError
from asd_convert.faces import FACE_MODELS, face_graphs
from asd_convert.pictures.synthetic import draw_face
from asd_convert.reports.card import model_card
from asd_convert.support.files import archived, array_members
from asd_runtime.bundle import Bundle
from asd_runtime.faces import open_stage
from asd_runtime.heads import Arrays
from asd_runtime.manifest import FORMAT_VERSION, NEEDS_RUNTIME
from asd_runtime.pipeline import Pipeline
from asd_runtime.probes import BOX, PICTURE, difference, head_outputs, stage_outputs

_PROBE_SUBJECT = 3
_PROBE_SIDE = 128  # its pixels are stored as they are, so it stays small
_PROBE_BOX = (0.25, 0.22, 0.75, 0.8)
# Processors, engines and Pillow releases differ by less than this.
_TOLERANCES = {"face": 0.03, "geometry": 0.05, "blendshapes": 0.3, "filters": 0.003}
_LEAST_TOLERANCE = 0.02
_ROUNDING_ROOM = 2.5  # another processor rounds differently, but about as much
_LEAST_HEAD_TOLERANCE = 0.005
_HEAD_ROUNDING_ROOM = 20  # a head has few outputs, so one processor's rounding error can be small by luck


def with_probes(bundle: Bundle, sources: Mapping[str, SourceModel]) -> Bundle:
    """The expected outputs come from the float models; a backbone's tolerance, from how far its file is from them."""
    manifest = bundle.manifest
    faces = open_stage(manifest.face, face_graphs(manifest.face.stage, "tflite"), "tflite")
    exact = {role: lambda pixels, source=source: [source.features(pixels)] for role, source in sources.items()}
    picture = np.asarray(draw_face(_PROBE_SUBJECT, "smiling", (_PROBE_SIDE, _PROBE_SIDE)))
    probes = {PICTURE: picture, BOX: np.array(_PROBE_BOX) * _PROBE_SIDE}
    for stage, output in stage_outputs(Pipeline(manifest, faces, exact, bundle.head), probes):
        probes[stage] = output
    fixed = _TOLERANCES | _head_tolerances(bundle, probes)
    tolerances = {}
    for stage, output in stage_outputs(Pipeline.open(bundle), probes):
        off = difference(output, probes[stage])
        if not np.isfinite(off):
            raise GateError(f"the converted {stage} stage gives no usable output: export with --precision fp32")
        tolerances[stage] = fixed.get(stage) or round(_LEAST_TOLERANCE + _ROUNDING_ROOM * off, 3)
    return replace(bundle, manifest=replace(manifest, tolerances=tolerances), probes=probes)


def _head_tolerances(bundle: Bundle, probes: Arrays) -> dict[str, float]:
    """A kernel head's large terms cancel, which magnifies float32's rounding. Float64 shows by how much."""
    precise = {name: own.astype(np.float64) if own.dtype.kind == "f" else own for name, own in bundle.head.items()}
    return {
        stage: round(_LEAST_HEAD_TOLERANCE + _HEAD_ROUNDING_ROOM * difference(output, probes[stage]), 4)
        for stage, output in head_outputs(bundle.manifest, precise, probes)
    }


def bundle_bytes(bundle: Bundle) -> bytes:
    suffix = bundle.manifest.graph_format
    members = {f"face/{name}.{suffix}": graph for name, graph in bundle.face_graphs.items()}
    members |= {f"backbones/{role}.{suffix}": graph for role, graph in bundle.backbone_graphs.items()}
    members |= array_members("head", bundle.head) | array_members("probes", bundle.probes)
    if notice := FACE_MODELS[bundle.manifest.face.stage].notice:
        members["NOTICES.txt"] = notice.encode()
    members["MODEL_CARD.md"] = model_card(bundle.manifest).encode()
    # A manifest that was read from an older file has this format's fields by now.
    manifest = replace(bundle.manifest, format_version=FORMAT_VERSION, needs_runtime=NEEDS_RUNTIME)
    return archived(asdict(manifest), members)
