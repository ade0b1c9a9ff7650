"""A mask's outline as polygons: exact along its pixel edges, or simplified for editing."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from owseg.core.components import label_pieces
from owseg.formats.simplification import Ring, simplify

Indices = NDArray[np.int64]

MOST_RINGS, MOST_POINTS = 128, 2048
"""Up to these numbers, a mask's bridges are the shortest possible. Beyond them they are short."""


def one_polygon(top: int, left: int, crop: NDArray[np.bool_], tolerance: float | None = 0) -> Ring:
    """Outline a cropped mask with a single ring, in which pieces and holes are bridged."""
    rings = simplify(trace(crop), crop, tolerance)
    return bridged(list(rings.values())) + np.array([left, top])


def pieces(top: int, left: int, crop: NDArray[np.bool_], tolerance: float | None = 0) -> list[Ring]:
    """Outline each separate piece of a cropped mask with a ring, in which holes are bridged."""
    exact, by_piece = trace(crop), defaultdict(list)
    # A single ring is a single piece, so the mask can stand in for its labels.
    labels = label_pieces(crop)[0] if len(exact) > 1 else crop
    for index, ring in simplify(exact, crop, tolerance).items():
        by_piece[labels[_pixel_inside(exact[index])]].append(ring)
    return [bridged(rings) + np.array([left, top]) for rings in by_piece.values()]


def trace(mask: NDArray[np.bool_]) -> list[Ring]:
    """Return the outlines of a mask's pieces, clockwise, and of its holes, anticlockwise."""
    padded = np.zeros(np.add(mask.shape, 2), np.int8)
    padded[1:-1, 1:-1] = mask
    # This is 1 where the outline turns, and 2 where two pixels meet at a corner only.
    turns = np.abs(np.diff(np.diff(padded, axis=0), axis=1))
    places = np.flatnonzero(turns > 0)
    corners = np.column_stack(np.divmod(places.repeat(turns.flat[places]), turns.shape[1])[::-1])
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
    """Join rings into one by short lines, each walked there and back."""
    if len(rings) == 1:
        return rings[0]
    points = np.concatenate(rings)
    lengths = np.array([len(ring) for ring in rings])
    ends = lengths.cumsum()
    following = np.arange(1, len(points) + 1)
    following[ends - 1] = ends - lengths
    # Each bridge adds a copy of both its ends, so that the walk passes through them twice.
    successor, source = following.tolist(), list(range(len(points)))
    for a, b in _bridges(points @ [1, 1j], np.split(np.arange(len(points)), ends[:-1])):
        successor += [successor[a], successor[b]]
        source += [a, b]
        successor[a], successor[b] = len(source) - 1, len(source) - 2
    walk = [0]
    while step := successor[walk[-1]]:
        walk.append(step)
    return points[np.array(source)[walk]]


def _bridges(points: NDArray[np.complex128], rings: list[Indices]) -> list[tuple[int, int]]:
    """Return pairs of indices into `points` (x + iy), whose lines join the rings into a tree.

    Very many rings are halved along their longer extent, so that the time does not grow with the
    square of their number.
    """
    if len(rings) <= MOST_RINGS:
        return _spanning_tree(points, rings)
    places = points[[ring[0] for ring in rings]]
    order = np.argsort(max(places.real, places.imag, key=np.ptp), kind="stable")
    one, other = ([rings[i] for i in half] for half in np.array_split(order, 2))
    between = _spanning_tree(points, [np.concatenate(one), np.concatenate(other)])
    return _bridges(points, one) + _bridges(points, other) + between


def _spanning_tree(points: NDArray[np.complex128], rings: list[Indices]) -> list[tuple[int, int]]:
    """Find the shortest such lines by Prim's algorithm, among a sample of very many points."""
    step = 1 + sum(map(len, rings)) // MOST_POINTS
    rings = [ring[::step] for ring in rings]
    joined, waiting = rings[0], np.concatenate(rings[1:])
    ring_of = np.repeat(np.arange(1, len(rings)), [len(ring) for ring in rings[1:]])
    shortest, partners = np.full(len(waiting), np.inf), np.zeros_like(waiting)
    lines = []
    while len(waiting):
        distances = np.abs(points[waiting, None] - points[joined])
        nearest = distances.min(axis=1)
        partners = np.where(nearest < shortest, joined[distances.argmin(axis=1)], partners)
        shortest = np.minimum(nearest, shortest)
        best = shortest.argmin()
        lines.append((int(partners[best]), int(waiting[best])))
        joined, stays = rings[ring_of[best]], ring_of != ring_of[best]
        waiting, ring_of = waiting[stays], ring_of[stays]
        shortest, partners = shortest[stays], partners[stays]
    return lines
