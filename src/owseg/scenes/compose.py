"""One scene: objects piled on an empty surface, or photos at another scale."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from owseg.core.images import input_size
from owseg.core.instances import Instances
from owseg.core.types import Size
from owseg.scenes.backgrounds import background, smooth_noise
from owseg.scenes.canvas import SceneCanvas, Shadow
from owseg.scenes.families import scatter, serve_dishes
from owseg.scenes.library import Library

KINDS = {"pile": 0.47, "dishes": 0.15, "zoom": 0.2, "mosaic": 0.18}
"""Each kind of scene, and its probability."""


@dataclass(frozen=True)
class Scene:
    """A composed training image.

    Attributes:
        jpeg: its file's content.
        parts: those of the photos that it shows.
        is_synthetic: whether all its objects were pasted, so that all else is background.
    """

    jpeg: bytes
    objects: Instances
    parts: Instances
    is_synthetic: bool


def compose(library: Library, random: Generator, long_side: int, drawn_share: float) -> Scene:
    """Compose a 4:3 scene. About `drawn_share` of its pasted objects are drawn shapes."""
    size = input_size((3, 4) if random.random() < 0.75 else (4, 3), long_side)
    kind = random.choice(list(KINDS), p=list(KINDS.values()))
    is_synthetic = kind in ("pile", "dishes")
    pixels = background(library, random, size) if is_synthetic else np.zeros((*size, 3))
    shadow = Shadow(random.choice([0, random.uniform(0.2, 0.6)]), random.normal(0, 0.05, 2))
    canvas = SceneCanvas(Image.fromarray(pixels.astype(np.uint8)), shadow)
    if kind == "pile":
        families = random.integers(1, 3)
        for _ in range(families):
            scatter(canvas, library, random, drawn_share, room=1 / families)
    elif kind == "dishes":
        serve_dishes(canvas, library, random, drawn_share)
        scatter(canvas, library, random, drawn_share, room=0.1)
    else:
        _show_photos(canvas, library, random, size, kind == "mosaic")
        if random.random() < 0.5:
            scatter(canvas, library, random, drawn_share, room=0.2)
    return Scene(_photographed(canvas.image, random), *canvas.labels(), is_synthetic)


def _show_photos(
    canvas: SceneCanvas, library: Library, random: Generator, size: Size, is_mosaic: bool
) -> None:
    """Fill the canvas with four shrunk photos, or with one that is zoomed in on an object."""
    height, width = size
    y, x = (np.multiply(size, random.uniform(0.4, 0.6, 2))).astype(int)
    quarters = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    for target in np.array(quarters if is_mosaic else [(0, 0, width, height)]):
        sample = library.sample(random)
        parts, photo = library.parts(sample), np.array(sample.size[::-1])
        extent = target[2:] - target[:2]
        shown = random.uniform(0.7, 1) if is_mosaic else random.uniform(0.3, 0.7)
        extent = extent * (photo / extent).min() * shown
        centre = _some_centre(np.concatenate([sample.objects.boxes, parts.boxes]), photo, random)
        corner = (centre + random.uniform(-0.7, -0.3, 2) * extent).clip(0, photo - extent)
        canvas.show_photo(
            sample, parts, np.concatenate([corner, np.minimum(corner + extent, photo)]), target
        )


def _some_centre(
    boxes: NDArray[np.float64], photo: NDArray[np.int64], random: Generator
) -> NDArray[np.float64]:
    return random.choice(boxes).reshape(2, 2).mean(axis=0) if len(boxes) else photo / 2


def _photographed(image: Image.Image, random: Generator) -> bytes:
    """Add a camera's uneven light, blur, noise and compression, which also hide the seams."""
    if random.random() < 0.5:
        image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.3, 1.1)))
    if random.random() < 0.12:
        image = image.convert("L").convert("RGB")
    size = (image.height, image.width)
    light = np.exp(random.uniform(0, 0.15) * smooth_noise(random, size, max(size) / 2))
    contrast = random.uniform(0.6, 1.1)
    pixels = np.asarray(image) * light * contrast + random.uniform(0, 200 * max(1 - contrast, 0))
    pixels += random.uniform(0, 5) * random.standard_normal((*size, 1), np.float32)
    content = io.BytesIO()
    result = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    result.save(content, "JPEG", quality=int(random.integers(60, 96)))
    return content.getvalue()
