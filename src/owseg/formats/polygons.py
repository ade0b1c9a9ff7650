"""Polygons that follow a mask's pixel edges, and so lose nothing."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

Ring = NDArray[np.int64]
"""(N, 2) xy corners of a closed path. Pixel (0, 0) spans from (0, 0) to (1, 1)."""


def trace(mask: NDArray[np.bool_]) -> list[Ring]:
    """Give the outlines of a mask's pieces, clockwise, and of its holes, anticlockwise."""
    padded = np.pad(mask, 1).astype(np.int8)
    # 1 where the outline turns, and 2 where two pixels meet at a corner only.
    turns = np.abs(np.diff(np.diff(padded, axis=0), axis=1))
    corners = np.repeat(np.argwhere(turns), turns[turns > 0], axis=0)[:, ::-1]
    # Along a row, edges join the corners two by two. So they do down a column.
    by_column = np.argsort(corners[:, 0], kind="stable")
    above_or_below = np.empty(len(corners), np.int64)
    above_or_below[by_column] = by_column[np.arange(len(corners)) ^ 1]
    following = above_or_below.tolist()
    rings, is_used = [], np.zeros(len(corners), bool)
    for first in range(0, len(corners), 2):
        if is_used[first]:
            continue
        path = [first, first ^ 1]
        while (corner := following[path[-1]]) != first:
            path += [corner, corner ^ 1]
        is_used[path] = True
        x, y = corners[first]
        rings.append(corners[path] if padded[y + 1, x + 1] else corners[path[::-1]])
    return rings


def bridged(rings: list[Ring]) -> Ring:
    """Join rings into one, each by a line of no width to the nearest corner of those before it."""
    joined, *others = sorted(rings, key=len, reverse=True)
    for ring in others:
        distances, nearest = KDTree(ring).query(joined)
        at = int(distances.argmin())
        detour = np.roll(ring, -nearest[at], axis=0)
        joined = np.concatenate([joined[: at + 1], detour, detour[:1], joined[at:]])
    return joined


def pieces(top: int, left: int, crop: NDArray[np.bool_], tolerance: float | None = 0) -> list[Ring]:
    """Give one ring for each separate piece of a cropped mask, with its holes bridged."""
    labels, _ = ndimage.label(crop, structure=np.ones((3, 3)))
    return [
        bridged(trace(labels[rows, columns] == number))
        + np.array([left + columns.start, top + rows.start])
        for number, (rows, columns) in enumerate(ndimage.find_objects(labels), start=1)
    ]
