"""Drawing masks on their photo."""

import colorsys
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from owseg.core.instances import Instances
from owseg.core.masks import Masks

LONGEST_SIDE = 1600
OPACITY = 0.4


def draw_overlay(photo: Image.Image, objects: Instances, side: int = LONGEST_SIDE) -> Image.Image:
    """Tint and outline each object, smaller ones on top. A large photo is shrunk first."""
    shown = photo.copy()
    shown.thumbnail((side, side))
    plain = np.asarray(shown)
    canvas = plain.copy()
    line_width = 1 + max(shown.size) // 700

    order = np.argsort(-objects.masks.areas(), kind="stable")
    for rank, (top, left, inside) in zip(
        order, shown_crops(objects.masks[order], shown), strict=True
    ):
        box = np.s_[top : top + inside.shape[0], left : left + inside.shape[1]]
        colour, window = _colour(int(rank)), canvas[box]
        window[inside] = (1 - OPACITY) * plain[box][inside] + OPACITY * colour
        window[inside & ~ndimage.binary_erosion(inside, iterations=line_width)] = colour
    return Image.fromarray(canvas)


def shown_crops(masks: Masks, shown: Image.Image) -> Iterator[tuple[int, int, NDArray[np.bool_]]]:
    """Return `masks.crops()` at the size of a shrunken copy of their photo."""
    rows = ((np.arange(shown.height) + 0.5) * masks.size[0] / shown.height).astype(int)
    columns = ((np.arange(shown.width) + 0.5) * masks.size[1] / shown.width).astype(int)
    return masks.sampled(rows, columns)


def _colour(rank: int) -> NDArray[np.float64]:
    """Steps of the golden ratio keep any few hues far apart."""
    return 255 * np.array(colorsys.hsv_to_rgb((0.55 + rank * 0.618034) % 1, 0.85, 1))
