"""Whether a bundle may decode JPEGs at reduced size.

That is much quicker, but it rounds differently, which moves a face's box by a fraction of a pixel. Some models do not
mind, and others change 3% of their labels. The data's own photos may be too small ever to be reduced, so both steps
use enlarged copies: a short trial of the float model on tuning photos, and then the gate.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from asd_convert.conversion.defaults import MIN_AGREEMENT
from asd_convert.evidence.copies import Copy, as_jpegs
from asd_convert.evidence.gate import Gate
from asd_convert.evidence.trials import Answer, Candidate, RunningBundle
from asd_convert.support.progress import log
from asd_runtime.about import Check
from asd_runtime.bundle import Bundle

DECODING_CHECK = "large JPEGs agree, decoded at reduced size"

_MODEST_SIDES = (480, 720)  # the shorter side of a camera's frame
_LARGE_SIDE = 1080
_HUGE_SIDE = 2160
_TRIAL_COPIES = 32
_MOST_CHANGED_IN_TRIAL = 2
_LEAST_GATE_COPIES = 100
_MOST_GATE_COPIES = 400


def with_reduced_decoding(bundle: Bundle) -> Bundle:
    return replace(bundle, manifest=replace(bundle.manifest, reduced_decoding=True))


def reduced_decoding_check(gate: Gate, bundle: Bundle, min_agreement: float) -> Check:
    """`gate` holds `bundle`, which decodes in full. A lower `min_agreement` buys no speed at the labels' cost."""
    log.info("trying reduced decoding on enlarged copies")
    reducing = RunningBundle(with_reduced_decoding(bundle))
    # The further a photo is reduced the more labels change, but huge copies are slow to decode in full.
    sides = [_HUGE_SIDE, *[_LARGE_SIDE] * 6, _smallest_reduced_side(gate, reducing)]
    changed = _labels_changed_in_float(gate, sides)
    if changed > _MOST_CHANGED_IN_TRIAL:
        return Check(DECODING_CHECK, False, f"{changed} of the float model's {_TRIAL_COPIES} labels change")
    least = max(min_agreement, MIN_AGREEMENT)
    return gate.agreement(reducing, [], least, _LEAST_GATE_COPIES, _MOST_GATE_COPIES, sides).check(DECODING_CHECK)


def _smallest_reduced_side(gate: Gate, reducing: Candidate) -> int:
    """The pipeline decides from which size on it reduces. Copies that it decodes in full would flatter the count."""
    paths = [gate.shares.samples[row].path for row in gate.usable[:2]]
    for side in _MODEST_SIDES:
        photos = as_jpegs([Copy(path, 0, side) for path in paths])
        if not all(map(_identical, gate.candidate(photos), reducing(photos))):
            return side
    return _LARGE_SIDE


def _identical(one: Answer, other: Answer) -> bool:
    if not one.agrees_with(other):
        return False
    return all(np.array_equal(values, other.features[name]) for name, values in one.features.items())


def _labels_changed_in_float(gate: Gate, sides: list[int]) -> int:
    paths = _readable_tuning_photos(gate)
    if not paths:
        return 0
    copies = [Copy(paths[number % len(paths)], number, sides[number % len(sides)]) for number in range(_TRIAL_COPIES)]
    photos = as_jpegs(copies)
    in_full = gate.reference.answers(photos)
    reduced = gate.reference.answers(photos, reduced_decoding=True)
    return sum(not one.agrees_with(other) for one, other in zip(in_full, reduced, strict=True))


def _readable_tuning_photos(gate: Gate) -> list[Path]:
    samples = gate.shares.search_photos
    paths = [samples[row].path for row in np.random.default_rng(0).permutation(len(samples))[:_TRIAL_COPIES]]
    return [path for path, answer in zip(paths, gate.candidate(paths), strict=True) if answer.label]
