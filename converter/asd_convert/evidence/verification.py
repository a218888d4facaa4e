"""`verify`: does the bundle load and give the same answers, here or on a target's processor?"""

from __future__ import annotations

import json
import os
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from asd_convert.conversion.targets import Target, find_target
from asd_convert.data.dataset import read_samples
from asd_convert.errors import UsageError
from asd_convert.evidence.emulation import EmulationError, run_emulated
from asd_convert.evidence.predictions import run
from asd_convert.pictures.synthetic import draw_face
from asd_convert.support.checks import Check
from asd_convert.support.files import PathLike
from asd_convert.support.progress import log
from asd_runtime import EngineError, Model, Result
from asd_runtime.bundle import read_bundle
from asd_runtime.machine import describe_processor
from asd_runtime.threads import map_in_order, usable_cores

EMULATED_PHOTOS = 50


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
    """Check the checksums and probes, and run `data`. With an emulated target, its labels must be this machine's."""
    device, opened = find_target(target) if target else None, read_bundle(bundle)
    manifest, emulated = opened.manifest, bool(device and device.emulated_processor)
    if device and device.name == "x86-64-vnni" and not any("vnni" in flag for flag in describe_processor().features):
        raise UsageError("QEMU cannot emulate VNNI, and this processor lacks it: run verify on such a machine")
    paths = [sample.path for sample in read_samples(data)] if data else []
    paths = [
        paths[row]
        for row in np.random.default_rng(0).permutation(len(paths))[: photos or (EMULATED_PHOTOS if emulated else None)]
    ]
    checks = [Check("checksums", True, "every member matches the manifest")]  # read_bundle raises otherwise
    checks += device.checks(opened) if device else []
    with tempfile.TemporaryDirectory() as folder:
        if emulated and not paths:
            draw_face(0, "smiling").save(Path(folder, "drawn.png"))
            paths = [Path(folder, "drawn.png")]
        try:
            with Model(opened) as model:
                results = run(model, paths, "scoring", len(paths))
        except EngineError as error:
            return Verification(
                [*checks, Check("probes", False, str(error))], describe_processor().name, manifest.random_weights
            )
        checks.append(Check("probes", True, ", ".join(manifest.tolerances)))
        checks += [_photo_check(results)] if data else []
        if device and emulated and all(check.passed for check in checks):
            least = manifest.about.get("gate", {}).get("min_agreement", 0.98)
            checks += _emulated_checks(device, os.path.abspath(bundle), results, least, offline)
    ran_on = f"{device.name}, emulated by QEMU" if device and emulated else describe_processor().name
    return Verification(checks, ran_on, manifest.random_weights)


def _photo_check(results: list[Result]) -> Check:
    counts = Counter(result.label or result.status for result in results)
    labels = {result.label for result in results} - {None}
    detail = ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))
    return Check("photos are scored, not all alike", len(labels) > (len(results) >= 20), detail)


def _emulated_checks(target: Target, bundle: str, here: list[Result], least: float, offline: bool) -> list[Check]:
    command = ["-m", "asd_runtime.cli"]
    run_emulated(target, [*command, "--version"], offline=offline)  # sets the system up, once
    log.info("running %d photo(s) on an emulated %s; this takes seconds for each", len(here), target.name)
    files, workers = [os.path.abspath(str(result.file)) for result in here], min(usable_cores(), -(-len(here) // 2))
    there: dict[str, Any] = {}
    shares = (files[start::workers] for start in range(workers))
    for done in map_in_order(
        lambda share: run_emulated(target, [*command, "predict", "--json", "--threads=1", bundle, *share]),
        shares,
        workers,
    ):
        if not done.stdout:
            cause = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
            if not cause.startswith("asd-run: "):
                raise EmulationError(
                    f"the emulated runtime stopped ({cause[:200]}): delete the cache's emulation folder, or update QEMU"
                )
            return [Check(f"probes on {target.name}", False, cause.removeprefix("asd-run: "))]
        there |= {line["file"]: (line["status"], line["label"]) for line in map(json.loads, done.stdout.splitlines())}
    agreed = sum(there.get(file) == (result.status, result.label) for file, result in zip(files, here, strict=True))
    detail = f"{agreed} of {len(here)} photos; at least {least:.0%} needed"
    return [
        Check(f"probes on {target.name}", True, "the bundle loads"),
        Check(f"labels on {target.name} match this machine's", agreed >= least * len(here) - 1e-9, detail),
    ]
