"""The pixels that a stroke covers, and the two parts into which it cuts a mask."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from owseg.core import rle
from owseg.core.components import label_pieces
from owseg.core.masks import Masks
from owseg.core.types import Size

CUT_RADIUS = 1.0
MOST_SAMPLES = 2000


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
    pieces, count = label_pieces(crop & ~line, diagonal=False)
    if count < 2:
        return None
    # A piece is judged by its pixels beside the stroke or, if it has none, by a sample of all.
    beside = dilated(line, 1) & (pieces > 0)
    cut = np.unique(pieces[beside])
    apart = np.flatnonzero(~np.isin(pieces, [0, *cut]))
    firsts = apart[np.unique(pieces.flat[apart], return_index=True)[1]]
    sample = apart[:: 1 + len(apart) // MOST_SAMPLES]
    rows, columns = np.divmod(np.r_[np.flatnonzero(beside), firsts, sample], crop.shape[1])
    votes = np.where(_is_left_of(path, np.column_stack([columns, rows]) + 0.5), 1, -1)
    is_left = np.bincount(pieces[rows, columns], votes, count + 1)[1:] > 0
    if len(set(is_left[cut - 1] if len(cut) else is_left)) < 2:
        return None
    on_left = np.append(False, is_left)[pieces]
    # The stroke's own pixels go to the piece that they adjoin.
    by_right = dilated((pieces > 0) & ~on_left, 1)
    on_left |= line & (dilated(on_left, 1) | (dilated(on_left, 3) & ~by_right))
    parts = sorted([crop & on_left, crop & ~on_left], key=np.sum, reverse=True)
    return Masks(tuple(rle.encode_crop(each, top, left, mask.size) for each in parts), mask.size)


def dilated(mask: NDArray[np.bool_], reach: int) -> NDArray[np.bool_]:
    """Add the pixels that lie within `reach` rows and columns of a mask."""
    grown = mask.copy()
    for view in (grown, grown.T):
        done = 0
        while done < reach:
            shift = min(done + 1, reach - done)
            view[shift:] |= view[:-shift]
            view[:-shift] |= view[shift:]
            done += shift
    return grown


def _is_left_of(path: NDArray[np.float64], places: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Tell on which side each of (N, 2) places lies of the nearest stretch of an (M, 2) path."""
    along = np.append(0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum())
    even = np.linspace(0, along[-1], int(np.clip(2 * along[-1], 2, MOST_SAMPLES)))
    samples = np.column_stack([np.interp(even, along, axis) for axis in path.T])
    halves = (samples**2).sum(axis=1) / 2
    batches = np.array_split(places, 1 + len(places) // MOST_SAMPLES)
    nearest = np.concatenate([(halves - each @ samples.T).argmin(axis=1) for each in batches])
    (dx, dy), (x, y) = np.gradient(samples, axis=0)[nearest].T, (places - samples[nearest]).T
    is_left: NDArray[np.bool_] = dx * y < dy * x
    return is_left
