"""Backgrounds without objects. Their textures and shadows teach what is no object."""

import colorsys

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from owseg.core.types import Size
from owseg.scenes.library import Library

Pixels = NDArray[np.float32]


def random_colour(random: Generator) -> Pixels:
    """Draw an RGB colour from 0 to 255. Pale and grey ones are as common as in photos."""
    hue, saturation, value = random.random(3)
    return np.array(colorsys.hsv_to_rgb(hue, saturation**1.5, 0.1 + 0.9 * value), np.float32) * 255


def smooth_noise(random: Generator, size: Size, wavelength: float) -> Pixels:
    """Return (H, W, 1) noise of about unit variance, which changes over `wavelength` pixels."""
    grid = random.standard_normal([int(side / wavelength) + 2 for side in size], np.float32)
    return np.asarray(Image.fromarray(grid).resize(size[::-1], Image.Resampling.BICUBIC))[..., None]


def background(library: Library, random: Generator, size: Size) -> Pixels:
    """Return a plain, grainy or photographed surface, as (H, W, 3) from 0 to 255."""
    kind = random.choice(["plain", "grainy", "enlarged", "tiled"], p=[0.25, 0.2, 0.3, 0.25])
    is_photo = kind in ("enlarged", "tiled")
    patch = library.empty_patch(random, random.uniform(0.1, 0.4)) if is_photo else None
    if patch and kind == "enlarged":
        pixels = np.asarray(patch.resize(size[::-1], Image.Resampling.BICUBIC), np.float32)
    elif patch:
        tile = np.asarray(patch, np.float32)
        pixels = np.pad(tile, [(0, size[0]), (0, size[1]), (0, 0)], "symmetric")
        pixels = pixels[: size[0], : size[1]]
    elif kind == "plain":
        black, white = np.full(3, random.uniform(0, 25)), np.full(3, random.uniform(235, 255))
        pixels = np.full((*size, 3), random.choice([black, white, random_colour(random)]))
    else:
        finest = random.uniform(1.5, 6)
        grain = sum(smooth_noise(random, size, finest * 2**i) * 0.7**i for i in range(4))
        pixels = random_colour(random) * np.exp(random.uniform(0.05, 0.45) * grain)
    if random.random() < 0.4:
        edge = smooth_noise(random, size, random.uniform(60, 250)) - 0.8
        shadow = (edge * random.uniform(2, 15)).clip(0, 1)
        pixels = pixels * (1 - random.uniform(-0.3, 0.5) * shadow)
    return pixels.clip(0, 255).astype(np.float32)
