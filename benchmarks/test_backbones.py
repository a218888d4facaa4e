"""Each backbone by every route that is prepared."""

from __future__ import annotations

import numpy as np
import pytest

from benchmarks import backbones, crops
from benchmarks.builds import FORMATS
from benchmarks.conftest import Race
from benchmarks.routes import prepared_routes

BACKBONES = {backbone.key: backbone for backbone in backbones.ALL}


@pytest.mark.parametrize("name", BACKBONES)
def test_backbone(race: Race, name: str) -> None:
    backbone = BACKBONES[name]
    ours = prepared_routes(*map(backbone.our_step, FORMATS))
    stock = prepared_routes(backbone.stock_step, backbone.openvino_step)
    if not stock:
        pytest.skip(f"{name} is not prepared")
    exports = [route for route in prepared_routes(backbone.stock_step) if "float" in route.name]
    assert all(route.is_exact for route in exports), "an export is wrong"
    pixels = crops.read("test")[:4, None]
    contenders = {}
    for routes, pictures in ((ours, pixels), (stock, pixels.astype(np.float32))):
        for route in routes:
            network = route.open()
            contenders[route.name] = lambda index, network=network, pictures=pictures: network(pictures[index])
    race(contenders, range(len(pixels)), 5)
