"""Drawing small grids of logits over regions of an image, as run-length masks.

A grid is enlarged bilinearly and cut at zero. No pixel is computed for that: it is enough to solve
for where the outline crosses each column of pixels, which is done for many masks at once.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core import rle
from owseg.core.components import connected_groups, touching_runs
from owseg.core.types import Size

OUTSIDE = -4.0
"""The logit of the cells that are known to lie outside a mask."""

SPECK_SHARE = 0.05
"""A detached piece below this share of a mask's largest piece is noise, and would spoil its box."""

LEAST_SOLVED_ZOOM = 2
"""With fewer pixels to a cell, the pixels are few and may average cells, so Pillow draws them."""

COLUMNS_AT_ONCE, LEAST_WIDTH = 8192, 128
"""Memory grows with the columns of pixels that are drawn together, so wide masks go in few."""

Logits = NDArray[np.float32]


def draw_masks(
    grids: Sequence[Logits], regions: NDArray[np.floating], size: Size
) -> Iterator[bytes]:
    """Encode the mask of each grid, which spans one of (N, 4) xyxy regions, without its specks."""
    batches = np.maximum(regions[:, 2] - regions[:, 0], LEAST_WIDTH).cumsum() // COLUMNS_AT_ONCE
    starts = np.unique(batches, return_index=True)[1].tolist()
    for start, stop in pairwise([*starts, len(grids)]):
        some = slice(start, stop)
        packed = _PackedGrids(grids[some])
        packed.remove_specks()
        flips = packed.flips(regions[some].astype(np.float64), size)
        for i, (region, own) in enumerate(zip(regions[some], flips, strict=True)):
            grid = packed.grid(i)
            width, height = region[2] - region[0], region[3] - region[1]
            if min(width / grid.shape[1], height / grid.shape[0]) >= LEAST_SOLVED_ZOOM:
                yield rle.encode_edges(own, size)
            else:
                top, left, pixels = enlarged_region(grid, region, size)
                yield rle.encode_crop(pixels > 0, top, left, size)


class _PackedGrids:
    """Grids of any shapes in one flat array, each row by row, within a border of `OUTSIDE`."""

    def __init__(self, grids: Sequence[Logits]) -> None:
        self.rows, self.columns = np.array([grid.shape for grid in grids]).T
        self.lengths = (self.rows + 2) * (self.columns + 2)
        self.starts = self.lengths.cumsum() - self.lengths
        self.logits = np.full(self.lengths.sum(), OUTSIDE, np.float32)
        for i, grid in enumerate(grids):
            self.grid(i)[:] = grid

    def grid(self, i: int) -> Logits:
        own = self.logits[self.starts[i] : self.starts[i] + self.lengths[i]]
        return own.reshape(self.rows[i] + 2, -1)[1:-1, 1:-1]

    def remove_specks(self) -> None:
        """Negate the logits of each piece that is tiny beside its mask's largest."""
        starts, stops = np.flatnonzero(np.diff(self.logits > 0)).reshape(-1, 2).T
        owners, lengths = self.starts.searchsorted(starts, "right") - 1, stops - starts
        pieces = connected_groups(
            len(starts), touching_runs(starts, stops, self.columns[owners] + 2)
        )
        areas, largest = np.bincount(pieces, lengths)[pieces], np.zeros(len(self.starts))
        np.maximum.at(largest, owners, areas)
        is_speck = areas < SPECK_SHARE * largest[owners]
        self.logits[_ranges(starts[is_speck] + 1, lengths[is_speck])] *= -1

    def flips(self, regions: NDArray[np.float64], size: Size) -> list[NDArray[np.int64]]:
        """Return the pixels, counted column by column, at which each mask begins or ends."""
        # The outline lies in the squares of 2 x 2 cells whose logits differ in sign.
        inside = self.logits > 0
        below = inside.take(
            np.arange(len(inside)) + (self.columns + 2).repeat(self.lengths), mode="clip"
        )
        differs = inside != below
        squares = np.flatnonzero(differs[:-1] | differs[1:] | (inside[:-1] != inside[1:]))
        mask = self.starts.searchsorted(squares, "right") - 1
        row, column = np.divmod(squares - self.starts[mask], self.columns[mask] + 2)
        is_own = (row <= self.rows[mask]) & (column <= self.columns[mask])
        mask, row, column = mask[is_own], row[is_own], column[is_own]

        # Each square is crossed by the columns of pixels between the centres of its cells.
        x0, y0, x1, y1 = regions.T
        cell_width, cell_height = (x1 - x0) / self.columns, (y1 - y0) / self.rows
        left, top = np.ceil(regions[:, :2] - 1e-3).clip(0).T
        right, bottom = np.minimum(np.floor(regions[:, 2:] + 1e-3), size[::-1]).T
        first, stop = (
            np.ceil(x0[mask] + (column + side) * cell_width[mask] - 0.5).clip(
                left[mask], right[mask]
            )
            for side in (-0.5, 0.5)
        )
        counts = (stop - first).astype(np.int64)
        x = _ranges(first.astype(np.int64), counts)
        row_start = self.starts[mask] + row * (self.columns[mask] + 2)
        # Beyond the outer cells' centres, a logit is that of the outer cell.
        ends = (
            row_start + np.maximum(column, 1),
            row_start + np.minimum(column + 1, self.columns[mask]),
        )
        corners = [self.logits[end + step] for step in (0, self.columns[mask] + 2) for end in ends]
        a, b, c, d, mask, row, column = (v.repeat(counts) for v in (*corners, mask, row, column))
        share = ((x + 0.5 - x0[mask]) / cell_width[mask] + 0.5 - column).clip(0, 1)
        upper, lower = a + share * (b - a), c + share * (d - c)
        crosses = np.flatnonzero((upper > 0) != (lower > 0))
        x, mask, row, upper, lower = (each[crosses] for each in (x, mask, row, upper, lower))

        # A mask that reaches the top or bottom of its region ends there.
        is_inner = (row > 0) & (row < self.rows[mask])
        cells = row + np.where(is_inner, upper / (upper - lower) - 0.5, 0)
        y = y0[mask] + cells * cell_height[mask] - 0.5
        # A pixel whose logit is exactly zero is outside.
        y = np.where(is_inner & (lower > 0), np.floor(y) + 1, np.ceil(y))
        y = y.clip(top[mask], bottom[mask])
        flips = x * size[0] + y.astype(np.int64)
        return np.split(flips, mask.searchsorted(np.arange(1, len(regions))))


def _ranges(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Join the ranges that have these starts and lengths."""
    return np.arange(lengths.sum()) + (starts - (lengths.cumsum() - lengths)).repeat(lengths)


def _pixel_span(low: float, high: float, length: int) -> tuple[int, int]:
    """Return the start and stop of a region's whole pixels along one axis. Only those are drawn."""
    return max(math.ceil(low - 1e-3), 0), min(math.floor(high + 1e-3), length)


def enlarged_region(
    logits: NDArray[np.float32], region: NDArray[np.floating], size: Size
) -> tuple[int, int, NDArray[np.float32]]:
    """Return (top, left, a logit for each pixel) of the part of a region within an image."""
    # This runs for every mask, and on four numbers Python is several times as fast as NumPy.
    (x0, y0, x1, y1), (rows, columns) = region.tolist(), logits.shape
    (left, right), (top, bottom) = _pixel_span(x0, x1, size[1]), _pixel_span(y0, y1, size[0])
    if right <= left or bottom <= top:
        return 0, 0, np.zeros((0, 0), np.float32)
    source = (
        max((left - x0) / (x1 - x0), 0) * columns,
        max((top - y0) / (y1 - y0), 0) * rows,
        min((right - x0) / (x1 - x0), 1) * columns,
        min((bottom - y0) / (y1 - y0), 1) * rows,
    )
    shape = (right - left, bottom - top)
    enlarged = Image.fromarray(logits).resize(shape, Image.Resampling.BILINEAR, source)
    return top, left, np.asarray(enlarged)
