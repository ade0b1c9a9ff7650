"""Drawn objects: shaded and textured shapes, which belong to no class and have exact outlines."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from owseg.scenes.backgrounds import Pixels, random_colour, smooth_noise
from owseg.scenes.library import Library

Outline = NDArray[np.float64]
"""(N, 2) xy points from -1 to 1."""

ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
CIRCLE = np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)


def _blob(random: Generator, roughness: float) -> Outline:
    waves = np.arange(2, 9)[:, None]
    heights = random.normal(0, roughness, waves.shape) / waves
    radii = np.exp((heights * np.cos(waves * ANGLES + random.uniform(0, 7, waves.shape))).sum(0))
    return CIRCLE * (radii / radii.max())[:, None]


def _slab(random: Generator) -> Outline:
    """A superellipse, between a rounded and a sharp rectangle."""
    return np.sign(CIRCLE) * np.abs(CIRCLE) ** random.uniform(0.03, 0.5)


def _polygon(random: Generator) -> Outline:
    corners = random.integers(3, 9)
    steps = np.arange(corners) + random.uniform(0, 0.6, corners)
    return CIRCLE[(steps * len(CIRCLE) / corners).astype(int)]


def _rod(random: Generator) -> list[Outline]:
    outline = _slab(random) * (1, random.uniform(0.06, 0.25))
    outline[:, 1] += random.uniform(-0.4, 0.4) * random.integers(2) * outline[:, 0] ** 2
    return [outline]


def _assembly(random: Generator) -> list[Outline]:
    """A shaft with pieces on it, each of which may get another colour."""
    pieces = [_slab(random) * (0.9, random.uniform(0.05, 0.16))]
    for _ in range(random.integers(1, 4)):
        outline = _slab(random) if random.random() < 0.5 else _polygon(random)
        extent = random.uniform((0.08, 0.1), (0.35, random.choice([0.25, 0.8])))
        pieces.append(outline * extent + (random.uniform(-1, 1) * (1 - extent[0]), 0))
    return pieces


OUTLINES: dict[Callable[[Generator], list[Outline]], float] = {
    lambda random: [_blob(random, 0.06) * (1, random.uniform(0.55, 1))]: 0.4,
    lambda random: [_blob(random, 0.3) * (1, random.uniform(0.5, 1))]: 0.17,
    lambda random: [_slab(random) * (1, random.uniform(0.3, 1))]: 0.15,
    lambda random: [_polygon(random)]: 0.07,
    _rod: 0.08,
    _assembly: 0.13,
}
"""Each kind of shape, and its probability."""


@dataclass(frozen=True)
class Appearance:
    """What the drawn objects of one kind share.

    Attributes:
        texture: a photo's patch, minus its mean, that is added to the colour.
        grain: the strength of a random mottling.
        relief: how strongly the shape is shaded as a dome. At 0 it is flat.
        softness: the blur of its edge, as a share of its side.
    """

    colours: Pixels
    texture: Pixels
    grain: float
    relief: float
    softness: float

    @classmethod
    def drawn(cls, library: Library, random: Generator, side: int) -> "Appearance":
        patch = np.asarray(library.texture(random, side), np.float32)
        return cls(
            np.stack([random_colour(random) for _ in range(random.integers(1, 4))]),
            (patch - patch.mean(axis=(0, 1))) * random.choice([0, 0.3, 1]),
            random.choice([0.02, 0.08, 0.25]),
            random.choice([0, 0.4, 0.8]),
            random.choice([0, 0.025], p=[0.8, 0.2]),
        )


def drawn_objects(library: Library, random: Generator, side: int, count: int) -> list[Image.Image]:
    """Draw `count` RGBA objects of one kind, about `side` pixels long."""
    outlines = list(OUTLINES)[random.choice(len(OUTLINES), p=list(OUTLINES.values()))]
    appearance = Appearance.drawn(library, random, side)
    return [_painted(outlines(random), appearance, random) for _ in range(count)]


def tray(library: Library, random: Generator, side: int) -> Image.Image:
    """Draw a round or square plate with a rim, for other objects to lie on."""
    outline = CIRCLE if random.random() < 0.7 else _slab(random)
    colour = random_colour(random) if random.random() < 0.5 else np.full(3, 225, np.float32)
    colours = np.stack([colour, colour * random.uniform(0.8, 1)])
    appearance = Appearance(colours, np.zeros((side, side, 3), np.float32), 0.01, 0.2, 0)
    return _painted([outline, outline * random.uniform(0.7, 0.93)], appearance, random)


def _painted(pieces: list[Outline], appearance: Appearance, random: Generator) -> Image.Image:
    """Fill outlines as one RGBA object, with a texture and the shading of a lit dome."""
    side = len(appearance.texture)
    numbers = Image.new("L", (2 * side, 2 * side))
    for number, outline in enumerate(pieces, start=1):
        ImageDraw.Draw(numbers).polygon(((outline * 0.92 + 1) * side).ravel().tolist(), number)
    alpha = numbers.point(lambda number: 255 * (number > 0)).reduce(2)
    piece = np.asarray(numbers.resize((side, side), Image.Resampling.NEAREST), int) - 1
    colours = appearance.colours[piece.clip(0) % len(appearance.colours)]
    pixels = colours + np.rot90(appearance.texture, int(random.integers(4)))
    grain = smooth_noise(random, (side, side), max(2, side / random.uniform(5, 25)))
    pixels *= np.exp(appearance.grain * grain)
    if appearance.relief:
        depth = ndimage.distance_transform_edt(piece >= 0)
        radius = max(depth.max(), 1)
        dome = ndimage.gaussian_filter(np.sqrt(depth * (2 * radius - depth)), 1 + radius / 8)
        down, across = np.gradient(dome)
        light = ((0.5 * down + 0.4 * across + 0.77) / np.sqrt(down**2 + across**2 + 1)).clip(0, 1)
        pixels *= (1 + appearance.relief * (light - 0.8))[..., None]
        pixels += (random.choice([0, 120]) * light**60)[..., None]
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    image.putalpha(alpha.filter(ImageFilter.GaussianBlur(float(appearance.softness * side))))
    return image.crop(image.getbbox())
