import numpy as np
import pytest

from asd_convert import RecipeError
from asd_convert.backbones.source import load_source
from asd_convert.conversion.exact import exact_graph, run_file
from asd_convert.pictures.synthetic import sample_pixels
from asd_convert.workflows.checkpoint import StoredBackbone
from asd_runtime.engines import open_network
from tests.support import FORMATS


def averaged(maps, grid):
    """NHWC maps to a grid, by the documented rule."""
    if not grid:
        return maps.reshape(len(maps), -1)
    stride = maps.shape[1] // grid
    window = maps.shape[1] - (grid - 1) * stride
    starts = range(0, grid * stride, stride)
    cells = [maps[:, top : top + window, left : left + window].mean((1, 2)) for top in starts for left in starts]
    return np.concatenate(cells, 1)


@pytest.mark.parametrize(
    ("whole", "stage", "index", "size", "grid"),
    [
        ("mobilenetv2", "blocks.3", 4, 96, 0),
        ("mobilenetv2", "blocks.3", 4, 112, 3),
        ("deit-tiny", "blocks.3", 3, 96, 3),
        ("deit-tiny", "blocks.0", 0, 64, 0),
    ],
)
def test_a_cut_gives_timms_own_intermediate_map_and_stores_only_its_weights(whole, stage, index, size, grid):
    import torch

    source = load_source(f"{whole}@{stage}" + (f"/{grid}" if grid else ""), size=size)
    uncut = load_source(whole, size=size)
    pixels = sample_pixels(size, 2)
    planes = torch.from_numpy(uncut.info.normalisation(pixels)).permute(0, 3, 1, 2)
    options = {"norm": True} if whole == "deit-tiny" else {"extra_blocks": True}
    (maps,) = uncut.module.forward_intermediates(planes, [index], intermediates_only=True, **options)
    expected = averaged(maps.permute(0, 2, 3, 1).numpy(), grid)
    np.testing.assert_allclose(source.features(pixels), expected, atol=1e-3)
    for file_format in FORMATS:
        tuned = exact_graph(source, file_format, pixels)[1]
        np.testing.assert_allclose(run_file(tuned, file_format, pixels), expected, atol=1e-2)
    stored = StoredBackbone.of(source)
    assert len(stored.content) < 0.4 * len(uncut.serialize())
    np.testing.assert_array_equal(stored.load().features(pixels), source.features(pixels))


@pytest.mark.parametrize(
    ("name", "width"),
    [("densenet121@features.transition2/3", 9 * 256), ("timm:test_resnet@layer2/2", 4 * 48)],
)
def test_every_weight_of_a_cut_network_trains(name, width):
    import torch

    source = load_source(name, "random", size=64)
    exact_graph(source, "tflite", sample_pixels(64, 2))  # raises if the tuned route cannot read it
    module = source.module.train().requires_grad_()
    features = module(torch.randn(2, 3, 64, 64))
    features.square().sum().backward()
    assert features.shape == (2, width)
    assert all(parameter.grad is not None for parameter in module.parameters())


def test_a_keras_model_is_cut_at_a_layer(tmp_path):
    import keras

    layers = [keras.layers.Conv2D(4, 3, name="early"), keras.layers.Conv2D(64, 3, name="late")]
    model = keras.Sequential([keras.Input((16, 16, 3)), *layers])
    source = load_source("keras:custom@early/3", model)
    pixels = sample_pixels(16, 2)
    expected = averaged(np.asarray(layers[0](pixels.astype(np.float32))), 3)
    np.testing.assert_allclose(source.features(pixels), expected, atol=1e-3)
    np.testing.assert_allclose(run_file(exact_graph(source, "onnx", pixels)[1], "onnx", pixels), expected, atol=1e-2)
    assert len(source.arrays()) == 2
    np.testing.assert_array_equal(StoredBackbone.of(source).load().features(pixels), source.features(pixels))
    with pytest.raises(RecipeError, match="early, late"):
        load_source("keras:custom@middle", model)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mobilenetv2@block3", r"no stage 'block3'.*blocks\.0, blocks\.1"),
        ("timm:test_vit@head", r"blocks\.0, blocks\.1"),
        ("mobilenetv2@blocks.3/7", "4 x 4 map"),
        ("mobilenetv2@blocks.3/0", "N from 1"),
        ("mobilenetv2@", "NAME@STAGE"),
    ],
)
def test_a_wrong_cut_says_what_would_work(name, message):
    with pytest.raises(RecipeError, match=message):
        load_source(name, "random", size=64)


@pytest.mark.long
@pytest.mark.parametrize("file_format", FORMATS)
def test_torchs_own_exporters_take_a_cut_network(file_format):
    source = load_source("timm:test_resnet@layer1/2", "random", size=32)
    pixels = sample_pixels(32, 1)
    (found,) = open_network(source.stock_export(file_format, "uint8"), file_format)(pixels)
    np.testing.assert_allclose(found, source.features(pixels), atol=1e-3)
