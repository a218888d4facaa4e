import numpy as np
import pytest
from scipy import ndimage

from asd_runtime.filters import Filters, Gabor


def in_float64(name, pixels, bank):
    """The papers' formulas, with none of the runtime's shortcuts."""
    if name == "log":
        return 255 * 2 * np.log(1 + pixels / 255)
    if name == "median":
        return ndimage.median_filter(pixels, (3, 3, 1), mode="nearest")
    y, x = np.mgrid[-bank.radius : bank.radius + 1, -bank.radius : bank.radius + 1]
    envelope = np.exp(-(x**2 + y**2) / (2 * bank.sigma**2))
    luma, magnitudes = pixels @ [0.299, 0.587, 0.114], []
    for frequency in bank.frequencies:
        for angle in np.arange(bank.orientations) * np.pi / bank.orientations:
            kernel = (
                envelope / envelope.sum() * np.exp(2j * np.pi * frequency * (x * np.cos(angle) + y * np.sin(angle)))
            )
            magnitudes.append(
                np.hypot(*(ndimage.convolve(luma, part, mode="mirror") for part in (kernel.real, kernel.imag)))
            )
    return pixels + bank.gain * np.mean(magnitudes, 0)[..., None]


@pytest.mark.parametrize("seed", range(16))
def test_filters_equal_an_independent_float64_chain(seed):
    random = np.random.default_rng(seed)
    chain = [["log"], ["median", "gabor"], ["gabor"], ["log", "median", "gabor", "log"]][seed % 4]
    bank = (
        Gabor()
        if seed < 4
        else Gabor(int(random.integers(1, 8)), [0.1, 0.3], random.uniform(1, 4), int(random.integers(2, 12)), 2.0)
    )
    pixels = random.integers(0, 256, (*random.integers(30, 70, 2), 3), np.uint8)
    expected = pixels.astype(np.float64)
    for name in chain:
        expected = in_float64(name, expected, bank)
    np.testing.assert_allclose(Filters(chain, gabor=bank)(pixels), expected, atol=1e-3)


def test_the_log_transform_is_not_clipped():
    assert Filters(["log"])(np.full((1, 1, 3), 166, np.uint8)).min() > 255
