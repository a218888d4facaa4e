"""Which heads hold training rows, and the same heads without them.

An exact SVM or HKELM stores features of its training photos, from which anyone can tell whether a given photo was
among them, and often its label. The option `vectors` marks a head whose vectors are something else.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from asd_convert.heads.base import Fitted, prefixed
from asd_convert.heads.ensemble.private import private_hkelm
from asd_convert.heads.svm.private import private_svm
from asd_runtime.arrays import Array
from asd_runtime.heads import HeadSpec, ensemble, svm
from asd_runtime.heads.base import Arrays, below, end_to_end, standardised
from asd_runtime.heads.features import joined

_DERIVED = (
    "Like any fitted weights, the head derives from the training photos, and may be surer of them than of others."
)
_TELLS = "Whoever has this file and a photo can tell whether that photo was trained on"
_REVEALED = {
    "rows": "The head's support vectors or centres are features of its training photos. "
    f"{_TELLS}, and often with which label.",
    "synthetic": f"The head's support vectors or centres are synthetic, not training photos' features. {_DERIVED}",
    "weights": f"The head holds no training photo's features. {_DERIVED}",
}


@dataclass(frozen=True)
class KernelMachine:
    """An SVM or an HKELM within a head."""

    kind: str  # of the head that it would be alone
    prefix: str  # of its arrays and options
    holds: str  # "rows", "synthetic" or "weights"

    def vectors(self, arrays: Arrays) -> Array:
        return arrays[self.prefix + ("svm.support_vectors" if self.kind == "svm" else "hkelm.centres")]

    def points(self, head: Fitted, features: Arrays) -> Array:
        """Photos' features, as the kernel compares them with the vectors."""
        inputs = {name: features[name] for name in head.spec.inputs}
        if self.kind == "svm":
            return svm.prepared(below(head.arrays, self.prefix), joined(head.arrays, inputs))
        return ensemble.hkelm_points(head.arrays, standardised(head.arrays, "features", end_to_end(inputs)))


def kernel_machines(spec: HeadSpec) -> list[KernelMachine]:
    options = spec.options
    places = [("svm", name.removesuffix("kernel")) for name in options if name.endswith("kernel")]
    if "hkelm" in str(options.get("members")).split(","):
        places.append(("ensemble", ""))
    return [KernelMachine(kind, prefix, str(options.get(f"{prefix}vectors", "rows"))) for kind, prefix in places]


def holds_training_rows(spec: HeadSpec) -> bool:
    """True for imported SVMs and HKELMs, and for those that version 0.2.0 fitted."""
    return any(machine.holds == "rows" for machine in kernel_machines(spec))


def spans_training_rows(spec: HeadSpec) -> bool:
    """True where an imported PCA has about as many components as it had rows. Nothing can stand in for it."""
    return any(name.endswith("projection") for name in spec.options)


def what_vectors_reveal(spec: HeadSpec) -> str:
    """For the model card."""
    if spans_training_rows(spec):
        return f"The head's PCA spans the features of its training photos. {_TELLS}."
    held = {machine.holds for machine in kernel_machines(spec)} | {"weights"}
    return next(text for holds, text in _REVEALED.items() if holds in held)


def without_training_rows(head: Fitted, photos: int | None = None) -> Fitted:
    """`head` itself if it holds no training row, or else a head of the same kind that imitates it.

    Args:
        head: any fitted or imported head.
        photos: how many distinct photos it was fitted on. If that is unknown, each stored vector counts as one.
    """
    for machine in kernel_machines(head.spec):
        if machine.holds == "rows":
            head = _with_private(head, machine, photos or len(machine.vectors(head.arrays)))
    return head


def _with_private(head: Fitted, machine: KernelMachine, photos: int) -> Fitted:
    if machine.kind == "ensemble":
        spec = replace(head.spec, options=head.spec.options | {"vectors": "synthetic"})
        return Fitted(spec, private_hkelm(head.arrays, photos), head.notes)
    own_spec = replace(head.spec, options=below(head.spec.options, machine.prefix))
    private = private_svm(Fitted(own_spec, below(head.arrays, machine.prefix)), photos)
    spec = replace(head.spec, options=head.spec.options | prefixed(private.spec.options, machine.prefix))
    notes = head.notes | prefixed(private.notes, machine.prefix)
    return Fitted(spec, head.arrays | prefixed(private.arrays, machine.prefix), notes)
