"""Drawing masks on their photo."""

import colorsys

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from owseg.core.instances import Instances

LONGEST_SIDE = 1600
OPACITY = 0.4


def draw_overlay(photo: Image.Image, objects: Instances, side: int = LONGEST_SIDE) -> Image.Image:
    """Tint and outline each object, smaller ones on top. A large photo is shrunk first."""
    shown = photo.copy()
    shown.thumbnail((side, side))
    plain = np.asarray(shown)
    canvas = plain.copy()
    # The photo's row and column under each pixel that is shown.
    rows = ((np.arange(shown.height) + 0.5) * photo.height / shown.height).astype(int)
    columns = ((np.arange(shown.width) + 0.5) * photo.width / shown.width).astype(int)
    line_width = 1 + max(shown.size) // 700

    order = np.argsort(-objects.masks.areas(), kind="stable")
    for rank, (top, left, crop) in zip(order, objects.masks[order].crops(), strict=True):
        y0, y1 = np.searchsorted(rows, [top, top + crop.shape[0]])
        x0, x1 = np.searchsorted(columns, [left, left + crop.shape[1]])
        inside = crop[np.ix_(rows[y0:y1] - top, columns[x0:x1] - left)]
        colour, window = _colour(int(rank)), canvas[y0:y1, x0:x1]
        window[inside] = (1 - OPACITY) * plain[y0:y1, x0:x1][inside] + OPACITY * colour
        window[inside & ~ndimage.binary_erosion(inside, iterations=line_width)] = colour
    return Image.fromarray(canvas)


def _colour(rank: int) -> NDArray[np.float64]:
    """Steps of the golden ratio keep any few hues far apart."""
    return 255 * np.array(colorsys.hsv_to_rgb((0.55 + rank * 0.618034) % 1, 0.85, 1))
