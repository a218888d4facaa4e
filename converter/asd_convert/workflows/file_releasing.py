"""The second half of an export to a single file: one graph, which passes the gate and gets its texts."""

from __future__ import annotations

from dataclasses import replace

from asd_convert.conversion.targets import find_target
from asd_convert.errors import GateError
from asd_convert.evidence.frames import FramedReference, RunningFile, faceless_check
from asd_convert.evidence.gate import Gate
from asd_convert.faces import FACE_MODELS
from asd_convert.graph.ir import UnsupportedGraph
from asd_convert.reports.file_card import file_card_sections
from asd_convert.reports.render import as_markdown
from asd_convert.single_file.bare_engine import open_file
from asd_convert.single_file.contents import SingleFile, with_texts
from asd_convert.single_file.interface import Interface
from asd_convert.single_file.stages.pipeline import pipeline_graph
from asd_convert.support.checks import failures
from asd_convert.support.progress import log
from asd_convert.workflows.drafting import Draft
from asd_convert.workflows.releasing import pass_gate
from asd_runtime.about import GateReport
from asd_runtime.errors import AsdError
from asd_runtime.limits import MAX_BUNDLE_BYTES


def release_file(draft: Draft, interface: Interface, *, offline: bool) -> tuple[bytes, GateReport]:
    """The draft as a `.tflite` or `.onnx` file."""
    parts = draft.bundle
    if unfit := failures(find_target(draft.options.target).checks(parts)):
        raise GateError(f"the file does not fit the target: {unfit}. Use INT8 or smaller backbones")
    log.info("joining the pipeline into one graph")
    graph_bytes = {role: len(backbone) for role, backbone in parts.backbone_graphs.items()}
    try:
        graph = pipeline_graph(parts, interface, offline=offline)
    except UnsupportedGraph as error:
        raise AsdError(f"a backbone has {error}, which a single file cannot hold: export a bundle instead") from error
    file = SingleFile(graph, parts.manifest, interface, graph_bytes)
    report = _gated(draft, file)
    file = replace(file, manifest=replace(file.manifest, about=replace(file.manifest.about, gate=report)))
    content = with_texts(file, as_markdown(file_card_sections(file)), _notices(file))
    if len(content) > MAX_BUNDLE_BYTES:
        raise AsdError(
            f"the file would be over the limit of {MAX_BUNDLE_BYTES >> 20} MiB: use INT8 or smaller backbones"
        )
    return content, report


def _gated(draft: Draft, file: SingleFile) -> GateReport:
    reference = draft.reference
    if file.interface.input == "frame":
        reference = FramedReference(**vars(reference), file=file)
    gate = Gate(reference, RunningFile(file, draft.bundle), draft.shares)
    try:
        report = pass_gate(draft, gate)
    except GateError as error:
        missed = sum(trial.counts and trial.found.status == "no_face" for trial in gate.originals)
        if missed > (1 - draft.options.min_agreement) * len(gate.usable):
            remedy = f"But first: it missed the face in {missed} photos, so lower --smallest-face or enlarge --frame"
            raise GateError(f"{error}. {remedy}", error.report) from error
        raise
    faceless = faceless_check(open_file(file.content, file.manifest.graph_format), file)
    report = replace(report, checks=[*report.checks, faceless])
    if not faceless.passed:
        cause = failures([faceless])
        raise GateError(f"the gate failed, so nothing was written: {cause}. Export a bundle instead", report)
    return report


def _notices(file: SingleFile) -> str:
    manifest = file.manifest
    notices = [f"The backbone {own.name}: {own.licence}." for own in manifest.about.backbones.values()]
    if file.interface.smallest_face:
        notices.append(FACE_MODELS[manifest.face.stage].notice)
    return "\n\n".join(notices) + "\n"
