"""The photos for the gate's membership attack: some that the head was fitted on, and the gate's own strangers."""

from __future__ import annotations

import numpy as np

from asd_convert.conversion.shares import Shares
from asd_convert.data.identity import Identities
from asd_convert.evidence.gate import Gate
from asd_convert.evidence.privacy import LeakResult, has_vectors, leak_check
from asd_convert.evidence.trials import PhotoFile, stacked_features
from asd_convert.heads import Fitted

_MOST_PHOTOS = 300  # on each side


def attack_head(shipped: Fitted, gate: Gate, fitted: Identities | None) -> LeakResult:
    """`shipped` is the head in the file. `fitted` are its training photos, or None if they are unknown."""
    members = []
    if fitted is not None and has_vectors(shipped.spec):
        members = gate.reference.answers(_fitted_photos(gate.shares, fitted))
    strangers = [trial.expected for trial in gate.originals[:_MOST_PHOTOS]]
    return leak_check(shipped, gate.reference.head, stacked_features(members), stacked_features(strangers))


def _fitted_photos(shares: Shares, fitted: Identities) -> list[PhotoFile]:
    """One of each subject before a second of any, since those would count alike."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(shares.identities.files, fitted.files)))
    firsts = rows[np.sort(np.unique(shares.groups[rows], return_index=True)[1])]
    rows = np.concatenate([firsts, rows[~np.isin(rows, firsts)]])
    return [shares.samples[row].path for row in rows[:_MOST_PHOTOS]]
