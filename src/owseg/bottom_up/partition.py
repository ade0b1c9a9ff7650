"""An image divided into regions. Every part is a set of them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.bottom_up.compiling import compiled
from owseg.core import rle
from owseg.core.drawing import OUTSIDE
from owseg.core.regions import Candidates
from owseg.core.types import Size

WORKING_PIXELS = 640 * 640
"""Larger photos are shrunk to this before they are divided, so that all cost about the same."""

Ints = NDArray[np.int64]


def working_pixels(photo: Image.Image) -> NDArray[np.uint8]:
    """Return an RGB photo as an (H, W, 3) array of at most about `WORKING_PIXELS`."""
    scale = min(1, math.sqrt(WORKING_PIXELS / (photo.width * photo.height)))
    width, height = (max(1, round(side * scale)) for side in photo.size)
    return np.array(photo.resize((width, height), Image.Resampling.BICUBIC))


@dataclass(frozen=True)
class Borders:
    """The E pairs of regions that touch.

    Attributes:
        pairs: (E, 2) regions, the lower number first.
        lengths: (E,) how many pixel sides they share.
        strengths: (E,) the sum of a contour map over those sides.
    """

    pairs: Ints
    lengths: NDArray[np.float64]
    strengths: NDArray[np.float64]


@dataclass(frozen=True)
class Partition:
    """An (H, W) map in which every number from 0 to `count` - 1 is a region."""

    labels: NDArray[np.int32]

    @cached_property
    def count(self) -> int:
        return int(self.labels.max()) + 1

    @cached_property
    def areas(self) -> Ints:
        return np.bincount(self.labels.ravel())

    @cached_property
    def boxes(self) -> Ints:
        return _boxes(self.labels, self.count)

    def borders(self, contours: NDArray[np.float32] | None = None) -> Borders:
        """List the regions that touch, with the strength of (H, W) `contours` between them."""
        if contours is None:
            contours = np.zeros(self.labels.shape, np.float32)
        codes, strengths = _differing_sides(self.labels, self.count, contours)
        unique, which, lengths = np.unique(codes, return_inverse=True, return_counts=True)
        sums = np.bincount(which, strengths, len(unique)).astype(np.float64)
        return Borders(
            np.column_stack(np.divmod(unique, self.count)), lengths.astype(np.float64), sums
        )

    def histograms(self, bins: NDArray[np.uint8], width: int) -> NDArray[np.float32]:
        """Count (H, W, C) bin numbers below `width` into (regions, C * width), summing to 1."""
        counts = _count_bins(self.labels, self.count, bins, width)
        return counts / counts.sum(axis=1, keepdims=True)

    def candidates(
        self, members: NDArray[np.bool_], size: Size, scores: NDArray[np.float64]
    ) -> Candidates:
        """Return the union of each row of (N, regions) `members` as logits in a frame of `size`."""
        logits, regions = [], np.zeros((len(members), 4), np.float32)
        for own, region in zip(members, regions, strict=True):
            left, top = (self.boxes[own, :2].min(axis=0) - 1).clip(0)
            right, bottom = self.boxes[own, 2:].max(axis=0) + 1
            inside = own[self.labels[top:bottom, left:right]]
            logits.append(np.where(inside, -OUTSIDE, OUTSIDE).astype(np.float32))
            region[:] = left, top, left + inside.shape[1], top + inside.shape[0]
        return Candidates(logits, regions * (size[0] / len(self.labels)), scores.astype(np.float32))

    def encode(self, members: NDArray[np.bool_], size: Size) -> list[bytes]:
        """Encode the union of each row of (N, regions) `members`, for an image of `size`."""
        height, width = self.labels.shape
        is_start = np.diff(self.labels.T, axis=1, prepend=-1) != 0
        columns, rows = np.nonzero(is_start)
        # Each pixel of the image takes the label under its centre.
        tops = np.ceil(rows * size[0] / height - 0.5).astype(np.int64)
        sources = ((np.arange(size[1]) + 0.5) * width / size[1]).astype(np.int64)
        firsts = np.searchsorted(columns, np.arange(width + 1))
        regions = self.labels[rows, columns]
        return [
            rle.compress(_runs(own, self.boxes, regions, tops, firsts, sources, size[0]), size)
            for own in members
        ]


@compiled
def _boxes(labels: NDArray[np.int32], count: int) -> Ints:
    height, width = labels.shape
    boxes = np.zeros((count, 4), np.int64)
    boxes[:, 0], boxes[:, 1] = width, height
    for y in range(height):
        for x in range(width):
            i = labels[y, x]
            boxes[i, 0], boxes[i, 1] = min(boxes[i, 0], x), min(boxes[i, 1], y)
            boxes[i, 2], boxes[i, 3] = max(boxes[i, 2], x + 1), y + 1
    return boxes


@compiled
def _differing_sides(
    labels: NDArray[np.int32], count: int, contours: NDArray[np.float32]
) -> tuple[Ints, NDArray[np.float32]]:
    height, width = labels.shape
    codes = np.empty(2 * labels.size, np.int64)
    strengths = np.empty(2 * labels.size, np.float32)
    found = 0
    for y in range(height):
        for x in range(width):
            for v, u in ((y, min(x + 1, width - 1)), (min(y + 1, height - 1), x)):
                a, b = labels[y, x], labels[v, u]
                if a != b:
                    codes[found] = min(a, b) * count + max(a, b)
                    strengths[found] = max(contours[y, x], contours[v, u])
                    found += 1
    return codes[:found], strengths[:found]


@compiled
def _count_bins(
    labels: NDArray[np.int32], count: int, bins: NDArray[np.uint8], width: int
) -> NDArray[np.float32]:
    counts = np.zeros((count, bins.shape[2] * width), np.float32)
    for y in range(bins.shape[0]):
        for x in range(bins.shape[1]):
            for channel in range(bins.shape[2]):
                counts[labels[y, x], channel * width + bins[y, x, channel]] += 1
    return counts


@compiled
def _runs(
    is_member: NDArray[np.bool_],
    boxes: Ints,
    regions: NDArray[np.int32],
    tops: Ints,
    firsts: Ints,
    sources: Ints,
    height: int,
) -> Ints:
    """Return a mask's run lengths, given the runs of the label map, column after column."""
    own = boxes[is_member]
    left, right = own[:, 0].min(), own[:, 2].max()
    edges, inside = [0], False
    # One more column is read, to close a run that reaches the bottom of the box's last one.
    for x in range(np.searchsorted(sources, left), np.searchsorted(sources, right, "right")):
        for run in range(firsts[sources[x]], firsts[sources[x] + 1]):
            if is_member[regions[run]] != inside:
                inside = not inside
                edges.append(x * height + tops[run])
    edges.append(len(sources) * height)
    return np.diff(np.array(edges))
