"""A mask's outline as polygons: exact along its pixel edges, or simplified for editing."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.spatial import Delaunay

from owseg.formats.simplification import Ring, simplify


def one_polygon(top: int, left: int, crop: NDArray[np.bool_], tolerance: float | None = 0) -> Ring:
    """Outline a cropped mask with a single ring, in which pieces and holes are bridged."""
    rings = simplify(trace(crop), crop, tolerance)
    return bridged(list(rings.values())) + np.array([left, top])


def pieces(top: int, left: int, crop: NDArray[np.bool_], tolerance: float | None = 0) -> list[Ring]:
    """Outline each separate piece of a cropped mask with a ring, in which holes are bridged."""
    labels, _ = ndimage.label(crop, structure=np.ones((3, 3)))
    exact, by_piece = trace(crop), defaultdict(list)
    for index, ring in simplify(exact, crop, tolerance).items():
        by_piece[labels[_pixel_inside(exact[index])]].append(ring)
    return [bridged(rings) + np.array([left, top]) for rings in by_piece.values()]


def trace(mask: NDArray[np.bool_]) -> list[Ring]:
    """Return the outlines of a mask's pieces, clockwise, and of its holes, anticlockwise."""
    padded = np.pad(mask, 1).astype(np.int8)
    # This is 1 where the outline turns, and 2 where two pixels meet at a corner only.
    turns = np.abs(np.diff(np.diff(padded, axis=0), axis=1))
    corners = np.repeat(np.argwhere(turns), turns[turns > 0], axis=0)[:, ::-1]
    # The corners of a row pair up into horizontal edges, and those of a column into vertical ones.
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


def _pixel_inside(ring: Ring) -> tuple[int, int]:
    """Return the (row, column) of the mask's pixel to the right of a traced ring's first edge."""
    (x, y), (dx, dy) = ring[0], np.sign(ring[1] - ring[0])
    return int(y + (dy + dx - 1) // 2), int(x + (dx - dy - 1) // 2)


def bridged(rings: list[Ring]) -> Ring:
    """Join rings into one by the shortest set of lines, each walked there and back."""
    if len(rings) == 1:
        return rings[0]
    points = np.concatenate(rings)
    lengths = np.array([len(ring) for ring in rings])
    ends = lengths.cumsum()
    following = np.arange(1, len(points) + 1)
    following[ends - 1] = ends - lengths
    # Each bridge adds a copy of both its ends, so that the walk passes through them twice.
    successor, source = following.tolist(), list(range(len(points)))
    for a, b in _bridges(points, np.repeat(np.arange(len(rings)), lengths)).tolist():
        successor += [successor[a], successor[b]]
        source += [a, b]
        successor[a], successor[b] = len(source) - 1, len(source) - 2
    walk = [0]
    while step := successor[walk[-1]]:
        walk.append(step)
    return points[np.array(source)[walk]]


def _bridges(points: NDArray[Any], ring_of: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return (R - 1, 2) indices of points, whose lines are a minimum spanning tree of R rings.

    Such a tree uses only edges of the Delaunay triangulation, which has three for each point.
    """
    # "QJ" keeps the points that coincide or lie on one circle, as pixel corners do.
    triangles = Delaunay(points, qhull_options="QJ Qbb").simplices
    edges = np.sort(np.stack([triangles, np.roll(triangles, 1, axis=1)], -1).reshape(-1, 2))
    edges = edges[ring_of[edges[:, 0]] != ring_of[edges[:, 1]]]
    edges = edges[
        np.argsort(np.hypot(*(points[edges[:, 0]] - points[edges[:, 1]]).T), kind="stable")
    ]
    count = ring_of[-1] + 1
    pairs, shortest = np.unique(ring_of[edges] @ [count, 1], return_index=True)
    # An edge's rank serves as its weight, which tells afterwards which edges were chosen.
    graph = sparse.csr_matrix((shortest + 1, np.divmod(pairs, count)), shape=(count, count))
    return edges[sparse.csgraph.minimum_spanning_tree(graph).data.astype(np.int64) - 1]
