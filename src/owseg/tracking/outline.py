"""Moving a mask by its outline, at a cost that follows its perimeter and not its area."""

import numpy as np
from numpy.typing import NDArray

from owseg.core import rle
from owseg.core.types import Size
from owseg.tracking.motion import Points

OVERHANG = 0.4

POINTS = 64
"""How many points of a mask stand for it when it is fitted to a frame."""

_SPREAD = (np.arange(POINTS) + np.random.default_rng(0).random(POINTS)) / POINTS


def outline_of(top: int, left: int, crop: NDArray[np.bool_]) -> Points:
    """Return the (2, E) ends of the pixel edges between a mask and its background, in no order."""
    padded, edges = np.pad(crop, 1), []
    for differs, step in [
        (padded[1:, 1:-1] != padded[:-1, 1:-1], 1),
        (padded[1:-1, 1:] != padded[1:-1, :-1], 1j),
    ]:
        rows, columns = np.nonzero(differs)
        starts = columns + left + 1j * (rows + top)
        edges.append(np.stack([starts, starts + step]))
    return np.hstack(edges)


def extended(outline: Points, size: Size) -> Points:
    """Continue an outline past each side of the frame that cuts it off.

    Otherwise an object that comes into view would trail a straight edge until the next key frame.
    It is taken to go on for `OVERHANG` times the length of the cut.
    """
    x, y = outline.real.copy(), outline.imag.copy()
    for values, end in [(x, size[1]), (y, size[0])]:
        for side, direction in [(0, -1), (end, 1)]:
            is_on_side = values == side
            values[is_on_side] += direction * OVERHANG * is_on_side.all(axis=0).sum()
    return x + 1j * y


def filled(outline: Points, size: Size) -> bytes:
    """Encode the pixels whose centres lie within an outline, which may leave the frame.

    Each edge flips the mask in every column whose centre it crosses, so holes stay holes.
    """
    first, stop = np.sort(np.ceil(outline.real - 0.5).clip(0, size[1]).astype(np.int64), axis=0)
    counts = stop - first
    start, end = np.repeat(outline, counts, axis=1)
    columns = np.repeat(stop - counts.cumsum(), counts) + np.arange(counts.sum())
    slopes = (end - start).imag / (end - start).real
    rows = np.ceil(start.imag + (columns + 0.5 - start.real) * slopes - 0.5).clip(0, size[0])
    return rle.encode_edges(columns * size[0] + rows.astype(np.int64), size)


def points_in(counts: bytes, size: Size) -> Points:
    """Return the centres of `POINTS` pixels that are spread over a mask, which is not empty."""
    runs = rle.expand(counts)
    lengths, ends = runs[1::2].cumsum(), runs.cumsum()[1::2]
    chosen = (_SPREAD * lengths[-1]).astype(np.int64)
    run = np.searchsorted(lengths, chosen, side="right")
    columns, rows = np.divmod(ends[run] - lengths[run] + chosen, size[0])
    return columns + 0.5 + 1j * (rows + 0.5)
