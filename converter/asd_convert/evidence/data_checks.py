"""Two reasons to doubt an accuracy: the test has leaked, or the classes differ in more than the face."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from asd_convert.data.dataset import Sample
from asd_convert.data.identity import Identities, links
from asd_convert.data.splits import folds
from asd_convert.evidence.predictions import Predictions
from asd_convert.evidence.scoring import balanced_accuracy, resample
from asd_convert.progress import progress
from asd_runtime.arrays import Array
from asd_runtime.bundle import Bundle
from asd_runtime.crop import Box
from asd_runtime.errors import PhotoError
from asd_runtime.faces import Face
from asd_runtime.photo import Photo
from asd_runtime.pipeline import Pipeline, Stopwatch
from asd_runtime.threads import Pool, map_in_order, usable_cores

_MASK_GROWTH = 0.2  # on each side, to cover the jaw and the ears
_ALARM_MARGIN = 0.1  # above chance, for the interval's lower end
_MOST_PHOTOS = 1000


def leakage(samples: list[Sample], identities: Identities, seen: Identities) -> dict[str, Any]:
    """Links between the data's splits, and between its other photos and those that the bundle has seen."""
    splits = np.array([sample.split for sample in samples])
    findings: dict[str, dict[str, str]] = {}

    def note(rows: Array, others: Identities, names: list[str]) -> None:
        for kind, mine, theirs in links(identities[rows], others):
            for row, other in zip(rows[mine], theirs, strict=True):
                file = str(samples[row].path)
                findings.setdefault(file, {"file": file, "kind": kind, "linked_to": names[other]})

    for earlier, later in itertools.combinations(("train", "valid", "test"), 2):
        others = np.flatnonzero(splits == earlier)
        note(
            np.flatnonzero(splits == later), identities[others], [f"{samples[row].path} ({earlier})" for row in others]
        )
    tested = (splits == "test") | ((splits == "") & ~np.isin(identities.files, seen.files))
    note(np.flatnonzero(tested), seen, ["a photo that the bundle has seen"] * len(seen))
    return {
        "alarm": bool(findings),
        "checked": bool(len(seen) or len(set(splits) - {""}) > 1),
        "findings": list(findings.values()),
    }


def shortcut(bundle: Bundle, samples: list[Sample], truth: Array, groups: Array) -> dict[str, Any] | None:
    """The balanced accuracy of a new classifier that sees each photo with its face masked. None with too few photos."""
    pipelines = Pool(lambda: Pipeline.open(bundle), usable_cores())

    def describe(row: int) -> list[Array] | None:
        with pipelines.borrow() as pipeline:
            return _without_face(pipeline, samples[row])

    rows = np.random.default_rng(0).permutation(len(samples))[:_MOST_PHOTOS]
    described = list(progress(map_in_order(describe, rows, usable_cores()), "masking faces", len(rows)))
    rows = rows[[parts is not None for parts in described]]
    views = [np.array(view) for view in zip(*filter(None, described), strict=True)]
    estimates = list(_estimates(views, truth[rows], groups[rows]))
    if not estimates:
        return None
    best, chance = max(estimates, key=lambda estimate: estimate.value), 1 / len(set(truth[rows]))
    return {
        "alarm": best.low > chance + _ALARM_MARGIN,
        "balanced_accuracy": best,
        "chance": chance,
        "photos": len(rows),
    }


def _estimates(views: list[Array], truth: Array, groups: Array) -> Iterator[Any]:
    """One for each view, so that a cue in the colours cannot drown among a backbone's features."""
    parts = list(folds(truth, groups, 5, 0))
    if not parts or any(len(set(truth[~part])) < 2 for part in parts):
        return
    for features in views:
        labels = np.zeros_like(truth)
        for part in parts:
            model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, class_weight="balanced", max_iter=300))
            labels[part] = model.fit(features[~part], truth[~part]).predict(features[part])
        found = Predictions(truth, labels, np.zeros((len(truth), 0)), groups)
        yield resample(lambda weights, found=found: np.array([balanced_accuracy(found, weights)]), groups)[0]  # type: ignore[misc]


def _without_face(pipeline: Pipeline, sample: Sample) -> list[Array] | None:
    """The masked photo's colours and shape, and each backbone's features of it."""
    try:
        photo = Photo(sample.path)
    except PhotoError:
        return None
    faces, (image, reduction) = pipeline.faces.find(photo), photo.overview()
    if len(faces) != 1:
        return None
    box = Box(*(edge / reduction for edge in faces[0].box))
    if pipeline.manifest.face.stage == "none":  # the photo is the face's crop: only its rim can stay
        box = box.grown(-0.12)
    else:  # a square on the box's width, since its height would give an open mouth away
        box = Box(box.left, box.top, box.right, box.top + 1.4 * box.width).grown(_MASK_GROWTH)
    masked = image.copy()
    ImageDraw.Draw(masked).rectangle(box, (128, 128, 128))
    colours = np.concatenate([np.asarray(masked.resize((8, 8), Image.Resampling.BOX)).ravel(), np.log(photo.size)])
    features = pipeline.features(Photo(masked), Face(Box(0, 0, *masked.size)), Stopwatch())
    return [colours, *(values[0] for values in features.values())]
