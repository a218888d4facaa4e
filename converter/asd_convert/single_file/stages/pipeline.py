"""A bundle's whole pipeline, traced and written as one graph."""

from __future__ import annotations

import numpy as np

from asd_convert.single_file.interface import INPUT, STATUSES, Interface
from asd_convert.single_file.stages.blazeface import BlazeFaceSearch
from asd_convert.single_file.stages.crop import cut
from asd_convert.single_file.stages.frame import Frame
from asd_convert.single_file.stages.geometry import Pose, centre_of, side_of
from asd_convert.single_file.stages.landmarker import LandmarkerSearch
from asd_convert.single_file.stages.search import Finding
from asd_convert.single_file.task_metadata import ENTRY, task_metadata
from asd_convert.single_file.tracing.program import Value, network, placeholder
from asd_convert.single_file.tracing.tensor import as_tensor
from asd_convert.single_file.tracing.writing import write_traced
from asd_runtime.bundle import Bundle
from asd_runtime.console import NOT_A_DIAGNOSIS
from asd_runtime.engines import open_network
from asd_runtime.heads import Verdict
from asd_runtime.manifest import Manifest


def pipeline_graph(bundle: Bundle, interface: Interface, *, offline: bool = False) -> bytes:
    """A file in the bundle's format, without its texts."""
    image = placeholder((1, interface.height, interface.width, 3), "uint8")
    outputs: dict[str, Value]
    if interface.input == "face":
        outputs = {"scores": _verdict(bundle, image[0].astype(np.float32), {}).scores}
    else:
        # A fine-tuned network has learnt to ignore small shifts. Heads on frozen features change labels over them.
        frame = Frame(image[0], exact=not _is_fine_tuned_throughout(bundle.manifest))
        outputs = _frame_outputs(bundle, frame, interface, offline)
    metadata = {ENTRY: task_metadata(bundle.manifest.recipe, NOT_A_DIAGNOSIS, list(outputs))}
    return write_traced({INPUT: image}, outputs, bundle.manifest.graph_format, metadata)


def _is_fine_tuned_throughout(manifest: Manifest) -> bool:
    return manifest.head.kind == "softmax" and bool(manifest.about.recipe["training"]["fine_tune"])


def _frame_outputs(bundle: Bundle, frame: Frame, interface: Interface, offline: bool) -> dict[str, Value]:
    found = _find(bundle, frame, interface.smallest_face, offline)
    verdict = _verdict(bundle, cut(bundle.manifest.crop, frame, found.box, found.pose), found.features)
    confidence = verdict.scores[0, verdict.labels[0]]
    # A head that has overflowed fails every comparison, so it is unsure and gives no scores.
    status = np.where(confidence >= interface.min_confidence, STATUSES.index("ok"), STATUSES.index("unsure"))
    status = np.where(found.rivals > 1, STATUSES.index("multiple_faces"), status)
    status = np.where(found.rivals < 1, STATUSES.index("no_face"), status)
    has_one_face = found.rivals == 1
    return {
        "status": status[None].astype(np.int32),
        "label": np.where(status == STATUSES.index("ok"), verdict.labels, -1).astype(np.int32),
        "scores": np.where(has_one_face & (confidence >= 0), verdict.scores, 0),
        "face": (found.box * has_one_face)[None],
    }


def _find(bundle: Bundle, frame: Frame, smallest: float | None, offline: bool) -> Finding:
    settings = bundle.manifest.face
    if smallest is None:
        box = as_tensor([0, 0, *frame.size])
        return Finding(as_tensor(1), box, Pose(centre_of(box), side_of(box), as_tensor(0)), {})
    if settings.stage == "landmarker":
        return LandmarkerSearch(frame, smallest, bundle.face_graphs).find(settings.rival)
    return BlazeFaceSearch(frame, smallest, bundle.manifest.graph_format, offline).find(settings.rival)


def _verdict(bundle: Bundle, crop: Value, face_features: dict[str, Value]) -> Verdict:
    manifest = bundle.manifest
    blank = manifest.filters(np.zeros(crop.shape, np.uint8))[None]  # of the type that the backbones take
    pixels = manifest.filters(crop).astype(blank.dtype)
    features = {name: values[None] for name, values in face_features.items()}
    for role, content in bundle.backbone_graphs.items():
        (example,) = open_network(content, manifest.graph_format)(blank)
        (features[role],) = network(content, pixels[None], [example.shape])
    return manifest.head.score(bundle.head, features)
