"""Felzenszwalb and Huttenlocher's graph-based segmentation (2004)."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from owseg.bottom_up.compiling import compiled
from owseg.bottom_up.partition import Partition

STEPS = 128
"""Colour distances are rounded to this many steps per grey level, to allow a counting sort.

The merge threshold of a very large flat region is below one step, so it may come out in pieces.
"""


def segment(
    pixels: NDArray[np.uint8], scales: Sequence[float], sigma: float = 0.8, min_size: int = 10
) -> Iterator[Partition]:
    """Divide an (H, W, 3) image once for each scale. A larger one gives larger regions."""
    smooth = ndimage.gaussian_filter(pixels.astype(np.float32), (sigma, sigma, 0))
    ends, weights = _sorted_edges(smooth)
    for scale in scales:
        labels = _merge(ends, weights, smooth[..., 0].size, float(scale * STEPS), min_size)
        yield Partition(labels.reshape(pixels.shape[:2]))


@compiled
def _sorted_edges(image: NDArray[np.float32]) -> tuple[NDArray[np.uint32], NDArray[np.uint16]]:
    """Join each pixel to its eight neighbours, and return the edges in order of their weights."""
    height, width, channels = image.shape
    ends = np.empty((4 * height * width, 2), np.uint32)
    weights = np.empty(len(ends), np.uint16)
    offsets = np.zeros(2**16 + 1, np.int64)
    count = 0
    for y in range(height):
        for x in range(width):
            for v, u in ((y, x + 1), (y + 1, x - 1), (y + 1, x), (y + 1, x + 1)):
                if v < height and 0 <= u < width:
                    squared = 0.0
                    for channel in range(channels):
                        squared += (image[y, x, channel] - image[v, u, channel]) ** 2
                    weights[count] = np.sqrt(squared) * STEPS + 0.5
                    ends[count, 0], ends[count, 1] = y * width + x, v * width + u
                    offsets[weights[count] + 1] += 1
                    count += 1
    offsets = offsets.cumsum()
    sorted_ends, sorted_weights = np.empty_like(ends[:count]), np.empty_like(weights[:count])
    for edge in range(count):
        offset = offsets[weights[edge]]
        offsets[weights[edge]] += 1
        sorted_ends[offset, 0], sorted_ends[offset, 1] = ends[edge, 0], ends[edge, 1]
        sorted_weights[offset] = weights[edge]
    return sorted_ends, sorted_weights


@compiled
def _merge(
    ends: NDArray[np.uint32], weights: NDArray[np.uint16], pixels: int, scale: float, min_size: int
) -> NDArray[np.int32]:
    parents = np.arange(pixels, dtype=np.uint32)
    sizes = np.ones(pixels, np.int32)
    limits = np.full(pixels, scale, np.float32)
    waiting = np.arange(len(ends), dtype=np.uint32)

    def root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    # The second pass takes the edges that the first refused, and only absorbs small regions.
    for is_first in (True, False):
        refused = 0
        for edge in waiting:
            a, b = root(ends[edge, 0]), root(ends[edge, 1])
            if a == b:
                continue
            if sizes[a] < sizes[b]:
                a, b = b, a
            is_similar = weights[edge] < min(limits[a], limits[b])
            if is_similar if is_first else sizes[b] < min_size:
                parents[b] = a
                sizes[a] += sizes[b]
                limits[a] = weights[edge] + scale / sizes[a]
            else:
                waiting[refused] = edge
                refused += 1
        waiting = waiting[:refused]
    numbers = (parents == np.arange(pixels)).cumsum() - 1
    labels = np.empty(pixels, np.int32)
    for pixel in range(pixels):
        labels[pixel] = numbers[root(parents[pixel])]
    return labels
