"""Drawing a small grid of logits over a region of an image, as a run-length mask."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core import rle
from owseg.core.components import label_pieces
from owseg.core.types import Size

OUTSIDE = -4.0
"""The logit of the cells that are known to lie outside a mask."""

SPECK_SHARE = 0.05
"""A detached piece below this share of a mask's largest piece is noise, and would spoil its box."""

MOST_DRAWN_ZOOM = 8
"""Beyond this many pixels to a cell, finding a mask's outline is faster than drawing its pixels."""


def despeckled(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    pieces, count = label_pieces(logits > 0)
    if count < 2:
        return logits
    areas = np.bincount(pieces.ravel())
    is_speck = (pieces > 0) & (areas[pieces] < SPECK_SHARE * areas[1:].max())
    return np.where(is_speck, -logits, logits)


def paste(logits: NDArray[np.float32], region: NDArray[np.float64], size: Size) -> bytes:
    if min(region[3], size[0]) - max(region[1], 0) > MOST_DRAWN_ZOOM * len(logits):
        return _paste_by_crossings(logits, region, size)
    top, left, enlarged = enlarged_region(logits, region, size)
    return rle.encode_crop(enlarged > 0, top, left, size)


def _paste_by_crossings(
    logits: NDArray[np.float32], region: NDArray[np.float64], size: Size
) -> bytes:
    """Enlarge only the width, and solve for the rows at which each column's logit crosses zero."""
    rows = len(logits)
    _, left, wide = enlarged_region(
        logits, np.array([region[0], 0, region[2], rows]), (rows, size[1])
    )
    top, bottom = _pixel_span(region[1], region[3], size[0])
    # A negative logit beyond each end closes the runs that reach the region's border.
    columns = np.pad(wide.T, ((0, 0), (1, 1)), constant_values=OUTSIDE)
    column, row = np.nonzero(np.diff(columns > 0, axis=1))
    is_inner = (row > 0) & (row < rows)
    above, below = (columns[column[is_inner], row[is_inner] + step] for step in (0, 1))
    cells = row.astype(np.float64)
    cells[is_inner] += above / (above - below) - 0.5
    y = np.ceil(region[1] + cells * (region[3] - region[1]) / rows - 0.5).clip(top, bottom)
    return rle.encode_edges((column + left) * size[0] + y.astype(np.int64), size)


def _pixel_span(low: float, high: float, length: int) -> tuple[int, int]:
    """Return the start and stop of a region's whole pixels along one axis. Only those are drawn."""
    return max(math.ceil(low - 1e-3), 0), min(math.floor(high + 1e-3), length)


def enlarged_region(
    logits: NDArray[np.float32], region: NDArray[np.floating], size: Size
) -> tuple[int, int, NDArray[np.float32]]:
    """Return (top, left, a logit for each pixel) of the part of a region within an image."""
    # This runs for every mask, and on four numbers Python is several times as fast as NumPy.
    (x0, y0, x1, y1), (rows, columns) = region.tolist(), logits.shape
    (left, right), (top, bottom) = _pixel_span(x0, x1, size[1]), _pixel_span(y0, y1, size[0])
    if right <= left or bottom <= top:
        return 0, 0, np.zeros((0, 0), np.float32)
    source = (
        max((left - x0) / (x1 - x0), 0) * columns,
        max((top - y0) / (y1 - y0), 0) * rows,
        min((right - x0) / (x1 - x0), 1) * columns,
        min((bottom - y0) / (y1 - y0), 1) * rows,
    )
    shape = (right - left, bottom - top)
    enlarged = Image.fromarray(logits).resize(shape, Image.Resampling.BILINEAR, source)
    return top, left, np.asarray(enlarged)
