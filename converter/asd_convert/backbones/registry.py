"""The named backbones. A new one is one row."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from asd_convert.errors import RecipeError, suggestion

# Each framework's SourceModel, by name, so that a framework loads only when it is used.
ADAPTERS = {
    "timm": "asd_convert.backbones.timm_model:TimmModel",
    "torchvision": "asd_convert.backbones.torchvision_model:TorchvisionModel",
    "keras": "asd_convert.backbones.keras_model:KerasModel",
    "onnx": "asd_convert.backbones.onnx_model:OnnxModel",
    "tflite": "asd_convert.backbones.tflite_model:TfliteModel",
}
CUSTOM = "custom"  # in place of a model's name, where the file holds the architecture


@dataclass(frozen=True)
class Cut:
    """Where a backbone stops. Its features are that stage's map, flattened in height, width, channel order."""

    stage: str
    grid: int = 0  # the map is first averaged to this many cells a side; 0 keeps it whole

    def pooling(self, height: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """The window and the stride that average a map to the grid. Windows overlap where the sides do not divide."""
        if self.grid > min(height, width):
            raise RecipeError(
                f"the stage {self.stage} gives a {height} x {width} map, too small for a grid of {self.grid}: "
                "choose a smaller grid, an earlier stage or a larger crop"
            )
        down = height // self.grid
        across = width // self.grid
        window = (height - (self.grid - 1) * down, width - (self.grid - 1) * across)
        return window, (down, across)

    def unknown(self, stages: list[str]) -> RecipeError:
        return RecipeError(f"the backbone has no stage {self.stage!r} that gives a map: use one of {', '.join(stages)}")


@dataclass(frozen=True)
class Architecture:
    framework: str  # a key of ADAPTERS
    model: str  # its name there
    size: int = 0  # 0: the model's own
    sha256: str = ""  # of timm's weights; Keras pins its own
    cut: Cut | None = None


BACKBONES = {
    "nasnet-mobile": Architecture("keras", "NASNetMobile", 224),
    "mobilenetv2": Architecture(
        "timm", "mobilenetv2_100.ra_in1k", 224, "55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e"
    ),
    "deit-tiny": Architecture(
        "timm", "deit_tiny_patch16_224.fb_in1k", 224, "21d4764d94f6c3ffdb6da3581115a0a1ee2d505537d96883b540e54766407c9e"
    ),
    "deit-small": Architecture(
        "timm",
        "deit_small_patch16_224.fb_in1k",
        224,
        "1e747b4a8d0df2cfbd3c450e8c97685d867448ab0c2ddbfb34b6885f5cb23e5b",
    ),
    "deit-base": Architecture(
        "timm", "deit_base_patch16_224.fb_in1k", 224, "cd2da27b74ed7f68b599f16c77af3e1e80f01c75f9ad96029d22ce747a247e8e"
    ),
    "densenet121": Architecture(
        "timm", "densenet121.ra_in1k", 224, "eae900d8ae5b3716efa7f443fcc692aeb5a7f01f72581835c03c8c495f9eda10"
    ),
    "resnet50v2": Architecture("keras", "ResNet50V2", 224),
    "inceptionv3": Architecture("keras", "InceptionV3", 224),
}


def find_architecture(name: str) -> Architecture:
    """`name` is a row of the table or `FRAMEWORK:NAME`, optionally followed by `@STAGE` or `@STAGE/GRID`."""
    whole, is_cut, ending = name.partition("@")
    architecture = _whole_architecture(whole)
    if not is_cut:
        return architecture
    # Older Keras layers have slashes in their names, so only a number after the last one is a grid.
    parts = re.fullmatch(r"(.+?)(?:/(\d+))?", ending)
    if not parts or (parts[2] and not int(parts[2])):
        raise RecipeError(f"cannot read the backbone {name!r}: write NAME@STAGE, or NAME@STAGE/N with N from 1")
    return replace(architecture, cut=Cut(parts[1], int(parts[2] or 0)))


def _whole_architecture(name: str) -> Architecture:
    framework, _, model = name.partition(":")
    if framework in ADAPTERS and model:
        return Architecture(framework, model)
    if name not in BACKBONES:
        known = [*BACKBONES, "timm:NAME", "keras:NAME", "torchvision:NAME"]
        raise RecipeError(f"the backbone {name!r} is unknown: {suggestion(name, known)}")
    return BACKBONES[name]
