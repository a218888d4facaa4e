"""A latency check for your own suite. Store a baseline with `pytest --asd-save-baseline`, and commit it."""

import os
from collections.abc import Callable
from pathlib import Path

import asd_runtime


def test_prediction_is_no_slower(asd_latency: Callable[..., float]) -> None:
    photo = Path(os.environ.get("PHOTO", "photo.jpg")).read_bytes()
    with asd_runtime.load(os.environ.get("BUNDLE", "model.asd"), threads=1) as model:
        assert model.predict(photo).status == "ok"  # or only the face stage would be timed
        asd_latency(lambda: model.predict(photo))
