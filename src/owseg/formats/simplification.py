"""Douglas-Peucker simplification of a mask's outlines, so that a person can edit them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from owseg.core import rle

Ring = NDArray[Any]
"""(N, 2) xy corners of a closed path. Pixel (0, 0) spans from (0, 0) to (1, 1)."""

FIRST_TOLERANCE = 0.02
"""Where the search for a tolerance starts, as a share of the root of the mask's area."""

LEAST_TOLERANCE = 0.2
MOST_WRONG_SHARE = 0.045
"""The pixels that a simplified outline may add or lose, as a share of the mask's area."""


def simplify(
    rings: list[Ring], mask: NDArray[np.bool_], tolerance: float | None
) -> dict[int, Ring]:
    """Simplify the traced rings of a mask, and return those that remain by their index.

    Args:
        tolerance: how many pixels a ring may stray. With `None` it follows the mask's size, and
            shrinks until the rings draw nearly the same mask. Only then are specks and pinholes
            left out.
    """
    if tolerance == 0:
        return dict(enumerate(rings))
    outlines = _Outlines(rings)
    if tolerance is not None:
        return dict(enumerate(outlines.refined(tolerance)))
    area = np.count_nonzero(mask)
    ring_areas = [abs(signed_area(ring)) for ring in rings]
    size = (mask.shape[0], mask.shape[1])
    counts = rle.encode_crop(mask, 0, 0, size)
    tolerance = max(1.0, FIRST_TOLERANCE * area**0.5)
    while tolerance >= LEAST_TOLERANCE:
        speck = (2 * tolerance) ** 2
        kept = {
            i: ring for i, ring in enumerate(outlines.refined(tolerance)) if ring_areas[i] >= speck
        }
        if kept and _wrong_pixels(list(kept.values()), counts, size) <= MOST_WRONG_SHARE * area:
            return kept
        tolerance *= 0.8
    return dict(enumerate(rings))


class _Outlines:
    """Rings that are refined together, a level of the recursion at a time."""

    def __init__(self, rings: list[Ring]) -> None:
        paths = [_smoothed(ring) for ring in rings]
        lengths = np.array([len(path) + 1 for path in paths])
        self._points = np.concatenate([part for path in paths for part in (path, path[:1])])
        self._ends = lengths.cumsum()
        self._is_kept = np.zeros(len(self._points), bool)
        self._is_kept[self._ends - 1] = self._is_kept[self._ends - lengths] = True
        # Two levels leave each ring at least a triangle, however large the tolerance.
        for _ in range(2):
            self._split(np.flatnonzero(~self._is_kept), 0)

    def refined(self, tolerance: float) -> list[Ring]:
        """Keep more points until no other lies further than `tolerance` from the rings."""
        pending = np.flatnonzero(~self._is_kept)
        while len(pending):
            pending = self._split(pending, tolerance)
        kept = np.split(self._points[self._is_kept], self._is_kept.cumsum()[self._ends[:-1] - 1])
        return [ring[:-1] for ring in kept]

    def _split(self, pending: NDArray[np.int64], tolerance: float) -> NDArray[np.int64]:
        """Keep the furthest point of each stretch that strays, and return the stretch's others.

        Args:
            pending: the indices of whole stretches of points between two kept ones.
        """
        starts = np.flatnonzero(np.diff(pending, prepend=-1) > 1)
        lengths = np.diff(starts, append=len(pending))
        before = np.repeat(pending[starts] - 1, lengths)
        after = before + np.repeat(lengths, lengths) + 1
        distances = _distances(*(self._points[each] for each in (pending, before, after)))
        furthest = np.repeat(np.maximum.reduceat(distances, starts), lengths)
        # Of equally far points, the middle one halves the work, as along the teeth of a comb.
        off_centre = np.where(
            distances == furthest, np.abs(2 * pending - before - after - 0.5), np.inf
        )
        is_chosen = off_centre == np.repeat(np.minimum.reduceat(off_centre, starts), lengths)
        strays = furthest > tolerance
        self._is_kept[pending[strays & is_chosen]] = True
        return pending[strays & ~is_chosen]


def _smoothed(ring: Ring) -> Ring:
    """Replace the corners of one-pixel steps by the middles of their edges.

    Those lie on the slope that the steps stand for, whereas the corners lie to either side of it.
    """
    edges = np.roll(ring, -1, axis=0) - ring
    is_long = np.abs(edges).sum(axis=1) > 1
    is_corner = is_long & np.roll(is_long, 1)
    needs_middle = ~(is_corner & np.roll(is_corner, -1))
    points = np.stack([ring, ring + edges / 2], axis=1)[np.stack([is_corner, needs_middle], axis=1)]
    # The first point is always kept, so it should be one that sticks out.
    return np.roll(points, -np.hypot(*(points - points.mean(axis=0)).T).argmax(), axis=0)


def _distances(points: Ring, starts: Ring, ends: Ring) -> NDArray[np.float64]:
    """Measure the distance from each point to its own line segment."""
    along, offset = ends - starts, points - starts
    share = (offset * along).sum(axis=1) / np.maximum((along**2).sum(axis=1), 1e-9)
    return np.hypot(*(offset - share.clip(0, 1)[:, None] * along).T)


def signed_area(ring: Ring) -> float:
    """Return a ring's area, which is positive if it turns from the x axis towards the y axis."""
    x, y = ring.T
    return float(x[:-1] @ y[1:] - y[:-1] @ x[1:] + x[-1] * y[0] - y[-1] * x[0]) / 2


def _wrong_pixels(rings: list[Ring], counts: bytes, size: tuple[int, int]) -> int:
    """Count the pixels in which a mask differs from what the rings draw by the even-odd rule."""
    drawn = coco_mask.frPyObjects([ring.ravel().tolist() for ring in rings], *size)
    masks = [counts, *(each["counts"] for each in drawn)]
    flips = np.concatenate([rle.expand(each).cumsum() for each in masks])
    return int(rle.expand(rle.encode_edges(flips, size))[1::2].sum())
