"""The second half of an export: a draft passes the gate and is packed, or is refused with a remedy."""

from __future__ import annotations

import io
import zipfile
from dataclasses import dataclass, replace

from asd_convert.conversion.calibration import FLOAT_REMEDY, precision_checks
from asd_convert.conversion.targets import find_target
from asd_convert.data.seen import record
from asd_convert.errors import FlippedLabelsError, GateError, QuantizationError
from asd_convert.evidence.decoding import reduced_decoding_check, with_reduced_decoding
from asd_convert.evidence.gate import AGREEMENT_CHECK, CLASSES_CHECK, LABELS_CHECK, Gate
from asd_convert.evidence.membership import attack_head
from asd_convert.evidence.own_outputs import OUTPUTS_CHECK, output_checks
from asd_convert.evidence.privacy import LEAK_CHECK
from asd_convert.evidence.trials import RunningBundle
from asd_convert.support.checks import failures
from asd_convert.support.progress import log
from asd_convert.workflows.drafting import Draft
from asd_convert.workflows.packing import bundle_bytes, with_probes
from asd_runtime.about import GateReport
from asd_runtime.archive import MANIFEST
from asd_runtime.errors import AsdError
from asd_runtime.limits import MAX_BUNDLE_BYTES

_KEEP_VECTORS = "--keep-training-vectors, which lets whoever has the file tell who was trained on"
_PRECISION_REMEDIES = {
    "int8": "Fit on more photos, so that fewer lie near a class boundary; keep more layers in float with a lower "
    "--max-error, such as 0.05; or export with --precision fp16",
    "fp16": "Export with --precision fp32",
    "fp32": "Try the other --format",
}


@dataclass(frozen=True)
class Release:
    content: bytes
    record: bytes  # of the photos that it has seen
    gate: GateReport


def release_bundle(draft: Draft) -> Release:
    """The draft as an `.asd` file."""
    if unfit := failures(find_target(draft.options.target).checks(draft.bundle)):
        raise GateError(f"the bundle does not fit the target: {unfit}. Use INT8 or smaller backbones")
    bundle = with_probes(draft.bundle, draft.reference.sources)
    gate = Gate(draft.reference, RunningBundle(bundle), draft.shares)
    report = pass_gate(draft, gate)
    decoding = reduced_decoding_check(gate, bundle, draft.options.min_agreement)
    if decoding.passed:
        bundle = with_reduced_decoding(bundle)
        report = replace(report, checks=[*report.checks, decoding])
    else:
        log.info("  reduced decoding changes labels (%s), so the bundle decodes JPEGs in full", decoding.detail)
    manifest = replace(bundle.manifest, about=replace(bundle.manifest.about, gate=report))
    content = bundle_bytes(replace(bundle, manifest=manifest))
    if len(content) > MAX_BUNDLE_BYTES:
        raise AsdError(
            f"the bundle would be over the limit of {MAX_BUNDLE_BYTES >> 20} MiB: use INT8 or smaller backbones"
        )
    packed_manifest = zipfile.ZipFile(io.BytesIO(content)).read(MANIFEST)
    return Release(content, record(packed_manifest, draft.seen, draft.shares.known is not None), report)


def pass_gate(draft: Draft, gate: Gate) -> GateReport:
    """Every check that does not depend on the kind of file. Raises GateError unless all pass."""
    options = draft.options
    report = gate.report(options.min_agreement, options.max_error)
    report = replace(report, checks=report.checks + precision_checks(options.precision, draft.converted))
    if not options.keep_training_vectors:
        leak = attack_head(draft.head, gate, draft.checkpoint.seen)
        report = replace(report, checks=[*report.checks, leak.check], leak_auc=leak.auc)
    if options.outputs:
        checks = output_checks(options.outputs, draft.reference, gate.candidate, options.min_agreement)
        report = replace(report, checks=report.checks + checks)
    if not report.passed:
        cause = f"the gate failed, so nothing was written: {failures(report.checks)}"
        raise _kind_of_failure(draft, report)(". ".join([cause, *_remedies(draft, report)]), report)
    return report


def _kind_of_failure(draft: Draft, report: GateReport) -> type[GateError]:
    """The narrower kinds are those that less INT8 may mend."""
    int8_errors = [report.feature_errors.get(role, 0) for role, own in draft.converted.items() if own.int8_share]
    if int8_errors and any(check.name == AGREEMENT_CHECK and not check.passed for check in report.checks):
        return FlippedLabelsError
    return QuantizationError if max(int8_errors, default=0) > draft.options.max_error else GateError


def _remedies(draft: Draft, report: GateReport) -> list[str]:
    failed = {check.name for check in report.checks if not check.passed}
    failed.discard(OUTPUTS_CHECK)  # its detail holds its remedy
    remedies = []
    if CLASSES_CHECK in failed:
        remedies.append("Check the labels and the classes' order, and fit on more photos of the class that is missed")
    elif LABELS_CHECK in failed:
        remedies.append("Check the labels, and give the gate photos of every class")
    elif failures(precision_checks(draft.options.precision, draft.converted)):
        remedies.append(FLOAT_REMEDY)
    elif failed - {LEAK_CHECK}:
        remedies.append(_PRECISION_REMEDIES[draft.options.chosen_precision])
    imitated = draft.head is not draft.checkpoint.head
    if imitated and failed & {AGREEMENT_CHECK, CLASSES_CHECK, LABELS_CHECK, LEAK_CHECK}:
        remedies.insert(
            0,
            "The head was replaced by one without its training photos' features, which may be the cause: fit it with "
            f"this release, or keep the original with {_KEEP_VECTORS}",
        )
    elif LEAK_CHECK in failed:
        remedies.append(f"Fit on more people or with another head, or ship this one with {_KEEP_VECTORS}")
    return remedies
