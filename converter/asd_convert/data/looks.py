"""A photo's look: the lowest frequencies of its grey picture, from which a blurred view can be drawn anywhere.

The cosine transform is separable, so a view that is cropped, stretched or blurred costs two small matrix products.
A look has no mean and no scale, which makes it the same under a change of brightness or contrast.
"""

from __future__ import annotations

import numpy as np
from PIL import Image
from scipy.fft import dctn

from asd_runtime.arrays import Array

SIDE = 32  # frequencies along each axis
FIRST_SIDE = 20  # as many as records from 0.2.0 hold

_PIXELS = 64
_FREQUENCIES = np.arange(SIDE, dtype=np.float32)
_EMPHASIS = _FREQUENCIES[:, None] ** 2 + _FREQUENCIES**2  # as stored, fine and coarse shapes are of one magnitude
_NORMS = np.where(_FREQUENCIES == 0, 1, np.sqrt(2)).astype(np.float32)
_MIRROR = np.where(_FREQUENCIES % 2, -1, 1).astype(np.float32)


def look_of(image: Image.Image) -> Array:
    """[SIDE * SIDE] of unit length, or zeros for a blank picture."""
    grey = image.convert("L").resize((_PIXELS, _PIXELS), Image.Resampling.BILINEAR, reducing_gap=3)
    look = dctn(np.asarray(grey, np.float64), norm="ortho")[:SIDE, :SIDE] * _EMPHASIS
    length = np.linalg.norm(look)
    return (look / length if length > 1 else np.zeros_like(look)).astype(np.float16).ravel()


def widened(looks: Array) -> Array:
    """Looks from 0.2.0, with zeros for the frequencies that they lack. Others stay as they are."""
    if looks.shape[1] == SIDE**2:
        return looks
    missing = (0, SIDE - FIRST_SIDE)
    squares = looks.reshape(len(looks), FIRST_SIDE, FIRST_SIDE)
    return np.pad(squares, ((0, 0), missing, missing)).reshape(-1, SIDE**2)


def spectra_of(looks: Array) -> Array:
    """[photos, SIDE, SIDE] cosine coefficients, of pictures with mean 0 and variance 1."""
    spectra = looks.reshape(-1, SIDE, SIDE).astype(np.float32) / np.maximum(_EMPHASIS, 1)
    return spectra / np.linalg.norm(spectra, axis=(1, 2), keepdims=True)


def is_first_kind(spectra: Array) -> Array:
    """Whether each one holds only the frequencies that 0.2.0 kept."""
    return np.logical_not(spectra[:, FIRST_SIDE:].any((1, 2)) | spectra[:, :, FIRST_SIDE:].any((1, 2)))


def detail_correlation(first: Array, second: Array) -> Array:
    """Of pairs of spectra as they lie, with the finer shapes stressed, since all portraits share the coarse ones."""
    one, other = ((spectra * _EMPHASIS)[:, :FIRST_SIDE, :FIRST_SIDE] for spectra in (first, second))
    lengths = np.linalg.norm(one, axis=(1, 2)) * np.linalg.norm(other, axis=(1, 2))
    return (one * other).sum((1, 2)) / (lengths + 1e-6)


def mirrored(spectra: Array) -> Array:
    return spectra * _MIRROR


def draw(spectra: Array, edges: Array, pixels: int, cutoff: float) -> Array:
    """[photos, pixels, pixels] views, each with mean 0 and variance 1.

    Args:
        spectra: From `spectra_of`.
        edges: [photos or 1, 4]: the view's left, top, right and bottom, as shares of the photo's sides.
        pixels: The view's side.
        cutoff: The half waves across the view at which the blur leaves nothing. Since it is counted in the view,
            a photo and its crop are blurred alike.
    """
    across = _basis(edges[:, 0], edges[:, 2], pixels, cutoff)
    down = _basis(edges[:, 1], edges[:, 3], pixels, cutoff)
    views = down.transpose(0, 2, 1) @ spectra[:, : down.shape[1], : across.shape[1]] @ across
    views -= views.mean((1, 2), keepdims=True)
    return views / (views.std((1, 2), keepdims=True) + 1e-6)


def _basis(start: Array, end: Array, pixels: int, cutoff: float) -> Array:
    """[photos, frequencies, pixels]: the cosines along one axis, under a Hann window."""
    span = (end - start).astype(np.float32)[:, None]
    count = int(cutoff / span.min()) + 1
    frequencies = _FREQUENCIES[:count]
    positions = np.linspace(start, end, pixels, axis=1, dtype=np.float32)
    waves = np.cos(np.pi * frequencies[:, None] * positions[:, None, :])
    hann = np.cos(np.pi / 2 * np.minimum(frequencies * span / cutoff, 1)) ** 2
    return waves * (hann * _NORMS[:count])[:, :, None]
