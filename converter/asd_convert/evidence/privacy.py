"""The gate's membership attack: do a head's stored vectors tell its training photos from strangers?

A photo's score is its highest cosine with a stored vector. The limits are an AUC of 0.60, and 2% of training photos
above every stranger. Chance alone passes both with few photos, so there they widen, and what still catches a leak is
that a training photo lies on a stored vector, or in their span, as no stranger does.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy  # its subpackages load on first use

from asd_convert.heads import Fitted
from asd_convert.heads.privacy import KernelMachine, kernel_machines, spans_training_rows
from asd_convert.support.checks import Check
from asd_runtime.arrays import Array
from asd_runtime.heads import Arrays, HeadSpec
from asd_runtime.heads.base import square_norms, unit_length

LEAK_CHECK = "no training photo can be picked out"
_MOST_AUC = 0.60
_MOST_EXPOSED = 0.02
_FALSE_ALARMS = 1e-3
_HARMLESS_AUC = 0.55  # any classifier knows its training photos a little better
_MOST_OWN_VECTORS = 300
_ON_TOP = 0.01  # a training photo at this share of the nearest stranger's distance is stored
_LEAST_WIDTH = 8  # with fewer features, that happens by chance
_NEARER = 0.9  # than scrambled vectors come, as a share of their distance


@dataclass(frozen=True)
class Attack:
    members: int
    strangers: int
    auc: float
    exposed: float  # the share of members that score above every stranger
    stored: int  # members that lie on a vector or in their span
    resembling: float  # the share of members that the vectors come nearer to than scrambled ones do

    @property
    def most_auc(self) -> float:
        standard_error = np.sqrt((self.members + self.strangers + 1) / (12 * self.members * self.strangers))
        return max(_MOST_AUC, _HARMLESS_AUC + float(scipy.special.ndtri(1 - _FALSE_ALARMS) * standard_error))

    @property
    def most_exposed(self) -> float:
        by_chance = scipy.stats.betabinom(self.members, 1, self.strangers).ppf(1 - _FALSE_ALARMS)
        return max(_MOST_EXPOSED, float(by_chance) / self.members)

    @property
    def leaks(self) -> bool:
        # Vectors that resemble no photo still part two sets of photos that differ in camera or light.
        parted = self.auc > self.most_auc or self.exposed > self.most_exposed
        return self.stored > 0 or (parted and self.resembling > _MOST_EXPOSED)

    def __str__(self) -> str:
        text = (
            f"AUC {self.auc:.2f}, and {self.exposed:.1%} of {self.members} training photos above all of "
            f"{self.strangers} strangers; {min(self.most_auc, 1):.2f} and {self.most_exposed:.1%} allowed for so many"
        )
        if self.stored:
            return f"the head stores {self.stored} of them: {text}"
        if self.resembling <= _MOST_EXPOSED:
            return f"the vectors are no nearer to them than random ones: {text}"
        return text


@dataclass(frozen=True)
class LeakResult:
    check: Check
    auc: float | None = None  # of the worst attack, if any ran


def attack(vectors: Array, members: Array, strangers: Array) -> Attack:
    """Score `members` and `strangers` against the stored `vectors`. Each is [rows, width], in the same space."""
    vectors = vectors.astype(np.float64)
    photos = unit_length(np.vstack([members, strangers]).astype(np.float64))
    is_member = np.arange(len(photos)) < len(members)
    distances = _cosine_distances(photos, vectors)
    own = distances[is_member]
    others = distances[~is_member]
    outside_span = 1 - square_norms(photos @ scipy.linalg.orth(vectors.T, 1e-5))[:, 0]
    stored = _far_below(own, others) | _far_below(outside_span[is_member], outside_span[~is_member])
    by_chance = _cosine_distances(photos, _scrambled(vectors)).min()
    return Attack(
        members=len(members),
        strangers=len(strangers),
        auc=float(np.mean(np.sign(others - own[:, None]) + 1) / 2),
        exposed=float(np.mean(own < others.min())),
        stored=int(stored.sum()) if vectors.shape[1] >= _LEAST_WIDTH else 0,
        resembling=float(np.mean(own < _NEARER * by_chance)),
    )


def has_vectors(spec: HeadSpec) -> bool:
    """Whether the head has anything to attack."""
    return bool(_attackable(spec))


def leak_check(shipped: Fitted, source: Fitted, members: Arrays, strangers: Arrays) -> LeakResult:
    """Attack each kernel machine of a head.

    Args:
        shipped: the head that goes into the bundle.
        source: the head that it was made from. Training rows in it serve as members too.
        members: each input's features, for photos that were fitted on. Empty if none are known.
        strangers: the same for photos that were not, without varied copies.
    """
    if spans_training_rows(shipped.spec):
        return LeakResult(Check(LEAK_CHECK, False, "the PCA has so many components that it spans the training photos"))
    if not has_vectors(shipped.spec):
        return LeakResult(Check(LEAK_CHECK, True, "the head holds weights only"))
    attacks = []
    for machine in _attackable(shipped.spec):
        known = [machine.points(shipped, members)] if members else []
        known += _training_rows(source, machine.prefix)
        if known and strangers:
            attacks.append(
                attack(machine.vectors(shipped.arrays), np.vstack(known), machine.points(shipped, strangers))
            )
    if not attacks:
        return LeakResult(Check(LEAK_CHECK, True, "not attacked, since the data holds none of the training photos"))
    worst = max(attacks, key=lambda found: (found.leaks, found.auc))
    return LeakResult(Check(LEAK_CHECK, not worst.leaks, str(worst)), round(worst.auc, 4))


def _attackable(spec: HeadSpec) -> list[KernelMachine]:
    return [machine for machine in kernel_machines(spec) if machine.holds != "weights"]


def _training_rows(head: Fitted, prefix: str) -> list[Array]:
    machines = [machine for machine in kernel_machines(head.spec) if machine.prefix == prefix]
    stored = [machine.vectors(head.arrays) for machine in machines if machine.holds == "rows"]
    return [rows[np.random.default_rng(0).permutation(len(rows))[:_MOST_OWN_VECTORS]] for rows in stored]


def _cosine_distances(photos: Array, vectors: Array) -> Array:
    return 1 - (photos @ unit_length(vectors).T).max(1)


def _far_below(own: Array, others: Array) -> Array:
    """Distances under 1e-9 are rounding: strangers have those where the vectors span every feature."""
    return np.maximum(own, 1e-9) < _ON_TOP * others.min()


def _scrambled(vectors: Array) -> Array:
    """Around the same mean, with random signs: as large as the vectors, but like no photo."""
    mean = vectors.mean(0)
    return mean + (vectors - mean) * np.random.default_rng(0).choice((-1, 1), vectors.shape)
