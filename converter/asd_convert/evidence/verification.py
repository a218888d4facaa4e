"""`verify`: does the bundle load and give the same answers, here or on a target's processor?"""

from __future__ import annotations

import json
import math
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asd_convert.conversion.targets import Target, find_target
from asd_convert.data.dataset import read_samples
from asd_convert.errors import UsageError
from asd_convert.evidence.debian import EmulationError, last_line
from asd_convert.evidence.emulation import run_emulated
from asd_convert.evidence.file_verification import file_checks, variety_check
from asd_convert.evidence.predictions import run
from asd_convert.pictures.synthetic import draw_face
from asd_convert.single_file.contents import SingleFile, is_single_file, read_single_file
from asd_convert.support.checks import Check
from asd_convert.support.files import PathLike
from asd_convert.support.progress import log
from asd_runtime import EngineError, Model, Result
from asd_runtime.bundle import Bundle, read_bundle
from asd_runtime.machine import describe_processor
from asd_runtime.threads import map_in_order, usable_cores

EMULATED_PHOTOS = 50
_RUN = ("-m", "asd_runtime.cli")
_RUN_PREFIX = "asd-run: "


@dataclass(frozen=True)
class Verification:
    checks: list[Check]
    ran_on: str
    random_weights: bool

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def verify(
    bundle: PathLike,
    data: PathLike | None = None,
    *,
    target: str | None = None,
    photos: int | None = None,
    offline: bool = False,
) -> Verification:
    """Check a bundle's checksums and probes, and score photos. An emulated target must give this machine's labels.

    Args:
        bundle: The path of a bundle, or of a single file.
        data: Labelled photos to score: a folder or a CSV file.
        target: The device to check against. Where it is not this kind of machine, QEMU stands in for it.
        photos: How many of `data` to score. By default all, or 50 under emulation.
        offline: Fail instead of downloading the emulated device's system.
    """
    device = find_target(target) if target else None
    opened = read_single_file(bundle) if is_single_file(bundle) else read_bundle(bundle)
    if device:
        _require_processor(device)
    emulated = device if device and device.emulated_processor else None
    most_photos = photos or (EMULATED_PHOTOS if emulated else None)
    paths = _chosen_photos(data, most_photos) if data else []
    ran_on = describe_processor().name
    if isinstance(opened, SingleFile):
        checks, was_emulated = file_checks(bundle, opened, paths, device, offline=offline)
        return Verification(
            checks, _emulator(device) if device and was_emulated else ran_on, opened.manifest.random_weights
        )
    checks = [Check("checksums", True, "every member matches the manifest")]  # read_bundle raises otherwise
    if device:
        checks += device.checks(opened)
    with tempfile.TemporaryDirectory() as folder:
        if emulated and not paths:
            paths = [Path(folder, "drawn.png")]
            draw_face(0, "smiling").save(paths[0])
        probes, results = _run_here(opened, paths)
        checks.append(probes)
        if data and probes.passed:
            checks.append(variety_check(results))
        if emulated and all(check.passed for check in checks):
            gate = opened.manifest.about.gate
            least_agreement = gate.min_agreement if gate else 1.0
            checks += _emulated_checks(emulated, os.path.abspath(bundle), results, least_agreement, offline)
            ran_on = _emulator(emulated)
    return Verification(checks, ran_on, opened.manifest.random_weights)


def _emulator(target: Target) -> str:
    return f"{target.name}, emulated by QEMU"


def _require_processor(device: Target) -> None:
    if device.name == "x86-64-vnni" and not any("vnni" in flag for flag in describe_processor().features):
        raise UsageError("QEMU cannot emulate VNNI, and this processor lacks it: run verify on such a machine")


def _chosen_photos(data: PathLike, most: int | None) -> list[Path]:
    samples = read_samples(data)
    order = np.random.default_rng(0).permutation(len(samples))
    return [samples[row].path for row in order[:most]]


def _run_here(bundle: Bundle, paths: list[Path]) -> tuple[Check, list[Result]]:
    """Whether the probes pass on this machine, and if so the photos' results."""
    try:
        with Model(bundle) as model:
            results = run(model, paths, "scoring", len(paths))
    except EngineError as error:
        return Check("probes", False, str(error)), []
    return Check("probes", True, ", ".join(bundle.manifest.tolerances)), results


def _emulated_checks(target: Target, bundle: str, here: list[Result], least: float, offline: bool) -> list[Check]:
    run_emulated(target, [*_RUN, "--version"], offline=offline)  # sets the system up, once
    log.info("running %d photo(s) on an emulated %s; this takes seconds for each", len(here), target.name)
    files = [os.path.abspath(str(result.file)) for result in here]
    answers = {}
    for done in _predict_emulated(target, bundle, files):
        if not done.stdout:
            return [Check(f"probes on {target.name}", False, _refusal(done))]
        for line in map(json.loads, done.stdout.splitlines()):
            answers[line["file"]] = (line["status"], line["label"])
    agreed = sum(answers.get(file) == (result.status, result.label) for file, result in zip(files, here, strict=True))
    detail = f"{agreed} of {len(here)} photos; at least {least:.0%} needed"
    return [
        Check(f"probes on {target.name}", True, "the bundle loads"),
        Check(f"labels on {target.name} match this machine's", agreed / len(here) >= least, detail),
    ]


def _predict_emulated(target: Target, bundle: str, files: list[str]) -> list[subprocess.CompletedProcess[str]]:
    """One emulator on each core, each with its share of the files."""

    def predict(share: list[str]) -> subprocess.CompletedProcess[str]:
        return run_emulated(target, [*_RUN, "predict", "--json", "--threads=1", bundle, *share])

    workers = min(usable_cores(), math.ceil(len(files) / 2))
    shares = [files[start::workers] for start in range(workers)]
    return list(map_in_order(predict, shares, workers))


def _refusal(done: subprocess.CompletedProcess[str]) -> str:
    """Why the emulated runtime refused the bundle. Any other failure is the emulator's."""
    cause = last_line(done.stderr) or f"exit code {done.returncode}"
    if not cause.startswith(_RUN_PREFIX):
        raise EmulationError(
            f"the emulated runtime stopped ({cause}): delete the cache's emulation folder, or update QEMU"
        )
    return cause.removeprefix(_RUN_PREFIX)
