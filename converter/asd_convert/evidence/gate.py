"""The gate: a finished model, run as a device runs it, beside the float source models.

It sees only held-out photos. Those are usually few, so varied copies of them are added. A copy can show a flipped
label, but it is no new person: for the interval, a group of related originals counts once with all its copies.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from asd_convert.conversion.shares import Shares
from asd_convert.errors import DataError
from asd_convert.evidence.copies import Copy, as_jpegs
from asd_convert.evidence.trials import Candidate, Reference, Trial, run_trials, stacked_features
from asd_convert.quantize.metrics import feature_error
from asd_convert.support.progress import log
from asd_runtime.about import Check
from asd_runtime.about import GateReport as GateReport
from asd_runtime.arrays import Array

AGREEMENT_CHECK = "status and label agree"
LABELS_CHECK = "more than one label is given"
CLASSES_CHECK = "each class is recognised"

_LEAST_PHOTOS = 300
_MOST_PHOTOS = 1000
_FIRST_OF_EACH_CLASS = 20  # photos that are kept when there are too many, so that a rare class stays
_MOST_TRIES = 6  # copies for each one that is wanted, since some lose their face
_STAND_IN_COPIES = 24  # for a class without a held-out photo
_RECOGNISED_COPIES = 0.1  # a smaller share may be luck


@dataclass(frozen=True)
class Agreement:
    """How many trials agree, against the share that must."""

    trials: list[Trial]
    least: float

    @property
    def counted(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.counts]

    @property
    def agreeing(self) -> int:
        return sum(trial.agrees for trial in self.counted)

    @property
    def share(self) -> float:
        return self.agreeing / max(len(self.counted), 1)

    @property
    def too_close_to_call(self) -> bool:
        """Within one standard deviation of the limit: a narrow pass and a narrow miss alike."""
        allowed = (1 - self.least) * len(self.counted)
        differing = len(self.counted) - self.agreeing
        return allowed > 0 and abs(differing - allowed) <= math.sqrt(allowed)

    def check(self, name: str, remark: str = "") -> Check:
        count = f"{self.agreeing} of {len(self.counted)} photos"
        detail = f"{count}, {self.share:.1%}{remark}; at least {self.least:.1%} needed"
        return Check(name, self.share >= self.least - 1e-9, detail)


class Gate:
    """Tries one candidate. Trials name their originals by row in `shares.samples`."""

    def __init__(self, reference: Reference, candidate: Candidate, shares: Shares) -> None:
        self.reference = reference
        self.candidate = candidate
        self.shares = shares
        rows = _chosen_rows(shares)
        log.info("running the gate on %d photos, varied to at least %d", len(rows), _LEAST_PHOTOS)
        self.originals = run_trials(reference, candidate, [shares.samples[row].path for row in rows], rows)
        self.usable = [trial.original for trial in self.originals if trial.expected.status == "ok"]

    def report(self, min_agreement: float, max_error: float) -> GateReport:
        agreement = self.agreement(self.candidate, self.originals, min_agreement, _LEAST_PHOTOS, _MOST_PHOTOS)
        errors = _feature_errors(agreement.trials)
        groups = self.shares.groups[[trial.original for trial in agreement.counted]]
        low, high = interval_by_group(agreement.share, groups)
        originals_agreeing = sum(trial.agrees for trial in self.originals if trial.expected.status == "ok")
        remark = f" (95% interval {low:.1%} to {high:.1%}; {originals_agreeing} of {len(self.usable)} originals)"
        checks = [agreement.check(AGREEMENT_CHECK, remark)]
        for name, error in errors.items():
            detail = f"{error:.3f}; at most {max_error:g} allowed"
            checks.append(Check(f"feature error of {name}", error <= max_error, detail))
        checks += [_labels_check(agreement.trials), self._classes_check(agreement.trials[len(self.originals) :])]
        subjects = {self.shares.samples[row].subject for row in self.usable} - {""}
        return GateReport(
            checks,
            photos=len(agreement.counted),
            originals=len(self.usable),
            subjects=len(subjects) or None,
            agreement=round(agreement.share, 4),
            min_agreement=min_agreement,
            feature_errors=errors,
            agreement_interval=[low, high],
            originals_agreeing=originals_agreeing,
        )

    def agreement(
        self,
        candidate: Candidate,
        start: list[Trial],
        least: float,
        fewest: int,
        most: int,
        short_sides: Sequence[int | None] = (None,),
    ) -> Agreement:
        """On the trials in `start` and on copies: `fewest` in all, or `most` if that is too close to call."""
        agreement = Agreement(self._topped_up(candidate, start, fewest, short_sides), least)
        if agreement.too_close_to_call:
            log.info("  that is too close to call; varying to %d photos", most)
            agreement = Agreement(self._topped_up(candidate, agreement.trials, most, short_sides), least)
        return agreement

    def _topped_up(
        self, candidate: Candidate, trials: list[Trial], wanted: int, short_sides: Sequence[int | None]
    ) -> list[Trial]:
        while (missing := wanted - sum(trial.expected.status == "ok" for trial in trials)) > 0:
            if not self.usable or len(trials) > len(self.originals) + _MOST_TRIES * wanted:
                raise DataError(
                    "too few of the gate's photos have one clear face: give photos like those that the model will see"
                )
            numbers = range(len(trials), len(trials) + missing)
            rows = [self.usable[number % len(self.usable)] for number in numbers]
            copies = [
                Copy(self.shares.samples[row].path, number, short_sides[number % len(short_sides)])
                for row, number in zip(rows, numbers, strict=True)
            ]
            trials = trials + run_trials(self.reference, candidate, as_jpegs(copies), rows)
        return trials

    def _classes_check(self, copies: list[Trial]) -> Check:
        findings = [self._recognition(name, copies) for name in self.reference.classes]
        detail = ", ".join(f"{finding.name}: {finding.detail}" for finding in findings)
        return Check(CLASSES_CHECK, all(finding.passed for finding in findings), detail)

    def _recognition(self, name: str, copies: list[Trial]) -> Check:
        """A class passes on one right original. Its copies speak for it too, since it may have only a photo or two."""

        def labels_given(trials: list[Trial]) -> list[str]:
            own = [trial for trial in trials if self.shares.samples[trial.original].label == name]
            return [trial.found.label for trial in own if trial.found.label]

        to_originals = labels_given(self.originals)
        if not to_originals:
            return self._recognition_without_held_out_photos(name, self.originals + copies)
        detail = f"{to_originals.count(name)} of {len(to_originals)}"
        if name in to_originals:
            return Check(name, True, detail)
        to_copies = labels_given(copies)
        if to_copies:
            detail += f" and {to_copies.count(name)} of {len(to_copies)} copies"
        return Check(name, _often(name, to_copies), detail)

    def _recognition_without_held_out_photos(self, name: str, trials: list[Trial]) -> Check:
        paths = [sample.path for sample in self.shares.among(self.shares.tuning) if sample.label == name]
        paths = paths[:_STAND_IN_COPIES]
        paths = [path for path, answer in zip(paths, self.candidate(paths), strict=True) if answer.label]
        if paths:
            copies = [Copy(paths[number % len(paths)], number) for number in range(_STAND_IN_COPIES)]
            labels = [answer.label for answer in self.candidate(as_jpegs(copies)) if answer.label]
            detail = f"none held out; {labels.count(name)} of {len(labels)} copies of calibration photos"
            return Check(name, _often(name, labels), detail)
        # An imported model's classes may be named otherwise than the data's, or only numbered.
        other_names = {sample.label for sample in self.shares.samples} - set(self.reference.classes)
        unmatched = set(self.reference.classes) - {sample.label for sample in self.shares.samples}
        if len(other_names) >= len(unmatched):
            given = sum(trial.found.label == name for trial in trials)
            return Check(name, given > 0, f"no photo has this name; given {given} times")
        log.warning("the data has no usable photo of the class %r, so the gate cannot try it", name)
        return Check(name, True, "not tried, for want of a photo")


def interval_by_group(share: float, groups: Array) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval for a share of trials, where those of one group may all fall alike.

    The sample size is Kish's effective number of groups. Resampling would be overconfident with only a few.
    """
    sizes = np.unique(groups, return_counts=True)[1]
    count = sizes.sum() ** 2 / (sizes**2).sum()
    hits = share * count
    low = betaincinv(hits, count - hits + 1, 0.025) if share > 0 else 0
    high = betaincinv(hits + 1, count - hits, 0.975) if share < 1 else 1
    return round(float(low), 4), round(float(high), 4)


def _chosen_rows(shares: Shares) -> list[int]:
    held_out = np.random.default_rng(0).permutation(np.flatnonzero(~shares.tuning)).tolist()
    taken: Counter[str] = Counter()
    first = set()
    for row in held_out:
        label = shares.samples[row].label
        taken[label] += 1
        if taken[label] <= _FIRST_OF_EACH_CLASS:
            first.add(row)
    return sorted(held_out, key=lambda row: row not in first)[:_MOST_PHOTOS]


def _often(name: str, labels: list[str]) -> bool:
    return labels.count(name) >= max(_RECOGNISED_COPIES * len(labels), 1)


def _feature_errors(trials: list[Trial]) -> dict[str, float]:
    scored = [trial for trial in trials if trial.expected.features and trial.found.features]
    found = stacked_features([trial.found for trial in scored])
    expected = stacked_features([trial.expected for trial in scored])
    return {name: round(feature_error(found[name], expected[name]), 4) for name in expected if name in found}


def _labels_check(trials: list[Trial]) -> Check:
    given = Counter(trial.found.label for trial in trials if trial.found.label)
    return Check(LABELS_CHECK, len(given) > 1, ", ".join(f"{name}: {given[name]}" for name in sorted(given)))
