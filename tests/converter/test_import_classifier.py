import argparse
import csv

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageOps
from torchvision.transforms.functional import rgb_to_grayscale

import asd_convert
from asd_convert import DataError, UsageError
from asd_convert.evidence.own_outputs import output_checks, read_outputs
from asd_convert.evidence.trials import Reference
from asd_convert.pictures.synthetic import EXPRESSIONS, draw_face
from asd_convert.workflows.importing import reference_labels

CLASSES = ["first", "second"]
SMALL = {"cnn": "timm:test_resnet", "size": 32}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number in range(12):
        draw_face(number, EXPRESSIONS[number % 3], (72, 96)).save(folder / f"{number}.png")
    return sorted(folder.iterdir())


def as_planes(pictures, mean=0.5, std=0.5):
    pixels = np.stack(pictures) / 255
    return torch.tensor((pixels - mean) / std).float().permute(0, 3, 1, 2)


def plain(pictures):
    return as_planes([picture.resize((32, 32), Image.BILINEAR) for picture in pictures])


def trained(planes, outputs=2):
    """A network whose logits vary well on these pictures."""
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=outputs, zero_init_last=False)
    torch.optim.swa_utils.update_bn([planes], model)
    with torch.no_grad():
        model.fc.weight *= 2 / model.eval()(planes).std(0)[:, None]
        model.fc.bias -= model(planes).mean(0)
    return model.requires_grad_(False)


def reference_of(checkpoint):
    sources = {role: stored.load() for role, stored in checkpoint.backbones.items()}
    return Reference(checkpoint.recipe, sources, checkpoint.classes, checkpoint.head, reference_labels(checkpoint))


def write_csv(path, header, rows):
    with open(path, "w", newline="") as stream:
        csv.writer(stream).writerows([header, *rows])
    return path


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_classifier_keeps_its_own_probabilities(outputs, photos, tmp_path):
    planes = plain(map(Image.open, photos))
    model = trained(planes, outputs)
    asd_convert.import_models(
        "classifier", {"model": model}, tmp_path / "m.ckpt", settings={"size": 32}, classes=CLASSES
    )
    answers = reference_of(asd_convert.load_checkpoint(tmp_path / "m.ckpt")).answers(photos)
    expected = model(planes).sigmoid()[:, 0] if outputs == 1 else model(planes).softmax(1)[:, 1]
    np.testing.assert_allclose([answer.scores[1] for answer in answers], expected, atol=1e-3)


def test_timms_training_checkpoint_describes_its_own_model(tmp_path):
    arguments = argparse.Namespace(
        model="test_resnet", img_size=48, crop_pct=0.9, mean=[0.2], std=None, interpolation="bicubic"
    )
    state = timm.create_model("test_resnet", num_classes=2).state_dict()
    torch.save({"arch": "test_resnet", "args": arguments, "state_dict": state}, tmp_path / "last.pth.tar")
    weights = {"model": tmp_path / "last.pth.tar"}
    checkpoint = asd_convert.import_models("classifier", weights, classes=CLASSES)
    crop = checkpoint.recipe.crop
    assert (crop.size, crop.centre, crop.interpolation) == (48, 0.9, "bicubic")
    assert checkpoint.backbones["cnn"].info.normalisation.mean == [51.0] * 3
    changed = asd_convert.import_models("classifier", weights, settings={"size": 64, "normalise": "raw"})
    assert (changed.recipe.crop.size, changed.classes) == (64, ["0", "1"])
    assert changed.backbones["cnn"].info.normalisation.mean == [0.0] * 3


@pytest.mark.parametrize(
    ("recipe", "options", "remedy"),
    [
        ("classifier", {}, "--set cnn=timm:NAME"),
        ("classifier", {"settings": SMALL, "classes": ["one"]}, "has 2 classes"),
        ("classifier", {"settings": {"cnn": "timm:test_resnet@layer1"}}, "cannot be cut"),
        ("plain-svm", {}, "use the recipe classifier"),
    ],
)
def test_what_is_missing_is_named(recipe, options, remedy, tmp_path):
    torch.save(timm.create_model("test_resnet", num_classes=2).state_dict(), tmp_path / "model.pth")
    with pytest.raises(UsageError, match=remedy):
        asd_convert.import_models(recipe, {"model": tmp_path / "model.pth"}, **options)


SCRIPTS = {
    "": plain,
    "--set colours=bgr --set normalise=unit": lambda pictures: plain(pictures).flip(1) / 2 + 0.5,
    "--set colours=grey": lambda pictures: rgb_to_grayscale(plain(pictures), 3),
    "--set size=48": lambda pictures: as_planes([picture.resize((48, 48), Image.BILINEAR) for picture in pictures]),
    "--set shape=letterbox": lambda pictures: as_planes(
        [ImageOps.pad(own, (32, 32), Image.BILINEAR) for own in pictures]
    ),
    "--classes second first": plain,
}


@pytest.mark.parametrize("options", SCRIPTS)
def test_the_users_outputs_are_matched_or_the_setting_is_named(options, photos, tmp_path):
    planes = SCRIPTS[options]([Image.open(photo) for photo in photos])
    model = trained(planes)
    names = CLASSES[::-1] if "--classes" in options else CLASSES
    rows = [
        [photo, names[row.argmax()], *row.tolist()] for photo, row in zip(photos, model(planes).softmax(1), strict=True)
    ]
    file = write_csv(tmp_path / "outputs.csv", ["file", "label", *names], rows)
    reference = reference_of(asd_convert.import_models("classifier", {"model": model}, settings=SMALL, classes=CLASSES))
    (check,) = output_checks(file, reference, reference.answers, 0.98)
    assert check.passed == (not options)
    if options:
        assert f"Import again with {options}, which gives 12 of 12" in check.detail


def test_a_conversion_that_differs_is_not_blamed_on_the_settings(photos, tmp_path):
    model = trained(plain(map(Image.open, photos)))
    reference = reference_of(asd_convert.import_models("classifier", {"model": model}, settings=SMALL, classes=CLASSES))
    rows = [[photo, answer.label] for photo, answer in zip(photos, reference.answers(photos), strict=True)]
    file = write_csv(tmp_path / "outputs.csv", ["file", "label"], rows)
    (check,) = output_checks(file, reference, lambda files: reference.answers(files[:1]) * len(files), 0.98)
    assert not check.passed
    assert "higher --precision" in check.detail


@pytest.mark.parametrize(
    ("header", "cells", "scores"),
    [
        (["label"], ["1"], None),
        (["label", "prediction"], ["first", "second"], None),
        (["P(second)"], ["0,75"], [[0.25, 0.75]]),
        (["first_prob"], ["0.25"], [[0.25, 0.75]]),
        (["score"], ["0.75"], [[0.25, 0.75]]),
        (["label", "p_First"], ["second", "0.25"], [[0.25, 0.75]]),
    ],
)
def test_outputs_are_read_under_their_usual_headers(header, cells, scores, photos, tmp_path):
    file = write_csv(tmp_path / "outputs.csv", ["file", *header], [[photos[0], *cells]])
    outputs = read_outputs(file, CLASSES, with_scores=True)
    assert outputs.labels == ["second"]
    np.testing.assert_equal(outputs.scores, scores)


@pytest.mark.parametrize(("column", "cell", "cause"), [("score", "3.2", "from 0 to 1"), ("pred", "third", "'third'")])
def test_outputs_that_cannot_be_the_models_are_refused(column, cell, cause, photos, tmp_path):
    file = write_csv(tmp_path / "outputs.csv", ["file", "label", column], [[photos[0], "first", cell]])
    with pytest.raises(DataError, match=cause):
        read_outputs(file, CLASSES, with_scores=True)
