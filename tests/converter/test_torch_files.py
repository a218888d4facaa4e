import argparse
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision

from asd_convert import RecipeError, WeightsError
from asd_convert.backbones.base import sample_inputs
from asd_convert.backbones.source import Preprocessing, load_source, restore_source
from asd_convert.support.assets import hub_file_name


def unsettled(model):
    """Fresh batch norms do nothing and fresh heads may be zero, either of which would hide a mistake."""
    with torch.no_grad():
        for name, value in model.state_dict().items():
            if value.is_floating_point() and "relative" not in name:
                value += 0.02 * torch.rand(value.shape)
    return model.eval()


def assert_same_logits(name, model, path, size, width=0):
    source = load_source(name, path, size=size, width=width, classifier=True)
    pixels = sample_inputs(source.info.shape, 2)
    with torch.no_grad():
        expected = model(torch.from_numpy(source.info.normalisation(pixels)).permute(0, 3, 1, 2))
    stored = restore_source(source.info, source.suffix, source.serialize())
    np.testing.assert_allclose(source.last_layer(stored.features(pixels)), expected, rtol=1e-3, atol=1e-4)
    return source


@pytest.mark.parametrize(
    ("name", "options", "logits"),
    [
        ("test_resnet", {}, 0),
        ("test_resnet", {"in_chans": 1, "num_classes": 1}, 0),
        ("test_vit", {"img_size": (32, 48)}, 0),
        ("deit_tiny_distilled_patch16_224", {"img_size": (32, 48)}, 3),  # two heads, on two tokens
        ("repvit_m0_9", {}, 3),  # two heads, each with a batch norm
    ],
)
def test_a_timm_classifier_keeps_its_logits(name, options, logits, tmp_path):
    torch.manual_seed(0)
    model = unsettled(timm.create_model(name, **{"num_classes": 3} | options))
    torch.save(model.state_dict(), tmp_path / "model.pth")
    assert assert_same_logits(f"timm:{name}", model, tmp_path / "model.pth", 32, 48).info.logits == logits


@pytest.mark.parametrize(("name", "logits"), [("mobilenet_v3_small", 0), ("squeezenet1_1", 3)])
def test_a_torchvision_classifier_keeps_its_logits(name, logits):
    torch.manual_seed(0)
    model = torchvision.models.get_model(name, num_classes=3).eval()
    assert assert_same_logits(f"torchvision:{name}", model, model, 48).info.logits == logits


def test_a_head_of_the_users_own_is_taken_if_it_is_one_layer(tmp_path):
    model = timm.create_model("test_resnet")
    path = tmp_path / "model.pth"
    model.fc = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(model.num_features, 2))
    torch.save(unsettled(model).state_dict(), path)
    assert_same_logits("timm:test_resnet", model, path, 32)
    model.fc = torch.nn.Sequential(torch.nn.Linear(model.num_features, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    torch.save(model.state_dict(), path)
    with pytest.raises(WeightsError, match=r"layers of its own.*torch\.onnx\.export"):
        load_source("timm:test_resnet", path, classifier=True)
    model.fc = torch.nn.Identity()
    wrapper = unsettled(torch.nn.Sequential(model, torch.nn.Linear(model.num_features, 2)))
    torch.save(wrapper.state_dict(), path)
    assert_same_logits("timm:test_resnet", wrapper, path, 32)
    torch.save(model.state_dict(), path)
    with pytest.raises(WeightsError, match="no classifier"):
        load_source("timm:test_resnet", path, classifier=True)


def test_a_deeper_models_weights_are_not_cut_down_to_fit(tmp_path):
    torch.save(timm.create_model("test_resnet", layers=(2, 1, 1, 1)).state_dict(), tmp_path / "model.pth")
    with pytest.raises(WeightsError, match=r"not in timm:test_resnet, such as layer1\.1"):
        load_source("timm:test_resnet", tmp_path / "model.pth")


def test_a_training_checkpoint_may_hold_plain_data_but_no_code(tmp_path):
    model = unsettled(timm.create_model("test_resnet", num_classes=2))
    path = tmp_path / "model_best.pth.tar"
    extras = {"args": argparse.Namespace(output=Path("runs")), "metric": np.float64(0.9), "losses": np.ones(3, "f4")}
    torch.save({"state_dict": model.state_dict(), **extras}, path)
    assert_same_logits("timm:test_resnet", model, path, 32)
    torch.save(model, path)
    with pytest.raises(WeightsError, match=r"without running code.*state_dict\(\)"):
        load_source("timm:test_resnet", path)


@pytest.mark.long
@pytest.mark.parametrize("name", ["swin_tiny_patch4_window7_224", "levit_128s", "repvit_m0_9"])
def test_published_weights_load_for_families_with_unusual_heads(name, tmp_path, monkeypatch):
    import safetensors.torch

    model = unsettled(timm.create_model(name))
    state = model.state_dict() | dict(model.named_buffers())  # the published files hold tables that are now computed
    path = tmp_path / hub_file_name(model.pretrained_cfg["hf_hub_id"])
    safetensors.torch.save_file({key: value.contiguous().clone() for key, value in state.items()}, path)
    monkeypatch.setenv("ASD_EDGE_ASSETS", str(tmp_path))
    pixels = sample_inputs((224, 224), 1)
    for weights in (None, path):
        source = load_source(f"timm:{name}", weights, offline=True)
        planes = torch.from_numpy(source.info.normalisation(pixels)).permute(0, 3, 1, 2)
        with torch.no_grad():
            expected = model.forward_head(model.forward_features(planes), pre_logits=True)
        np.testing.assert_allclose(source.features(pixels), expected, rtol=1e-3, atol=1e-3)
        assert source.info.origin == "user"  # no hash vouches for the file


@pytest.mark.parametrize(
    ("preprocessing", "expected"),
    [
        (Preprocessing("unit", "bgr"), [30 / 255, 20 / 255, 10 / 255]),
        (Preprocessing("caffe"), [30 - 103.939, 20 - 116.779, 10 - 123.68]),
        (Preprocessing("raw", "bgr", mean=[1, 2, 3], std=[2]), [14.5, 9, 3.5]),
        (Preprocessing("raw", "grey", mean=[0, 1, 2]), [18.15, 17.15, 16.15]),
    ],
)
def test_settings_describe_the_numbers_in_the_models_own_order(preprocessing, expected):
    normalisation = load_source("timm:test_resnet", "random", size=32, preprocessing=preprocessing).info.normalisation
    pixel = np.array([10, 20, 30], np.uint8)
    np.testing.assert_allclose(normalisation(pixel), expected, atol=1e-4)
    np.testing.assert_allclose(pixel @ normalisation.matrix() + normalisation.offset(), expected, atol=1e-4)


def test_settings_that_cannot_fit_the_model_are_refused():
    grey = timm.create_model("test_resnet", in_chans=1)
    for preprocessing, message in [
        (Preprocessing(colours="rgb"), "one channel"),
        (Preprocessing(std=[1, 2]), "give 1"),
    ]:
        with pytest.raises(RecipeError, match=message):
            load_source("timm:test_resnet", grey, size=32, preprocessing=preprocessing)
