import hashlib
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from scipy.fft import dctn
from sklearn.datasets import load_sample_images

from asd_convert.data import near_duplicates
from asd_convert.data.dataset import Sample
from asd_convert.data.identity import Identities, groups_of, identify, related
from asd_convert.pictures.synthetic import draw_face
from tests.support import shared


@pytest.fixture
def identified(tmp_path):
    def saved(images, quality=85):
        samples = [Sample(tmp_path / f"{number}.jpg", "") for number in range(len(images))]
        for sample, image in zip(samples, images, strict=True):
            image.save(sample.path, quality=quality)
        return identify(samples)

    return saved


@pytest.fixture(scope="module")
def people():
    """Half of the London set: the thresholds were chosen on the other half."""
    return [Image.open(path).reduce(2) for path in sorted(shared("london/neutral").iterdir())[1::2]]


def copy_of(image, random):
    left, top, right, bottom = random.uniform(0, 0.05, 4) * (*image.size, *image.size)
    cropped = image.crop((left, top, image.width - right, image.height - bottom))
    resized = ImageOps.scale(cropped, random.uniform(0.6, 1.1))
    return ImageOps.mirror(resized) if random.random() < 0.5 else resized


def on_one_scene(people, scene):
    mask = Image.new("L", (66, 88))
    ImageDraw.Draw(mask).ellipse((0, 0, *mask.size), 255)
    for person in people:
        picture = scene.copy()
        picture.paste(person.crop((78, 45, 242, 265)).resize(mask.size), (220, 120), mask)
        yield picture


def first_look(image):
    """As version 0.2.0 recorded it."""
    grey = image.convert("L").resize((64, 64), Image.Resampling.BILINEAR, reducing_gap=3)
    look = dctn(np.asarray(grey, float), norm="ortho")[:20, :20] * (np.indices((20, 20)) ** 2).sum(0)
    return (look / np.linalg.norm(look)).astype(np.float16).ravel()


def test_subjects_and_copies_share_a_group(tmp_path):
    face = draw_face(1, "neutral")
    images = [
        face,
        face.resize((150, 150)),
        ImageOps.mirror(face),
        ImageEnhance.Brightness(face).enhance(0.7),
        draw_face(2, "neutral"),
        draw_face(3, "neutral"),
        draw_face(3, "smiling"),
        Image.new("RGB", (9, 9)),
        Image.new("RGB", (9, 9), "white"),
    ]
    for number, image in enumerate(images):
        image.save(tmp_path / f"{number}.jpg")
    shutil.copy(tmp_path / "4.jpg", tmp_path / "9.jpg")
    (tmp_path / "10.jpg").touch()
    (tmp_path / "11.jpg").touch()
    samples = [Sample(tmp_path / f"{number}.jpg", "", "x" if number in (5, 6) else "") for number in range(12)]
    assert groups_of(identify(samples)).tolist() == [0, 0, 0, 0, 1, 2, 2, 3, 4, 1, 5, 6]


@pytest.mark.parametrize("setting", ["studio", "scene", "plain"])
def test_cropped_copies_are_linked_and_people_stay_apart(identified, people, setting):
    if setting == "scene":
        people = list(on_one_scene(people, Image.fromarray(load_sample_images().images[1])))
    elif setting == "plain":
        people = list(on_one_scene(people, Image.new("RGB", (400, 300), "grey")))
    random = np.random.default_rng(0)
    copies = identified([copy_of(person, random) for person in people], quality=60)
    groups = groups_of(identified(people) + copies).reshape(2, -1)
    assert len(set(groups[0])) == len(people)
    assert np.mean(groups[0] == groups[1]) >= 0.95


def test_a_copy_with_clipped_highlights_is_linked(identified, people):
    brightened = identified([ImageEnhance.Brightness(person).enhance(1.2) for person in people])
    assert related(brightened, identified(people)).mean() >= 0.9


def test_crowds_of_copies_find_each_other(identified, people):
    versions = [people[0], people[0].crop((12, 9, 320, 320))]
    crowd = [version.resize((side, side)) for version in versions for side in range(200, 212)]
    assert len(set(groups_of(identified(crowd + people[1:]))[: len(crowd)])) == 1


def test_a_record_from_0_2_0_finds_cropped_copies_and_no_strangers(identified, people):
    unknown = np.zeros(25, np.uint64)
    record = Identities(unknown, unknown, np.array([first_look(person) for person in people[:25]]))
    random = np.random.default_rng(0)
    found = related(identified([copy_of(person, random) for person in people]), record)
    assert found[:25].mean() >= 0.95
    assert not found[25:].any()


def test_a_record_from_0_2_0_knows_a_subject_that_it_spelt_with_decimals(tmp_path):
    subjects = np.array([int(hashlib.sha256(b"7.0").hexdigest()[:16], 16)], np.uint64)
    record = Identities(np.zeros(1, np.uint64), subjects, np.zeros((1, 400), np.float16))
    photos = identify([Sample(tmp_path / "absent.jpg", "", subject) for subject in ("7", "70")])
    assert related(photos, record).tolist() == [True, False]


def test_each_photo_is_aligned_with_only_a_few(monkeypatch):
    pairs = []
    align = near_duplicates.align
    monkeypatch.setattr(near_duplicates, "align", lambda one, other: pairs.append(len(one)) or align(one, other))
    unknown = np.zeros(500, np.uint64)
    looks = np.random.default_rng(0).normal(size=(500, 1024)).astype(np.float16)
    assert len(set(groups_of(Identities(unknown, unknown, looks)))) == 500
    assert 500 <= sum(pairs) <= 20 * 500
