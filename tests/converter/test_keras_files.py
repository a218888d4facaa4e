import hashlib
import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from scipy.special import expit, softmax

from asd_convert import WeightsError
from asd_convert.backbones.base import sample_inputs
from asd_convert.backbones.source import load_source, restore_source

KERAS_2 = Path(__file__).parent / "keras2"
PIXELS = sample_inputs((16, 16), 3)


def body(shape=(16, 16, 3)):
    keras.utils.set_random_seed(0)
    return [keras.Input(shape), layers.Rescaling(1 / 255), layers.Conv2D(40, 3, activation="relu")]


def probabilities(source, pixels):
    logits = source.last_layer(source.features(pixels))
    return expit(logits) if logits.shape[1] == 1 else softmax(logits, 1)


def restored(source):
    keras.backend.clear_session()  # as in a new process, whose automatic names start again
    return restore_source(source.info, source.suffix, source.serialize())


ENDINGS = {
    "softmax": lambda: [layers.Dense(2, "softmax")],
    "sigmoid": lambda: [layers.Dropout(0.5), layers.Dense(1, "sigmoid")],
    "logits": lambda: [layers.Dense(3)],
    "softmax layer": lambda: [layers.Dense(2), layers.Softmax()],
    "activation layer": lambda: [layers.Dense(50), layers.Activation("softmax", dtype="float32")],
    "nested": lambda: [keras.Sequential([layers.Dropout(0.5), keras.Sequential([layers.Dense(2, "softmax")])])],
    "batch norm": lambda: [layers.Dense(2), layers.BatchNormalization(), layers.Softmax()],
    "convolution": lambda: [layers.Reshape((1, 1, 40)), layers.Conv2D(2, 1), layers.Flatten(), layers.Softmax()],
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_classifier_is_dropped_from_a_backbone_and_kept_in_a_classifier(ending):
    features = keras.Sequential([*body(), layers.GlobalAveragePooling2D()])
    model = keras.Sequential([keras.Input((16, 16, 3)), features, *ENDINGS[ending]()])
    np.testing.assert_allclose(load_source("keras:custom", model).features(PIXELS), features(PIXELS), atol=1e-5)
    expected = softmax(model(PIXELS), 1) if ending == "logits" else model(PIXELS)
    found = probabilities(load_source("keras:custom", model, classifier=True), PIXELS)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("name", "units"), [("keras:custom", 64), ("keras:custom@embedding", 8)])
def test_an_embedding_is_kept(name, units):
    model = keras.Sequential([*body(), layers.GlobalAveragePooling2D(), layers.Dense(units, name="embedding")])
    np.testing.assert_allclose(load_source(name, model).features(PIXELS), model(PIXELS), atol=1e-5)


def test_a_stored_model_that_ends_in_logits_is_restored_with_them(tmp_path):
    """Version 0.2.0 stored such models, and fitted heads on their logits."""
    model = keras.Sequential([*body(), layers.GlobalAveragePooling2D(), layers.Dense(2)])
    model.save(tmp_path / "model.keras")
    info = load_source("keras:custom", model).info
    source = restore_source(info, ".keras", (tmp_path / "model.keras").read_bytes())
    np.testing.assert_allclose(source.features(PIXELS), model(PIXELS), atol=1e-5)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("name", ["functional", "sequential"])
def test_keras_2_files_give_keras_2s_answers(name, suffix):
    answers = np.load(KERAS_2 / "answers.npz")
    source = load_source("keras:custom", KERAS_2 / f"{name}{suffix}", classifier=True)
    np.testing.assert_allclose(probabilities(source, answers["pixels"]), answers[name], atol=1e-5)
    np.testing.assert_array_equal(restored(source).features(PIXELS), source.features(PIXELS))


def test_mixed_precision_becomes_float32(tmp_path):
    mixed = [layers.Conv2D(8, 3, dtype="mixed_float16"), layers.GlobalAveragePooling2D(dtype="mixed_float16")]
    model = keras.Sequential([*body(), *mixed])
    model.save(tmp_path / "model.keras")
    features = load_source("keras:custom", tmp_path / "model.keras").features(PIXELS)
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, model(PIXELS), atol=2e-3)


def test_a_grey_model_that_is_not_square_gets_pillows_luma():
    from PIL import Image

    model = keras.Sequential([*body((24, 16, 1)), layers.GlobalAveragePooling2D()])
    source = restored(load_source("keras:custom", model))
    pixels = sample_inputs(source.info.shape, 2)
    grey = np.stack([Image.fromarray(picture).convert("L") for picture in pixels])[..., None]
    np.testing.assert_allclose(source.features(pixels), model(grey), atol=1e-3)
    with pytest.raises(WeightsError, match="--set size=24 --set width=16"):
        load_source("keras:custom", model, size=24)


def test_lambda_layers_are_stored_without_code_and_never_run_from_a_file(tmp_path):
    scaled = layers.Lambda(lambda values: values / 127.5 - 1, name="scaled")
    squared = layers.Lambda(lambda values: values * values)
    model = keras.Sequential([*body(), scaled, squared, layers.GlobalAveragePooling2D()])
    np.testing.assert_allclose(restored(load_source("keras:custom", model)).features(PIXELS), model(PIXELS), atol=1e-5)
    for name in ("model.keras", "model.h5"):
        model.save(tmp_path / name)
        with pytest.raises(WeightsError, match=r"Lambda layer scaled.*model\.export\(FOLDER\)"):
            load_source("keras:custom", tmp_path / name)


def test_a_custom_layer_is_named(tmp_path):
    keras.Sequential(body()).save(tmp_path / "plain.keras")
    with zipfile.ZipFile(tmp_path / "plain.keras") as plain, zipfile.ZipFile(tmp_path / "own.keras", "w") as own:
        config = json.loads(plain.read("config.json"))
        config["config"]["layers"][1] |= {"module": "mine", "class_name": "Attend"}
        own.writestr("config.json", json.dumps(config))
    with pytest.raises(WeightsError, match="class Attend"):
        load_source("keras:custom", tmp_path / "own.keras")


def test_a_whole_model_that_scales_its_pixels_is_not_normalised_twice():
    scaling = keras.Sequential([*body(), layers.GlobalAveragePooling2D()])
    np.testing.assert_allclose(load_source("keras:ResNet50", scaling).features(PIXELS), scaling(PIXELS), atol=1e-5)
    plain = keras.Sequential([keras.Input((16, 16, 3)), layers.Conv2D(40, 3), layers.GlobalAveragePooling2D()])
    expected = plain(keras.applications.resnet.preprocess_input(PIXELS.astype(np.float32)))  # swaps red and blue
    np.testing.assert_allclose(load_source("keras:ResNet50", plain).features(PIXELS), expected, atol=1e-3)


@pytest.fixture(scope="module")
def efficientnet():
    """Keras's own EfficientNet with one block, so that it builds quickly."""
    from keras.src.applications import efficientnet

    def build(**options):
        blocks = efficientnet.DEFAULT_BLOCKS_ARGS[:1]
        return efficientnet.EfficientNet(
            1, 1, 224, blocks_args=blocks, name="efficientnetb0", weights_name="b0", **options
        )

    build.__module__ = efficientnet.__name__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keras.applications, "EfficientNetB0", build)
        yield efficientnet


def saved_efficientnet(path, monkeypatch, weights, pooling="avg"):
    with monkeypatch.context() as patch:  # the ImageNet form, without its download
        patch.setattr("keras.src.utils.file_utils.get_file", lambda *_, **__: None)
        patch.setattr(keras.Model, "load_weights", lambda *_: None)
        options = {"include_top": False, "pooling": pooling, "input_shape": (32, 32, 3)}
        model = keras.applications.EfficientNetB0(weights=weights, **options)
    model.save_weights(path)
    return model


@pytest.mark.parametrize(("weights", "pooling"), [("imagenet", "avg"), (None, "avg"), ("imagenet", "max")])
def test_bare_weights_get_the_form_that_saved_them(weights, pooling, efficientnet, tmp_path, monkeypatch):
    model = saved_efficientnet(tmp_path / "own.weights.h5", monkeypatch, weights, pooling)
    pixels = sample_inputs((32, 32), 2)
    source = load_source("keras:EfficientNetB0", tmp_path / "own.weights.h5", size=32)
    np.testing.assert_allclose(source.features(pixels), model(pixels), rtol=1e-3, atol=1e-6)


def test_bare_weights_of_a_model_with_layers_in_front_are_refused(efficientnet, tmp_path, monkeypatch):
    model = saved_efficientnet(tmp_path / "own.weights.h5", monkeypatch, "imagenet")
    keras.Sequential([keras.Input((32, 32, 3)), layers.Rescaling(2), model]).save_weights(tmp_path / "own.weights.h5")
    with pytest.raises(WeightsError, match="save the whole model"):
        load_source("keras:EfficientNetB0", tmp_path / "own.weights.h5", size=32)


def test_pretrained_weights_go_by_keras_own_name_and_hash(efficientnet, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setenv("ASD_EDGE_ASSETS", str(tmp_path))
    with pytest.raises(WeightsError, match=r"efficientnetb0_notop\.h5 from https://.*ASD_EDGE_ASSETS"):
        load_source("keras:EfficientNetB0", size=32, offline=True)
    model = saved_efficientnet(tmp_path / "own.weights.h5", monkeypatch, "imagenet")
    published = tmp_path / "efficientnetb0_notop.h5"
    model.save(published)
    with pytest.raises(WeightsError, match="not the published file"):
        load_source("keras:EfficientNetB0", size=32, offline=True)
    monkeypatch.setitem(efficientnet.WEIGHTS_HASHES, "b0", ("", hashlib.md5(published.read_bytes()).hexdigest()))
    source = load_source("keras:EfficientNetB0", size=32, offline=True)
    pixels = sample_inputs((32, 32), 2)
    assert source.info.origin == "pretrained"
    np.testing.assert_allclose(source.features(pixels), model(pixels), rtol=1e-3, atol=1e-6)
