"""Seeded variations of a photo, for training, calibration and the gate."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from asd_runtime.arrays import Array
from asd_runtime.geometry import Box

_BILINEAR = Image.Resampling.BILINEAR
Random = np.random.Generator


def vary(image: Image.Image, random: Random, *, mirror: bool = True) -> Image.Image:
    """The edlm paper's rotation, flip and brightness; and contrast, colour, blur and noise, as cameras add them."""
    image = rotated(image, random.uniform(-15, 15))
    if random.random() < 0.5 and mirror:
        image = ImageOps.mirror(image)
    gains = random.uniform(0.8, 1.2) * random.uniform(0.95, 1.05, (3, 1))
    levels = gains * (128 + random.uniform(0.85, 1.15) * (np.arange(256) - 128))
    image = image.point(levels.clip(0, 255).round().astype(int).ravel().tolist())
    if random.random() < 0.25:
        image = blurred(image, random.uniform(0.001, 0.003))
    return noisy(image, random.uniform(1, 5), random) if random.random() < 0.25 else image


def trimmed(box: Box, random: Random, most: float = 0.1) -> Box:
    """A box with up to `most` of its width and height cropped away."""
    cuts = random.uniform(0, most / 2, 4) * (box.width, box.height, -box.width, -box.height)
    return Box(*(np.array(box) + cuts).tolist())


def rotated(image: Image.Image, degrees: float) -> Image.Image:
    return image.rotate(degrees, _BILINEAR, fillcolor=image.getpixel((0, 0)))


def blurred(image: Image.Image, share_of_side: float) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(share_of_side * min(image.size)))


def noisy(image: Image.Image, sigma: float, random: Random) -> Image.Image:
    pixels = np.asarray(image)
    noise = sigma * random.standard_normal((*pixels.shape[:2], 1), np.float32)
    return Image.fromarray((pixels + (noise + 0.5)).clip(0, 255).astype(np.uint8))


def as_jpeg(image: Image.Image, quality: int) -> bytes:
    image.save(stream := io.BytesIO(), "JPEG", quality=quality)
    return stream.getvalue()


def roughened(crop: Array, random: Random) -> Array:
    """A crop with clutter, hard contrast and sharp edges, so that ranges from tidy photos hold for untidy ones."""
    image = Image.fromarray(crop)
    side = min(image.size)
    draw = ImageDraw.Draw(image)
    for _ in range(random.integers(10, 40)):
        centre = random.uniform(0, image.size)
        reach = side * np.exp(random.uniform(-4.4, -1.6, 2))
        if np.hypot(*(centre - np.divide(image.size, 2))) > 0.4 * side or random.random() < 0.2:
            colour = (random.uniform(0, 255) + random.normal(0, 60, 3)).clip(0, 255).astype(int)
            shape = (draw.ellipse, draw.rectangle, draw.line)[random.integers(3)]
            shape((*(centre - reach), *(centre + reach)), fill=tuple(colour.tolist()), width=2)
    image = rotated(image, random.uniform(-20, 20))
    for enhancer, low, high in (
        (ImageEnhance.Contrast, 0.8, 1.8),
        (ImageEnhance.Sharpness, 1, 3),
        (ImageEnhance.Color, 0, 1.6),
    ):
        image = enhancer(image).enhance(random.uniform(low, high))
    return np.asarray(image)
