"""One seeded model of each well-known family: it converts exactly, or is refused with its cause."""

import numpy as np
import pytest

from asd_convert.backbones.source import load_source
from asd_convert.conversion.convert import Pictures, convert
from asd_convert.conversion.exact import exact_graph, run_file
from asd_convert.conversion.targets import DEFAULT_TARGET, find_target
from asd_convert.graph.ir import UnsupportedGraph
from asd_convert.pictures.synthetic import sample_pixels
from asd_convert.quantize.budget import Budget
from asd_runtime.errors import AsdError
from asd_runtime.probes import difference
from tests.support import FORMATS, ROOT

TUNED = {
    "ConvNeXt": "timm:convnext_atto",
    "DeiT III": "timm:deit3_small_patch16_224",
    "distilled DeiT": "timm:deit_tiny_distilled_patch16_224",
    "DenseNet": "timm:densenet121",
    "DINOv2": "timm:vit_small_patch14_reg4_dinov2",
    "DLA": "timm:dla34",
    "EfficientNet": "timm:tf_efficientnet_b0",
    "EfficientNet-Lite": "timm:efficientnet_lite0",
    "EfficientNetV2": "timm:tf_efficientnetv2_b0",
    "FBNet": "timm:fbnetc_100",
    "GhostNet": "timm:ghostnet_050",
    "HardCoReNAS": "timm:hardcorenas_a",
    "LCNet": "timm:lcnet_050",
    "MnasNet": "timm:semnasnet_075",
    "MobileNetV1": "timm:mobilenetv1_100",
    "MobileNetV2": "timm:mobilenetv2_050",
    "MobileNetV3": "timm:mobilenetv3_small_050",
    "MobileNetV4": "timm:mobilenetv4_conv_small",
    "MobileOne": "timm:mobileone_s0",
    "RepVGG": "timm:repvgg_a0",
    "RepViT": "timm:repvit_m0_9",
    "ResNet": "timm:resnet10t",
    "SE-ResNet": "timm:seresnet18",
    "SelecSLS": "timm:selecsls42",
    "StarNet": "timm:starnet_s050",
    "TinyNet": "timm:tinynet_e",
    "ViT": "timm:vit_tiny_patch16_224",
    "VoVNet": "timm:ese_vovnet19b_dw",
    "Keras ConvNeXt": "keras:ConvNeXtTiny",
    "Keras DenseNet": "keras:DenseNet121",
    "Keras EfficientNet": "keras:EfficientNetB0",
    "Keras EfficientNetV2": "keras:EfficientNetV2B0",
    "Keras InceptionV3": "keras:InceptionV3",
    "Keras MobileNetV2": "keras:MobileNetV2",
    "Keras MobileNetV3": "keras:MobileNetV3Small",
    "Keras NASNet": "keras:NASNetMobile",
    "Keras ResNetV2": "keras:ResNet50V2",
    "Keras Xception": "keras:Xception",
}
STOCK = {
    "ConvNeXt V2": "timm:convnextv2_atto",
    "EdgeNeXt": "timm:edgenext_xx_small",
    "EfficientViT": "timm:efficientvit_b0",
    "FastViT": "timm:fastvit_t8",
    "HGNetV2": "timm:hgnetv2_b0",
    "LeViT": "timm:levit_128s",
    "MixNet": "timm:mixnet_s",
    "MobileViT": "timm:mobilevit_xxs",
    "PoolFormer": "timm:poolformer_s12",
    "RegNet": "timm:regnety_002",
    "ReXNet": "timm:rexnet_100",
    "Swin": "timm:swin_tiny_patch4_window7_224",
}
SIZES = {"DINOv2": 56, "Keras InceptionV3": 96, "Keras Xception": 96, "LeViT": 224, "Swin": 224}


def seeded_model(family):
    size = SIZES.get(family, 64)
    return load_source((TUNED | STOCK)[family], "random", size=size), sample_pixels(size, 4)


def test_the_docs_list_each_family_under_its_route():
    rows = {line.split("|")[1].strip(): line for line in (ROOT / "docs/quantization.md").open() if line.startswith("|")}
    for family in TUNED:
        row = rows["tuned, Keras" if family.startswith("Keras") else "tuned, timm"]
        assert family.removeprefix("Keras ") in row
    assert all(family in rows["stock, timm"] for family in STOCK)


@pytest.mark.long
@pytest.mark.parametrize("family", TUNED)
def test_on_the_tuned_route(family):
    source, pixels = seeded_model(family)
    expected = source.features(pixels)
    for file_format in FORMATS:
        content = exact_graph(source, file_format, pixels)[1]
        assert difference(run_file(content, file_format, pixels), expected) < 1e-3


@pytest.mark.long
@pytest.mark.parametrize("family", STOCK)
def test_the_tuned_route_names_what_it_cannot_read(family):
    source, pixels = seeded_model(family)
    with pytest.raises(UnsupportedGraph) as refusal:
        exact_graph(source, "onnx", pixels)
    assert refusal.value.__cause__ is None


@pytest.mark.long
@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("family", STOCK)
def test_on_the_stock_route(family, file_format):
    source, pixels = seeded_model(family)
    budget = Budget(aim=0.05, share=0.8, limit=0.1)
    try:
        content, how = convert(
            source, Pictures(pixels, pixels), file_format, "fp32", find_target(DEFAULT_TARGET), budget
        )
    except AsdError as refusal:
        assert "try the other format" in str(refusal)
    else:
        assert how.route == "stock"
        assert difference(run_file(content, file_format, pixels), np.asarray(source.features(pixels))) < 1e-3
