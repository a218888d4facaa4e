"""Each backbone, format and precision beside the stock routes."""

from __future__ import annotations

import functools

import pytest

from benchmarks import backbones
from benchmarks.conftest import Race
from benchmarks.photos import crops


@pytest.mark.parametrize("name", backbones.NAMES)
def test_backbone(race: Race, name: str, request: pytest.FixtureRequest) -> None:
    ours, stock, picture = backbones.ours(name), backbones.stock(name), crops(held_out=True)[:1]
    errors = backbones.errors(name, ours) | backbones.stock_errors(name)
    assert max(error for label, error in errors.items() if "fp32" in label) < 1e-3
    request.getfixturevalue("one_core")
    calls = {label: functools.partial(route, picture) for label, route in ours.items()}
    calls |= {label: functools.partial(route, picture.astype("float32")) for label, route in stock.items()}
    race(calls, 30, errors=errors, random=name in backbones.RANDOM_WEIGHTS, pictures=len(crops(held_out=True)))
