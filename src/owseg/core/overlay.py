"""Drawing masks on their photo."""

import colorsys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from owseg.core.instances import UNNAMED, UNTRACKED, Instances
from owseg.core.masks import Masks

LONGEST_SIDE = 1600
OPACITY = 0.4
LONGEST_NAME = 40


def draw_overlay(photo: Image.Image, objects: Instances, side: int = LONGEST_SIDE) -> Image.Image:
    """Tint, outline and name each object, smaller ones on top. A large photo is shrunk first."""
    shown = shrunk(photo, side)
    plain = np.asarray(shown)
    canvas = plain.copy()
    line_width = 1 + max(shown.size) // 700

    order = np.argsort(-objects.masks.areas(), kind="stable")
    colours, crops = _colours(objects), shown_crops(objects.masks[order], shown)
    for colour, (top, left, inside) in zip(colours[order], crops, strict=True):
        box = np.s_[top : top + inside.shape[0], left : left + inside.shape[1]]
        window = canvas[box]
        window[inside] = (1 - OPACITY) * plain[box][inside] + OPACITY * colour
        window[inside & ~_eroded(inside, line_width)] = colour
    overlay = Image.fromarray(canvas)
    _write_names(overlay, objects, colours)
    return overlay


def fitted_size(size: tuple[int, int], side: int) -> tuple[int, int]:
    """Scale a (width, height) down so that neither is longer than `side`."""
    scale = min(1, side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def shrunk(photo: Image.Image, side: int) -> Image.Image:
    """Return a copy that fits into `side`, without first copying a large photo whole."""
    return photo.resize(fitted_size(photo.size, side), Image.Resampling.BICUBIC, reducing_gap=2)


def _eroded(mask: NDArray[np.bool_], steps: int) -> NDArray[np.bool_]:
    """Take away the pixels that lie within `steps` horizontal or vertical steps of the outside."""
    for _ in range(steps):
        around = mask[:-2, 1:-1] & mask[2:, 1:-1] & mask[1:-1, :-2] & mask[1:-1, 2:]
        inner = np.zeros_like(mask)
        inner[1:-1, 1:-1] = mask[1:-1, 1:-1] & around
        mask = inner
    return mask


def _write_names(overlay: Image.Image, objects: Instances, colours: NDArray[np.float64]) -> None:
    """Tag each mask with its name. A name that all of them share is written once, with a count."""
    names = [] if objects.categories is None else objects.categories.tolist()
    if set(names) <= {"", UNNAMED}:
        return
    corners = objects.boxes[:, :2] * overlay.width / objects.masks.size[1]
    tags = [tag for tag in zip(*corners.T, names, colours, strict=True) if tag[2]]
    if len(set(names)) == 1:
        tags = [(0, 0, f"{names[0]}: {len(names)}", np.full(3, 255))]
    pen, font = ImageDraw.Draw(overlay), _font(max(10, max(overlay.size) // 60))
    for x, y, name, colour in reversed(tags):
        text = f" {' '.join(name.split())[:LONGEST_NAME]} "
        width, height = font.getlength(text), sum(font.getmetrics())
        left, top = max(0, min(x, overlay.width - width)), max(0, y - height)
        pale = tuple(((colour + 255) / 2).astype(int).tolist())
        pen.rectangle((left, top, left + width, top + height), pale)
        pen.text((left, top), text, "black", font)


def _font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own font lacks most letters beyond ASCII."""
    return ImageFont.truetype(Path(__file__).parent / "font/DejaVuSans.ttf", size)


def shown_crops(masks: Masks, shown: Image.Image) -> Iterator[tuple[int, int, NDArray[np.bool_]]]:
    """Return `masks.crops()` at the size of a shrunken copy of their photo."""
    rows = ((np.arange(shown.height) + 0.5) * masks.size[0] / shown.height).astype(int)
    columns = ((np.arange(shown.width) + 0.5) * masks.size[1] / shown.width).astype(int)
    return masks.sampled(rows, columns)


def _colours(objects: Instances) -> NDArray[np.float64]:
    """Return an RGB colour for each object, by its track id or else by its rank."""
    keys = np.arange(len(objects))
    if objects.track_ids is not None:
        keys = np.where(objects.track_ids == UNTRACKED, keys, objects.track_ids)
    # Steps of the golden ratio keep any few hues far apart.
    hues = (0.55 + keys * 0.618034) % 1
    return 255 * np.array([colorsys.hsv_to_rgb(hue, 0.85, 1) for hue in hues]).reshape(-1, 3)
