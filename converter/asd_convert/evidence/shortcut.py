"""Do the classes differ in more than the face? A new classifier tries to tell them apart with the face masked out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from asd_convert.data.dataset import Sample
from asd_convert.data.splits import folds
from asd_convert.evidence.intervals import Estimate
from asd_convert.evidence.predictions import Predictions
from asd_convert.evidence.scoring import balanced_accuracy
from asd_convert.support.progress import progress
from asd_runtime.arrays import Array
from asd_runtime.bundle import Bundle
from asd_runtime.errors import PhotoError
from asd_runtime.faces import Face
from asd_runtime.geometry import Box
from asd_runtime.photo import Photo
from asd_runtime.pipeline import Pipeline, Stopwatch
from asd_runtime.threads import Pool, map_in_order, usable_cores

_GRID = 96
_FAINT = 3  # grey levels: noise of this size hides cues too faint to survive a change of light
# Of the way from chance to perfect, for the interval's lower end: 0.67 with two classes. Untouched London and GENKI
# photos reach 0.63 and 0.55, since their classes are framed a little differently. A planted cue gives 0.70 or more.
_ALARM_LEVEL = 1 / 3
_MOST_PHOTOS = 1000
_FOLDS = 5


@dataclass(frozen=True)
class Shortcut:
    alarm: bool
    balanced_accuracy: Estimate
    chance: float
    photos: int


def shortcut(bundle: Bundle, samples: list[Sample], truth: Array, groups: Array) -> Shortcut | None:
    """None with too few photos.

    Args:
        bundle: Its face stage finds what to mask, and its backbones describe the rest.
        samples: The data, whether the bundle has seen it or not.
        truth: Each sample's class index.
        groups: From `groups_of`. No fold parts one.
    """
    pipelines = Pool(lambda: Pipeline.open(bundle), usable_cores())

    def describe(row: int) -> list[Array] | None:
        with pipelines.borrow() as pipeline:
            return _without_face(pipeline, samples[row], row)

    rows = np.random.default_rng(0).permutation(len(samples))[:_MOST_PHOTOS]
    described = list(progress(map_in_order(describe, rows, usable_cores()), "masking faces", len(rows)))
    rows = rows[[parts is not None for parts in described]]
    views = [np.array(view) for view in zip(*filter(None, described), strict=True)]
    return _judge(views, truth[rows], groups[rows])


def _judge(views: list[Array], truth: Array, groups: Array) -> Shortcut | None:
    """Each view gets its own classifier, so that a cue in the colours cannot drown among a backbone's features."""
    parts = list(folds(truth, groups, _FOLDS, 0))
    if not parts or any(len(set(truth[~part])) < 2 for part in parts):
        return None
    estimates = [_cross_validated(features, truth, groups, parts) for features in views]
    best = max(estimates, key=lambda estimate: estimate.value or 0)
    chance = 1 / len(set(truth))
    alarm = (best.low or 0) > chance + _ALARM_LEVEL * (1 - chance)
    return Shortcut(alarm, best, chance, len(truth))


def _cross_validated(features: Array, truth: Array, groups: Array, parts: list[Array]) -> Estimate:
    labels = np.zeros_like(truth)
    for part in parts:
        model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, class_weight="balanced", max_iter=300))
        labels[part] = model.fit(features[~part], truth[~part]).predict(features[part])
    return balanced_accuracy(Predictions(truth, labels, np.zeros((len(truth), 0)), groups))


def _without_face(pipeline: Pipeline, sample: Sample, seed: int) -> list[Array] | None:
    """The colours outside the face, and each backbone's features of what is near it."""
    try:
        photo = pipeline.decode(sample.path)
        faces = pipeline.faces.find(photo)
        image, reduction = photo.overview()
    except PhotoError:
        return None
    if len(faces) != 1:
        return None
    face = Box(*(edge / reduction for edge in faces[0].box))
    if pipeline.manifest.face.stage == "none":  # the photo is the face's crop: only its rim can stay
        mask = face.grown(-0.12)
        view = face
    else:  # sized by the box's width, since its height would give an open mouth away
        mask = Box(face.left, face.top, face.right, face.top + 1.4 * face.width).grown(0.2)
        # On the face, as the crop is, and ending at the chin: the photo's lower edge would show where the face stands.
        around = mask.grown(0.12)
        view = Box(around.left, around.top, around.right, face.top + 1.1 * face.width).within(image.size)
    masked = image.copy()
    ImageDraw.Draw(masked).rectangle(mask, (128, 128, 128))
    features = pipeline.features(Photo(masked.crop(view)), Face(Box(0, 0, view.width, view.height)), Stopwatch())
    colours = _colours_outside(image, mask)
    colours += np.random.default_rng(seed).normal(0, _FAINT, len(colours))
    return [np.append(colours, np.log(photo.size)), *(values[0] for values in features.values())]


def _colours_outside(image: Image.Image, mask: Box) -> Array:
    """Brightness and two hues: their mean in each quarter of the photo, and their extremes, which show small marks."""
    red, green, blue = np.asarray(image.resize((_GRID, _GRID), Image.Resampling.BOX), float).transpose(2, 0, 1)
    y, x = (np.indices((_GRID, _GRID)) + 0.5) / _GRID
    outside = (x * image.width < mask.left) | (x * image.width > mask.right)
    outside |= (y * image.height < mask.top) | (y * image.height > mask.bottom)
    outside[:: _GRID - 1, :: _GRID - 1] = True  # the corners, even if the face fills the photo
    values = np.stack([green, red - green, blue - green], -1)[outside]
    quarters = (2 * (y > 0.5) + (x > 0.5))[outside]
    means = [values[quarters == quarter].mean(0) for quarter in range(4)]
    return np.concatenate([*means, *np.percentile(values, (0.1, 10, 50, 90, 99.9), axis=0)])
