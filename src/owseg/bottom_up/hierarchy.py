"""Merging neighbouring regions, the most alike first, until one is left."""

import heapq
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from owseg.bottom_up.compiling import compiled
from owseg.bottom_up.partition import Borders, Ints, Partition

Floats = NDArray[np.float64]

UNIT = 2**24
"""Histograms are held in fixed point, whose sums vectorise and are the same on every machine."""


@dataclass(frozen=True)
class Hierarchy:
    """A binary tree over L regions. Nodes 0 to L - 1 are those, and node L + i is merge i.

    Attributes:
        children: (L - 1, 2) the nodes of each merge.
        areas: (2L - 1,) each node's pixels.
        boxes: (2L - 1, 4) each node's xyxy box.
    """

    children: Ints
    areas: Ints
    boxes: Ints

    def members(self, nodes: Ints) -> NDArray[np.bool_]:
        """Return (nodes, L) flags for the regions that each node holds."""
        starts, counts = _spans(self.children)
        offsets = starts[: len(self.children) + 1] - starts[nodes, None]
        return (offsets >= 0) & (offsets < counts[nodes, None])

    def cut(self, count: int) -> NDArray[np.int32]:
        """Stop merging at `count` regions, and return the one that each of the L lies in."""
        leaves = len(self.children) + 1
        tops = np.arange(2 * leaves - 1)
        for merge in reversed(range(leaves - count)):
            tops[self.children[merge]] = tops[leaves + merge]
        return np.unique(tops[:leaves], return_inverse=True)[1].astype(np.int32)


def merge_regions(
    partition: Partition,
    borders: Borders,
    histograms: NDArray[np.float32],
    extent_weight: float,
) -> Hierarchy:
    """Build the hierarchy of a partition.

    The cost of merging two regions is the mean strength of their border, minus the intersection of
    their histograms, plus the weighted share of the image that their joint box covers. That share
    is the sum of selective search's size and fill terms.
    """
    edges = (borders.pairs, borders.lengths, borders.strengths)
    regions = (partition.areas, partition.boxes, (histograms * UNIT).astype(np.int32))
    return Hierarchy(*_merge(*edges, *regions, float(extent_weight)))


@compiled
def _merge(
    pairs: Ints,
    lengths: Floats,
    strengths: Floats,
    leaf_areas: Ints,
    leaf_boxes: Ints,
    leaf_histograms: NDArray[np.int32],
    extent_weight: float,
) -> tuple[Ints, Ints, Ints]:
    leaves, pixels = len(leaf_areas), leaf_areas.sum()
    areas = np.concatenate((leaf_areas, leaf_areas[1:]))
    boxes = np.concatenate((leaf_boxes, leaf_boxes[1:]))
    histograms = np.concatenate((leaf_histograms, leaf_histograms[1:]))
    children = np.zeros((leaves - 1, 2), np.int64)
    # As regions merge, their edges pass to the new node. One that joins another gets the length 0.
    pairs, lengths, strengths = pairs.copy(), lengths.copy(), strengths.copy()
    edges_of = [[0][:0] for _ in areas]  # Numba cannot infer the type of a plain [].
    for edge, side in np.ndindex(pairs.shape):
        edges_of[pairs[edge, side]].append(edge)

    def entry(edge: int) -> tuple[float, int, int]:
        a, b = pairs[edge, 0], pairs[edge, 1]
        width = max(boxes[a, 2], boxes[b, 2]) - min(boxes[a, 0], boxes[b, 0])
        height = max(boxes[a, 3], boxes[b, 3]) - min(boxes[a, 1], boxes[b, 1])
        extent = extent_weight * width * height / pixels
        return strengths[edge] / lengths[edge] - _intersection(histograms, a, b) + extent, a, b

    queue = [entry(edge) for edge in range(len(pairs))]
    heapq.heapify(queue)
    is_merged = np.zeros(len(areas), np.bool_)
    edge_to = np.full(len(areas), -1)
    for node in range(leaves, len(areas)):
        _, a, b = heapq.heappop(queue)
        while is_merged[a] or is_merged[b]:
            _, a, b = heapq.heappop(queue)
        is_merged[a] = is_merged[b] = True
        children[node - leaves, 0], children[node - leaves, 1] = a, b
        areas[node] = areas[a] + areas[b]
        for i in range(2):
            boxes[node, i] = min(boxes[a, i], boxes[b, i])
            boxes[node, i + 2] = max(boxes[a, i + 2], boxes[b, i + 2])
        share = areas[a] / areas[node]
        for i in range(histograms.shape[1]):
            histograms[node, i] = share * histograms[a, i] + (1 - share) * histograms[b, i]
        for child in (a, b):
            for edge in edges_of[child]:
                other = pairs[edge, 0] + pairs[edge, 1] - child
                if not lengths[edge] or is_merged[other]:
                    continue
                if edge_to[other] < 0:
                    edge_to[other] = edge
                    pairs[edge, 0], pairs[edge, 1] = other, node
                    edges_of[node].append(edge)
                else:
                    lengths[edge_to[other]] += lengths[edge]
                    strengths[edge_to[other]] += strengths[edge]
                    lengths[edge] = 0
        for edge in edges_of[node]:
            edge_to[pairs[edge, 0]] = -1
            heapq.heappush(queue, entry(edge))
    return children, areas, boxes


@compiled
def _intersection(histograms: NDArray[np.int32], a: int, b: int) -> float:
    total = 0
    for i in range(histograms.shape[1]):
        total += min(histograms[a, i], histograms[b, i])
    return total / UNIT


@compiled
def _spans(children: Ints) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Order the regions so that each node's are consecutive, and return its start and count."""
    leaves = len(children) + 1
    starts, counts = np.zeros(2 * leaves - 1, np.int32), np.ones(2 * leaves - 1, np.int32)
    for merge in range(leaves - 1):
        counts[leaves + merge] = counts[children[merge, 0]] + counts[children[merge, 1]]
    for merge in range(leaves - 2, -1, -1):
        a, b = children[merge, 0], children[merge, 1]
        starts[a], starts[b] = starts[leaves + merge], starts[leaves + merge] + counts[a]
    return starts, counts
