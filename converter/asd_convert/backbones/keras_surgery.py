"""Take a Keras model apart."""

from __future__ import annotations

from typing import Any

import keras

from asd_convert.backbones.registry import Cut


def cut_model(model: Any, cut: Cut) -> Any:
    """The layers up to the named one, then the grid."""
    maps = {layer.name: layer.output for layer in model.layers[1:] if len(getattr(layer.output, "shape", ())) == 4}
    if cut.stage not in maps:
        raise cut.unknown(list(maps))
    features = maps[cut.stage]
    if cut.grid:
        window, stride = cut.pooling(*features.shape[1:3])
        features = keras.layers.AveragePooling2D(window, stride, name="cut_grid")(features)
    return keras.Model(model.inputs[0], keras.layers.Flatten(name="cut_features")(features))
