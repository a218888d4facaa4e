"""Hold a model to the outputs of its author's own script.

The rest of the gate compares two pipelines that share one description of the preprocessing, so it cannot see a mistake
in that description. The author's outputs can. On a mismatch, `likely_settings` looks for a better description.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asd_convert.data.label_table import read_table
from asd_convert.data.sample import Sample, plain_number
from asd_convert.errors import DataError, suggestion
from asd_convert.evidence.likely_settings import Outputs, suggest_settings
from asd_convert.evidence.trials import Candidate, Reference
from asd_convert.support.files import PathLike, file_sha256
from asd_convert.support.progress import log
from asd_runtime.about import Check
from asd_runtime.arrays import Array
from asd_runtime.heads import HeadSpec

OUTPUTS_CHECK = "your own outputs are matched"
_PREDICTION = re.compile(r"pred(icted|iction)?([ _]?(label|class))?")
_SCORE = "(p|prob|proba|probability|score)"
_SCORE_HEADER = r"({score}[ _]?)?{name}|{score}\({name}\)|{name}[ _]{score}"  # p_smiling, P(smiling), smiling score


def outputs_key(file: PathLike, classes: list[str], head: HeadSpec) -> list[str]:
    """Hashes of the CSV and of its photos, for the cache. A CSV that cannot be used is refused this early."""
    outputs = read_outputs(file, classes, with_scores=head.scores == "probabilities")
    return [file_sha256(path) for path in (*outputs.photos, file)]


def output_checks(file: PathLike, reference: Reference, candidate: Candidate, min_agreement: float) -> list[Check]:
    """Compare a candidate with a CSV of the user's outputs.

    Args:
        file: The CSV: `file`, with `label` or a column of probabilities for each class.
        reference: The float pipeline, on which other settings are tried.
        candidate: The converted model.
        min_agreement: The share of the photos that must get the user's label.
    """
    outputs = read_outputs(file, reference.classes, with_scores=reference.head.spec.scores == "probabilities")
    log.info("comparing with your outputs for %d photos", len(outputs.photos))
    found = outputs.match(candidate(outputs.photos))
    detail = f"{found}; at least {min_agreement:.1%} needed"
    if found.suffices(min_agreement):
        return [Check(OUTPUTS_CHECK, True, detail)]
    return [Check(OUTPUTS_CHECK, False, f"{detail}. {_remedy(outputs, reference, min_agreement)}")]


def _remedy(outputs: Outputs, reference: Reference, min_agreement: float) -> str:
    answers = reference.answers(outputs.photos)
    in_float = outputs.match(answers)
    if in_float.suffices(min_agreement):
        return f"The float model does match ({in_float}): export with a higher --precision or a lower --max-error"
    log.info("  they differ; trying other settings")
    options, best = suggest_settings(outputs, reference, answers, min_agreement)
    if best.suffices(min_agreement):
        return f"Import again with {options}, which gives {best}"
    nearest = f"the nearest is {options}, which gives {best}" if options else "none comes nearer than the present ones"
    return f"No setting describes your preprocessing ({nearest}): compare your script with docs/importing.md"


def read_outputs(file: PathLike, classes: list[str], *, with_scores: bool) -> Outputs:
    """The CSV's labels and, `with_scores`, its probabilities, which then decide the labels."""
    samples = _samples(file)
    photos = [sample.path for sample in samples]
    scores = _scores(file, samples, classes) if with_scores else None
    if scores is not None:
        return Outputs(photos, [classes[best] for best in scores.argmax(1)], scores)
    return Outputs(photos, [_label(file, sample, classes) for sample in samples], None)


def _samples(file: PathLike) -> list[Sample]:
    samples = list(read_table(Path(file), needs_label=False))
    if not samples:
        raise DataError(f"{file} has no rows: add one for each photo that your script scored")
    return samples


def _label(file: PathLike, sample: Sample, classes: list[str]) -> str:
    """Beside a prediction, the column `label` would be the truth."""
    predicted = [cell for name, cell in sample.columns.items() if _PREDICTION.fullmatch(name)]
    label = predicted[0] if predicted else sample.label
    if not label:
        raise DataError(
            f"{file} has no output for {sample.path.name}: add the column 'label', or one named as each class"
        )
    by_number = {str(number): name for number, name in enumerate(classes)}
    known = by_number | {name: name for name in classes}
    name = known.get(label) or known.get(plain_number(label))
    if name is None:
        raise DataError(f"{file} gives {sample.path.name} the label {label!r}: {suggestion(label, classes)}")
    return name


def _scores(file: PathLike, samples: Sequence[Sample], classes: list[str]) -> Array | None:
    """[photos, classes]. Of two classes one column is enough, and a bare `score` is the second class's."""
    names = list(samples[0].columns)

    def column(pattern: str) -> str | None:
        return next((name for name in names if re.fullmatch(pattern, name)), None)

    columns = [column(_SCORE_HEADER.format(score=_SCORE, name=re.escape(name.lower()))) for name in classes]
    if len(classes) == 2 and not any(columns):
        columns[1] = column(_SCORE)
    if not any(columns):
        return None
    if len(classes) > 2 and not all(columns):
        raise DataError(f"{file} has no probabilities of {classes[columns.index(None)]!r}: add a column of that name")
    given = np.array([[_probability(file, sample, name) for name in columns if name] for sample in samples])
    if all(columns):
        return given
    return np.hstack([given, 1 - given] if columns[0] else [1 - given, given])


def _probability(file: PathLike, sample: Sample, column: str) -> float:
    cell = sample.columns[column]
    with contextlib.suppress(ValueError):
        value = float(cell.replace(",", "."))
        if 0 <= value <= 1:
            return value
    raise DataError(f"{file} gives {sample.path.name} {cell!r} under {column!r}: write probabilities, from 0 to 1")
