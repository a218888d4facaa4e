"""Traced code gives, on the real engines, what the runtime's numpy and Pillow code gives."""

from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from asd_convert.pictures.synthetic import draw_face
from asd_convert.single_file.bare_engine import open_file
from asd_convert.single_file.stages.crop import cut
from asd_convert.single_file.stages.frame import Frame
from asd_convert.single_file.stages.geometry import Pose
from asd_convert.single_file.tracing.program import placeholder, repeat, when
from asd_convert.single_file.tracing.writing import write_traced
from asd_runtime.bundle import read_bundle
from asd_runtime.crop import Crop
from asd_runtime.engines import open_network
from asd_runtime.faces.mesh_features import blendshape_features, geometry_features
from asd_runtime.filters import Filters, Gabor
from asd_runtime.geometry import Box, Square
from asd_runtime.photo import Photo
from tests.support import FORMATS, ROOT

pytestmark = pytest.mark.parametrize("file_format", FORMATS)
KEPT_BUNDLES = sorted((ROOT / "tests/formats").glob("v*/*.asd"))


def compiled(function, shape, file_format, dtype="float32"):
    source = placeholder((1, *shape), dtype)
    run = open_file(write_traced({"image": source}, {"result": function(source[0])}, file_format), file_format)
    return lambda values: run(np.asarray(values, dtype))["result"]


def assert_traces(function, examples, file_format, tolerance=1e-5):
    run = compiled(function, examples[0].shape, file_format)
    for example in examples:
        expected = np.atleast_1d(function(example.astype(np.float32)))
        np.testing.assert_allclose(run(example), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:, ::-2, [3, 0]].T,
        lambda x: x[..., None, -1] * x[0, 0],
        lambda x: x[x[:, 0, 0].argmax()],
        lambda x: x.argmax(1) + x.min(1) + (x > 0).mean(1) + x.std(),
        lambda x: np.arctan2(x[0], x[1]),
        lambda x: np.where((x > 0) & ~(x >= 1) | (x == x.max()), np.floor(x), abs(x).clip(0.2, 0.7)),
        lambda x: np.arange(8).reshape(2, 4) @ x @ x[0].T @ np.ones(4),
        lambda x: np.pad(np.pad(x, ((0, 0), (2, 1), (0, 3)), mode="reflect"), ((1, 0), (0, 0), (0, 2))),
        lambda x: np.sort(x.ravel()),
        lambda x: np.stack([*x, *x], -1),
    ],
)
def test_array_code(function, file_format):
    assert_traces(function, np.random.default_rng(0).normal(size=(5, 3, 4, 5)), file_format, 1e-4)


def test_code_that_needs_a_value_is_refused(file_format):
    for function in (lambda x: x if x.max() > 0 else -x, np.asarray, np.cumsum, np.arcsin):
        with pytest.raises(TypeError):
            compiled(function, (3,), file_format)


def test_loops_branch_stop_and_are_bounded(file_format):
    class Walk(NamedTuple):
        number: object
        steps: object

    def collatz_steps(x):
        def step(walk):
            half = walk.number / 2
            return Walk(when(np.floor(half) == half, lambda: half, lambda: x[1] * walk.number + 1), walk.steps + 1)

        return repeat(step, Walk(x[0], 0), lambda walk: walk.number > 1, most=20).steps

    run = compiled(collatz_steps, (2,), file_format)
    assert [run([start, 3]).item() for start in (1, 6, 7, 27, 2)] == [0, 8, 16, 20, 1]


@pytest.mark.parametrize("chain", [["log"], ["median", "gabor"]])
def test_filters(chain, file_format):
    filters = Filters(chain, gabor=Gabor(sigma=2, radius=5))
    pixels = np.random.default_rng(0).integers(0, 256, (21, 36, 3), np.uint8)
    np.testing.assert_allclose(compiled(filters, pixels.shape, file_format)(pixels), filters(pixels), atol=2e-3)


@pytest.mark.parametrize(("exact", "tolerance"), [(True, 0), (False, 1)])
def test_block_means(exact, tolerance, file_format):
    pixels = np.random.default_rng(0).integers(0, 256, (128, 176, 3), np.uint8)
    found = compiled(lambda frame: Frame(frame, exact=exact).shrunk(22, 16), pixels.shape, file_format, "uint8")(pixels)
    np.testing.assert_allclose(found.astype(int), np.asarray(Image.fromarray(pixels).reduce(8)), atol=tolerance)


def test_landmark_features(file_format):
    random = np.random.default_rng(0)
    assert_traces(geometry_features, random.uniform(100, 300, (3, 478, 3)), file_format, 2e-3)
    assert_traces(blendshape_features, random.uniform(0, 1, (3, 52)), file_format)


@pytest.mark.parametrize("path", KEPT_BUNDLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_heads(path, file_format):
    bundle = read_bundle(path)
    manifest = bundle.manifest
    networks = [open_network(graph, manifest.graph_format) for graph in bundle.backbone_graphs.values()]

    def features(subject, expression):
        face = draw_face(subject, expression)
        pixels = manifest.filters(manifest.crop.cut(Photo(face), Box(0, 0, *face.size)))[None]
        return np.stack([network(pixels)[0] for network in networks])

    def scores_and_label(rows):
        verdict = manifest.head.score(bundle.head, dict(zip(bundle.backbone_graphs, rows, strict=True)))
        return np.concatenate([verdict.scores[0], verdict.labels])

    examples = [features(subject, expression) for subject in range(3) for expression in ("neutral", "smiling")]
    assert_traces(scores_and_label, examples, file_format, 1e-3)


@pytest.mark.parametrize(
    "crop",
    [
        Crop(32, shape="aligned"),
        Crop(24, shape="aligned", interpolation="bicubic"),
        Crop(24, shape="aligned", interpolation="nearest"),
        Crop(32, width=20),
        Crop(32, shape="square", interpolation="bicubic"),
        Crop(32, shape="letterbox", width=48),
        Crop(32, centre=0.875),
        Crop(32, interpolation="nearest"),
    ],
    ids=lambda crop: f"{crop.shape}-{crop.interpolation}-{crop.centre}",
)
def test_crops_inside_and_over_the_edge(crop, file_format):
    random = np.random.default_rng(1)
    blotches = Image.fromarray(random.integers(0, 256, (30, 40, 3), np.uint8))
    pixels = np.asarray(blotches.resize((201, 150), Image.Resampling.BICUBIC))
    places = [(Box(60.3, 31, 110, 95.5), 0.3), (Box(0, 0, 25, 20), -0.6), (Box(70, 15, 201, 150), 0.1)]

    def cuts(frame):
        zero = 0 * frame[0, 0, 0]  # makes the places unknown to the tracer
        poses = [Pose.unpacked(zero + np.array([*box.centre, box.side, roll])) for box, roll in places]
        boxes = [zero + np.array(box) for box, _ in places]
        return np.stack([cut(crop, Frame(frame), box, pose) for box, pose in zip(boxes, poses, strict=True)])

    found = compiled(cuts, pixels.shape, file_format, "uint8")(pixels)
    for own, (box, roll) in zip(found, places, strict=True):
        expected = crop.cut(Photo(pixels), box, Square(*box.centre, box.side, roll))
        assert np.percentile(np.abs(own - expected), 97) <= 1
