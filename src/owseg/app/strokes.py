"""The pixels that a stroke covers, and the two parts into which it cuts a mask."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from owseg.core import rle
from owseg.core.masks import Masks
from owseg.core.types import Size

CUT_RADIUS = 1.0
MOST_CUT_SAMPLES = 100_000


def stroke_mask(points: Sequence[tuple[float, float]], radius: float, size: Size) -> Masks:
    """Draw the pixels whose centres lie within `radius` of the line through xy points."""
    path, radius = np.array([points[0], *points]), max(radius, 0.75)  # No less marks a pixel.
    left, top, right, bottom = _reach(path, radius, size)
    crop = np.zeros((bottom - top, right - left), bool)
    for start, end in pairwise(path):
        x0, y0, x1, y1 = _reach(np.array([start, end]), radius, size)
        xs = (np.arange(x0, x1) + 0.5 - start[0]).astype(np.float32)
        ys = (np.arange(y0, y1) + 0.5 - start[1]).astype(np.float32)[:, None]
        dx, dy = (end - start).tolist()
        along = ((xs * dx + ys * dy) / max(dx * dx + dy * dy, 1e-9)).clip(0, 1)
        is_near = (xs - along * dx) ** 2 + (ys - along * dy) ** 2 <= radius**2
        crop[y0 - top : y1 - top, x0 - left : x1 - left] |= is_near
    return Masks((rle.encode_crop(crop, top, left, size),), size)


def _reach(points: NDArray[np.float64], radius: float, size: Size) -> list[int]:
    """Return the xyxy box of the pixels that a brush can touch from these points."""
    corners = np.floor(points.min(axis=0) - radius), np.ceil(points.max(axis=0) + radius)
    return np.clip(corners, 0, size[::-1]).astype(int).ravel().tolist()


def split_mask(mask: Masks, points: Sequence[tuple[float, float]]) -> Masks | None:
    """Part a mask into what lies on either side of a stroke, and lose no pixel.

    Returns:
        The two parts, the larger first, or `None` if the stroke does not go right across the mask.
    """
    ((top, left, crop),) = mask.crops()
    path = np.array(points) - (left, top)
    line = stroke_mask(path.tolist(), CUT_RADIUS, (crop.shape[0], crop.shape[1])).dense()[0]
    pieces, count = ndimage.label(crop & ~line)
    if count < 2:
        return None
    # A piece is judged by its pixels beside the stroke or, if it has none, by its whole outline.
    beside = ndimage.maximum_filter(line, 3) & (pieces > 0)
    cut = np.unique(pieces[beside])
    apart = ~np.isin(pieces, [0, *cut])
    rows, columns = np.nonzero(beside | (apart & ~ndimage.binary_erosion(apart)))
    sides = _is_left_of(path, np.column_stack([columns, rows]) + 0.5)
    is_left = ndimage.mean(sides, pieces[rows, columns], np.arange(1, count + 1)) > 0.5
    if len(set(is_left[cut - 1] if len(cut) else is_left)) < 2:
        return None
    on_left = np.append(False, is_left)[pieces]
    # The stroke's own pixels go to the piece that they adjoin.
    rows, columns = np.nonzero(crop & line)
    known = np.argwhere(beside)
    if len(known):
        on_left[rows, columns] = on_left[*known[KDTree(known).query(np.c_[rows, columns])[1]].T]
    parts = sorted([crop & on_left, crop & ~on_left], key=np.sum, reverse=True)
    return Masks(tuple(rle.encode_crop(each, top, left, mask.size) for each in parts), mask.size)


def _is_left_of(path: NDArray[np.float64], places: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Tell on which side each of (N, 2) places lies of the nearest stretch of an (M, 2) path."""
    along = np.append(0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum())
    even = np.linspace(0, along[-1], int(np.clip(2 * along[-1], 2, MOST_CUT_SAMPLES)))
    samples = np.column_stack([np.interp(even, along, axis) for axis in path.T])
    nearest = KDTree(samples).query(places)[1]
    (dx, dy), (x, y) = np.gradient(samples, axis=0)[nearest].T, (places - samples[nearest]).T
    is_left: NDArray[np.bool_] = dx * y < dy * x
    return is_left
