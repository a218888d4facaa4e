"""`verify` for a single file: the bare engine runs it, here or on a target's processor."""

from __future__ import annotations

import json
import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asd_convert.conversion.targets import Target
from asd_convert.evidence.debian import last_line
from asd_convert.evidence.emulation import run_emulated
from asd_convert.evidence.frames import answer_of, as_input, faceless_check
from asd_convert.evidence.trials import Answer, PhotoFile
from asd_convert.pictures.augment import as_jpeg
from asd_convert.pictures.synthetic import draw_face
from asd_convert.single_file import bare_engine
from asd_convert.single_file.contents import SingleFile
from asd_convert.support.checks import Check
from asd_convert.support.files import PathLike
from asd_convert.support.progress import log, progress
from asd_runtime.arrays import Array
from asd_runtime.errors import AsdError, PhotoError, brief
from asd_runtime.result import Result

_ENOUGH_FOR_TWO_LABELS = 20


def file_checks(
    path: PathLike, file: SingleFile, photos: Sequence[Path], target: Target | None, *, offline: bool
) -> tuple[list[Check], bool]:
    """The checks of the `file` at `path`, and whether they got as far as an emulator.

    A file that takes faces gets each photo whole, as if it were a crop.
    """
    file_format = file.manifest.graph_format
    checks = [Check("checksums", True, "the file matches its own")]  # reading it raises otherwise
    if target:
        checks.append(target.format_check(file_format))
    try:
        run = bare_engine.open_file(file.content, file_format)
    except AsdError:
        raise
    except Exception as error:  # each engine has its own kinds
        return [*checks, Check("the engine loads it", False, f"{brief(error)}: upgrade the engine")], False
    checks.append(faceless_check(run, file))
    sources: Sequence[PhotoFile] = photos or [as_jpeg(draw_face(0, "smiling"), 95)]
    answers = [_answer(run, source, file) for source in progress(sources, "scoring", len(sources))]
    if photos:
        checks.append(variety_check(answers))
    if target and target.emulated_processor and all(check.passed for check in checks):
        readable = {source: answer for source, answer in zip(sources, answers, strict=True) if answer.status != "error"}
        return [*checks, _emulated_check(path, file, readable, target, offline)], True
    return checks, False


def _answer(run: bare_engine.Runner, source: PhotoFile, file: SingleFile) -> Answer:
    try:
        return answer_of(run(as_input(source, file)), file.manifest.classes)
    except PhotoError:
        return Answer("error")


def variety_check(answers: Sequence[Answer | Result]) -> Check:
    counts = Counter(answer.label or answer.status for answer in answers)
    labels = {answer.label for answer in answers if answer.label}
    least_labels = 2 if len(answers) >= _ENOUGH_FOR_TWO_LABELS else 1
    detail = ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))
    return Check("photos are scored, not all alike", len(labels) >= least_labels, detail)


def _emulated_check(
    path: PathLike, file: SingleFile, here: dict[PhotoFile, Answer], target: Target, offline: bool
) -> Check:
    name = f"labels on {target.name} match this machine's"
    log.info("running %d photo(s) on an emulated %s", len(here), target.name)
    with tempfile.TemporaryDirectory() as folder:
        stored = os.path.join(folder, "frames.npy")
        shape = (len(here), file.interface.height, file.interface.width, 3)
        frames = np.lib.format.open_memmap(stored, "w+", np.uint8, shape)
        for row, source in enumerate(here):
            frames[row] = as_input(source, file)
        frames.flush()
        arguments = ["-P", bare_engine.__file__, os.path.abspath(path), file.manifest.graph_format, stored]
        done = run_emulated(target, arguments, offline=offline)
    if done.returncode:
        return Check(name, False, f"its engine stopped: {last_line(done.stderr) or f'exit code {done.returncode}'}")
    there = [answer_of(_arrays(line), file.manifest.classes) for line in done.stdout.splitlines()]
    agreed = sum(ours.agrees_with(theirs) for ours, theirs in zip(here.values(), there, strict=True))
    least = file.manifest.about.gate.min_agreement if file.manifest.about.gate else 1.0
    return Check(name, agreed / len(here) >= least, f"{agreed} of {len(here)} photos; at least {least:.0%} needed")


def _arrays(line: str) -> dict[str, Array]:
    return {name: np.array(values) for name, values in json.loads(line).items()}
