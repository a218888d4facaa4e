"""Fine-tuning, on tiny networks."""

import dataclasses
import logging

import numpy as np
import pytest

import asd_convert
from asd_convert.backbones.source import load_source
from asd_convert.pictures.synthetic import sample_pixels
from asd_convert.training import fine_tuning
from asd_convert.training.fine_tuning import choose_checkpoint
from asd_convert.training.keras_trainee import KerasTrainee
from asd_convert.training.torch_trainee import TorchTrainee
from asd_convert.training.variation import varied_batch

TINY = {
    "face": "none",
    "size": 32,
    "cnn": "mobilenetv2@blocks.1/2",
    "head": "softmax",
    "augment_to": 0,
    "fine_tune": 3,
    "fine_tune_epochs": 50,
    "fine_tune_rate": 0.004,
}


@pytest.fixture
def fit(drawn, tmp_path, monkeypatch):
    def fitted(cache="cache", seed=0, **settings):
        monkeypatch.setenv("ASD_EDGE_CACHE", str(tmp_path / cache))
        return asd_convert.fit("plain-svm", drawn, settings=TINY | settings, seed=seed).checkpoint

    return fitted


def test_fine_tuning_helps_is_reproducible_and_serves_another_head(fit, monkeypatch, caplog):
    tuned = fit()
    assert tuned.backbones["cnn"].info.origin == "fine-tuned"
    assert tuned.training.held_out_result.accuracy > fit(fine_tune=0).training.held_out_result.accuracy
    assert fit("another cache").backbones == tuned.backbones
    monkeypatch.setattr(fine_tuning, "_train", lambda *_: pytest.fail("it was fine-tuned again"))
    with caplog.at_level(logging.INFO, "asd_convert"):
        assert fit(head="svm").backbones == tuned.backbones


def test_only_a_clear_gain_displaces_the_last_checkpoint():
    last = np.full(8, 0.5)
    lucky = last + np.array([-0.5, 0.1, 0.1, -0.1, 0.1, 0.1, 0, 0.1])
    steady = last - np.linspace(0.005, 0.015, 8)
    assert lucky.mean() < steady.mean() < last.mean()
    assert choose_checkpoint(np.array([lucky, last])) == 1
    assert choose_checkpoint(np.array([lucky, steady, last])) == 1
    assert choose_checkpoint(np.array([last / 2, steady, last])) == 0


def test_a_backbone_that_training_spoils_stays_frozen(fit):
    spoilt = fit(fine_tune_rate=1e6, fine_tune_epochs=2)
    frozen = fit(fine_tune=0)
    assert spoilt.backbones == frozen.backbones
    assert dataclasses.asdict(spoilt.training) == dataclasses.asdict(frozen.training)


@pytest.mark.parametrize("name", ["mobilenetv2", "keras:MobileNetV2@block_5_add"])
def test_only_the_last_blocks_change_and_can_be_restored(name):
    source = load_source(name, "random", size=32)
    pixels = sample_pixels(32)
    expected = source.features(pixels)
    weights = np.ones(2, np.float32)
    trainee = KerasTrainee(source, 1, weights, 0) if "keras" in name else TorchTrainee(source, 2, 1280, weights)
    before = trainee.weights()
    for _ in range(2):
        trainee.step(pixels, np.arange(8) % 2, 1e-3)
    changed = np.flatnonzero([not np.array_equal(*pair) for pair in zip(before, trainee.weights(), strict=True)])
    assert changed.min() > 0.7 * len(before)
    trainee.restore(before)
    np.testing.assert_array_equal(source.features(pixels), expected)


@pytest.mark.parametrize("mirror", [True, False])
def test_variation_is_fresh_and_flips_only_if_it_may(mirror):
    crops = np.zeros((40, 24, 32, 3), np.uint8)
    crops[:, :, :16] = 200
    varied = varied_batch(crops, np.random.default_rng(0), mirror=mirror)
    assert varied.shape == crops.shape
    assert len({crop.tobytes() for crop in varied}) == len(crops)
    flipped = varied[:, :, :16].mean((1, 2, 3)) < varied[:, :, 16:].mean((1, 2, 3))
    assert flipped.any() == mirror
