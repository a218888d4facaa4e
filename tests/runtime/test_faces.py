import functools
import math

import numpy as np
import pytest
from PIL import Image

from asd_convert.faces import FACE_MODELS, face_graphs
from asd_convert.pictures.synthetic import draw_face
from asd_runtime.crop import Crop
from asd_runtime.faces import STAGES, FaceSettings, mesh, open_stage, proposals
from asd_runtime.faces.mesh_features import SYMMETRIC_POINTS, blendshape_features, geometry_features
from asd_runtime.faces.overlap import overlaps
from asd_runtime.geometry import Box, Square
from asd_runtime.photo import Photo
from tests.support import FORMATS, shared

DETECTORS = [name for name in STAGES if name != "none"]


@functools.cache
def stage(name, file_format="tflite"):
    if name == "landmarker":
        shared("mediapipe")
    return open_stage(FaceSettings(name), face_graphs(name, file_format), file_format)


def london(step):
    return [Image.open(path).reduce(2) for path in sorted(shared("london").glob("*/*.jpg"))[::step]]


def test_every_stage_has_both_sides_and_its_licences():
    assert set(FACE_MODELS) == set(STAGES)
    assert "Iván de Paz Centeno" in FACE_MODELS["mtcnn"].notice
    assert "Apache License" in FACE_MODELS["landmarker"].notice


@pytest.mark.parametrize("name", DETECTORS)
def test_a_turned_face_is_no_face(name):
    photos = [Image.open(path) for path in sorted(shared("genki/test").glob("*/*.jpg"))[::20]] + london(40)
    assert sum(len(stage(name).find(Photo(photo))) == 1 for photo in photos) >= len(photos) - 1
    turned = [photo.rotate(angle, expand=True) for photo in photos for angle in (90, 180, 270)]
    assert np.mean([bool(stage(name).find(Photo(photo))) for photo in turned]) <= 0.03


@pytest.mark.parametrize("name", DETECTORS)
def test_a_box_is_only_a_hint(name):
    scene = Image.new("RGB", (800, 400), "grey")
    scene.paste(draw_face(1, "neutral"), (0, 40))
    scene.paste(draw_face(2, "neutral", (180, 180)), (400, 100))
    photo = Photo(scene)
    for face in (faces := stage(name).find_all(photo)):
        left, top, right, bottom = face.box
        for hint in (face.box.grown(0.4), face.box.grown(-0.2), Box(left + 15, top - 20, right + 25, bottom - 5)):
            assert stage(name).at(photo, hint).box == face.box
    assert len(faces) == 2
    assert stage(name).at(photo, Box(620, 200, 780, 380)) is None


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.parametrize("side", [200, 300, 420])
def test_two_equal_faces_in_a_wide_frame_are_both_found(name, side):
    photos = london(34)
    for first, second in zip(photos[::2], photos[1::2], strict=True):
        frame = Image.new("RGB", (1280, 720), "grey")
        frame.paste(first.resize((side, side)), (150, 120))
        frame.paste(second.resize((side, side)), (720, 200))
        assert len(stage(name).find(Photo(frame))) == 2


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("name", DETECTORS)
def test_an_aligned_crop_undoes_roll_and_scale(name, file_format):
    def crop(image):
        (face,) = stage(name, file_format).find(photo := Photo(image))
        return Crop(32, shape="aligned").cut(photo, face.box, face.pose).astype(float), face.pose.roll

    image = london(204)[0]
    level, roll = crop(image)
    turned, turned_roll = crop(image.rotate(-20, Image.BICUBIC).resize((900, 900)))
    assert math.degrees(turned_roll - roll) == pytest.approx(20, abs=7)
    assert np.corrcoef(level.ravel(), turned.ravel())[0, 1] > 0.85


def test_following_skips_the_network_only_while_the_face_is_where_it_was(face, monkeypatch):
    finder = stage("blazeface")
    followed = finder.follow(Photo(face), finder.find(Photo(face))[0])
    moved = finder.follow(Photo(face.rotate(0, translate=(20, 0))), followed)
    assert moved.box.left - followed.box.left == pytest.approx(20, abs=4)
    assert finder.follow(Photo(Image.new("RGB", face.size, "grey")), followed) is None
    monkeypatch.setattr(finder, "networks", {})
    assert finder.follow(Photo(face), followed).box == followed.box


@pytest.mark.parametrize("seed", range(10))
def test_a_sample_is_that_of_the_whole_reduced_photo_whatever_was_sampled_before(seed):
    random = np.random.default_rng(seed)
    image = Image.fromarray(random.integers(0, 256, (*random.integers(90, 200, 2), 3), np.uint8))
    photo = Photo(image)
    for side in (120, 70, 70, 100):
        square = Square(*random.uniform(-20, 200, 2), side, random.uniform(-1, 1))
        whole = Photo(image.reduce(4)).sample(Square(square.x / 4, square.y / 4, side / 4, square.roll), 16)
        np.testing.assert_allclose(photo.sample(square, 16).astype(int), whole, atol=1)


@pytest.mark.parametrize(
    ("settings", "red_share"),
    [({}, 1), ({"shape": "square"}, 0.5), ({"shape": "letterbox"}, 0.5), ({"shape": "letterbox", "width": 16}, 1)],
)
def test_each_shape_of_crop(settings, red_share):
    image = Image.new("RGB", (200, 200), "blue")
    image.paste("red", (80, 60, 120, 140))
    crop = Crop(32, margin=0, **settings)
    pixels = crop.cut(Photo(image), Box(80, 60, 120, 140))
    assert pixels.shape[1::-1] == crop.pixels
    assert (pixels[..., 0] > 127).mean() == red_share
    assert (pixels[..., 2] > 127).any() == (crop.shape == "square")


@pytest.mark.parametrize("step", [12, pytest.param(1, marks=pytest.mark.long)])
def test_mtcnn_finds_the_packages_face(step):
    import mtcnn

    package, stages, ious = mtcnn.MTCNN(), [stage("mtcnn", form) for form in FORMATS], []
    for path in sorted(shared("london").glob("*/*.jpg"))[::step]:
        x, y, width, height = package.detect_faces(np.asarray(Image.open(path)))[0]["box"]
        boxes = np.array([face.box for own in stages for face in own.find(Photo(path))])
        assert len(boxes) == len(stages)
        ious.append(overlaps(boxes, np.array([x, y, x + width, y + height])).min())
    print(f"IoU on {len(ious)}: mean {np.mean(ious):.2f}, lowest {min(ious):.2f}, {sum(np.less(ious, 0.9))} below 0.9")
    # The package samples its patches without smoothing, which scatters its own boxes by a few pixels.
    assert np.mean(np.array(ious) >= 0.9) >= (0.97 if step == 1 else 0.9)
    assert min(ious) >= 0.87


@pytest.mark.parametrize("file_format", FORMATS)
def test_the_landmarker_equals_mediapipe(file_format):
    reference, landmarker, errors = np.load(shared("mediapipe/reference.npz")), stage("landmarker", file_format), []
    assert reference["blendshape_names"].tolist() == mesh.BLENDSHAPE_NAMES
    for name, angle, points, shapes in zip(
        *(reference[key] for key in ("photo", "angle", "landmarks", "blendshapes")), strict=True
    ):
        frame = Image.open(shared("london") / name).rotate(angle, Image.BILINEAR).crop((0, 80, 640, 560))
        (face,), points = landmarker.find(Photo(frame)), points * (640, 480, 640)
        distance = np.linalg.norm(face.landmarks - points, axis=1).mean() / np.linalg.norm(
            points[33, :2] - points[263, :2]
        )
        errors.append((distance, np.abs(landmarker.blendshapes(face.landmarks) - shapes).mean()))
    print("landmarks off by {:.4%} of the eye distance, blendshapes by {:.5f}".format(*np.mean(errors, 0)))
    assert (np.mean(errors, 0) < (0.0005, 0.001)).all()


@pytest.mark.parametrize("name", DETECTORS)
def test_counting_faces(name):
    finder, scene = stage(name), Image.new("RGB", (640, 400), "grey")
    assert not finder.find(Photo(scene))
    scene.paste(draw_face(1, "neutral"), (0, 40))
    scene.paste(draw_face(2, "neutral", (150, 150)), (400, 100))
    (largest,) = finder.find(Photo(scene))
    assert largest.box.right < 320
    scene.paste(draw_face(2, "neutral"), (320, 40))
    assert len(finder.find(Photo(scene))) == 2


@pytest.mark.parametrize("name", DETECTORS)
def test_odd_shapes_and_cut_off_faces_do_no_harm(name, face):
    finder = stage(name)
    for size in [(1, 1), (11, 13), (3, 4000), (5000, 20), (17, 17)]:
        assert not finder.find(Photo(Image.new("RGB", size, "grey")))
    box = finder.find(Photo(face))[0].box
    (tight,) = finder.find(Photo(face.crop(box.grown(0.05))))
    assert tight.box.width > 0.8 * box.width


@pytest.mark.parametrize("name", ["mtcnn", "blazeface"])
def test_a_small_face_in_a_large_photo_is_found(name):
    scene = Image.new("RGB", (3000, 2000), "grey")
    scene.paste(draw_face(1, "neutral"), (2500, 100))
    (found,) = stage(name).find(Photo(scene))
    assert 2500 < found.box.left < found.box.right < 2820


@pytest.mark.parametrize("height", [12, 74, 76, 138, 204])
def test_mtcnn_scans_in_strips_what_it_would_scan_whole(height):
    pnet = stage("mtcnn").networks["pnet"]
    pixels = np.random.default_rng(height).integers(0, 256, (height, 30, 3), np.uint8)
    np.testing.assert_allclose(proposals.scan(pnet, pixels), pnet(pixels[None])[0][0], atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_geometry_ignores_position_size_and_roll(seed):
    random = np.random.default_rng(seed)
    points = np.load(shared("mediapipe/reference.npz"))["landmarks"][seed] * (640, 480, 640)
    angle = random.uniform(-1, 1)
    turn = np.array([[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
    before, after = (
        geometry_features(points),
        geometry_features(points @ turn * random.uniform(0.3, 3) + random.normal(0, 99, 3)),
    )
    np.testing.assert_allclose(after[2:], before[2:], atol=1e-5)
    assert np.arctan2(*after[:2]) - np.arctan2(*before[:2]) == pytest.approx(angle, abs=1e-5)
    assert len(set(SYMMETRIC_POINTS)) == 137


def test_geometry_matches_its_definitions():
    points = np.random.default_rng(0).normal(0, (1, 0.4, 1), (478, 3))
    points[33], points[263] = (-0.5, 0, 0), (0.5, 0, 0)
    features, contour, chosen = geometry_features(points), points[mesh.CONTOUR, :2], points[SYMMETRIC_POINTS, :2]
    direction = np.linalg.eigh(np.cov(contour.T))[1][:, -1]
    summary = [*contour.mean(0), *contour.var(0), *np.ptp(contour, axis=0), *direction * np.sign(direction[0])]
    mirror = np.linalg.norm((chosen * (-1, 1))[:, None] - chosen, axis=2).min(1)
    np.testing.assert_allclose(
        features[-11:], [*summary, mirror.mean(), mirror.std(), np.percentile(mirror, 90)], atol=1e-5
    )


def test_blendshape_features_tell_left_from_right():
    left, right = (
        blendshape_features(0.8 * (np.array(mesh.BLENDSHAPE_NAMES) == f"mouthSmile{side}"))
        for side in ("Left", "Right")
    )
    pairs = sum(name.endswith("Left") for name in mesh.BLENDSHAPE_NAMES)
    assert left[:pairs].sum() == pytest.approx(0.8) == -right[:pairs].sum()
    assert np.array_equal(left[pairs : 4 * pairs], right[pairs : 4 * pairs])
