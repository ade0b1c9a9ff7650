"""Masks as networks predict them: a small grid of logits over a region of the image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core import rle
from owseg.core.components import label_pieces
from owseg.core.images import box_scale
from owseg.core.masks import Masks
from owseg.core.types import Size

OUTSIDE = -4.0
"""The logit of the cells that are known to lie outside a mask."""

SPECK_SHARE = 0.05
"""A detached piece below this share of a mask's largest piece is noise, and would spoil its box."""

MOST_DRAWN_ZOOM = 8
"""Beyond this many pixels to a cell, finding a mask's outline is faster than drawing its pixels."""

ROI_BORDER = 2
"""Cells around an R-CNN's mask, so that a pixel which its box half covers can be drawn."""

Array = TypeVar("Array")


class GridOutputs(NamedTuple, Generic[Array]):
    """An image's masks as (N, h, w) logits that each span the whole input, with (N,) scores."""

    logits: Array
    scores: Array


class RegionOutputs(NamedTuple, Generic[Array]):
    """An image's masks as (N, h, w) logits that span (N, 4) xyxy regions, with (N,) scores."""

    logits: Array
    regions: Array
    scores: Array


class CellOutputs(NamedTuple, Generic[Array]):
    """N masks that are each a grid of square cells, whose grids differ in shape.

    Attributes:
        cells: (N, L, S, S) logits of each mask's cells, row by row, and then padding.
        grids: (N, 2) each mask's rows and columns of cells.
        regions: (N, 4) the xyxy pixels that it spans.
        scores: (N,) estimates of its IoU.
    """

    cells: Array
    grids: Array
    regions: Array
    scores: Array


class BoxOutputs(NamedTuple, Generic[Array]):
    """An image's (N, 4) boxes and (N,) scores, with the maps from which a head decodes masks."""

    boxes: Array
    scores: Array
    maps: Sequence[Array]


Outputs = GridOutputs[Array] | RegionOutputs[Array] | BoxOutputs[Array]
"""What an exported graph may return. The fields' names are those of its outputs."""


@dataclass(frozen=True)
class Candidates:
    """A network's N scored masks for one image, in the frame of its input.

    Attributes:
        logits: N grids, of any shapes.
        regions: (N, 4) xyxy pixels that each grid spans.
        scores: (N,) from 0 to 1.
        head_boxes: (N, 4) the boxes that an R-CNN's box head gave, and NaN for any other mask.
    """

    logits: Sequence[NDArray[np.float32]]
    regions: NDArray[np.floating]
    scores: NDArray[np.float32]
    head_boxes: NDArray[np.floating] | None = None

    @classmethod
    def from_rois(
        cls, logits: NDArray[np.float32], regions: NDArray[np.float32], scores: NDArray[np.float32]
    ) -> "Candidates":
        """Take an R-CNN's (N, S, S) logits, which span each box and `ROI_BORDER` cells around."""
        border = (regions[:, 2:] - regions[:, :2]) * ROI_BORDER / logits.shape[1]
        return cls(list(logits), regions, scores, regions + np.hstack([border, -border]))

    @classmethod
    def from_grids(
        cls, logits: NDArray[np.float32], stride: int, scores: NDArray[np.float32]
    ) -> "Candidates":
        """Cut (N, h, w) logits of the whole input down to the cells around each mask."""
        crops, regions = [], np.zeros((len(logits), 4), np.float32)
        for grid, region in zip(logits, regions, strict=True):
            (top, bottom), (left, right) = (_span((grid > -1).any(axis=i)) for i in (1, 0))
            crops.append(grid[top:bottom, left:right].copy())
            region[:] = left, top, right, bottom
        return cls(crops, regions * stride, scores)

    @classmethod
    def joined(cls, some: Sequence["Candidates"]) -> "Candidates":
        has_boxes = any(each.head_boxes is not None for each in some)
        return cls(
            [grid for each in some for grid in each.logits],
            np.concatenate([each.regions for each in some]),
            np.concatenate([each.scores for each in some]),
            np.concatenate([each._boxes_or_nan() for each in some]) if has_boxes else None,
        )

    def _boxes_or_nan(self) -> NDArray[np.floating]:
        return (
            np.full((len(self.scores), 4), np.nan) if self.head_boxes is None else self.head_boxes
        )

    def stability(self) -> NDArray[np.float64]:
        """Return each mask's area at a logit of 1 over its area at -1. A sharp one is near 1."""
        return np.array([(grid > 1).sum() / max((grid > -1).sum(), 1) for grid in self.logits])

    def where(self, wanted: NDArray[np.bool_]) -> "Candidates":
        return self[np.flatnonzero(wanted).tolist()]

    def __getitem__(self, index: Sequence[int]) -> "Candidates":
        chosen = list(index)
        boxes = None if self.head_boxes is None else self.head_boxes[chosen]
        return Candidates(
            [self.logits[i] for i in chosen], self.regions[chosen], self.scores[chosen], boxes
        )

    def best(self, count: int) -> "Candidates":
        """Return the highest-scoring masks that are not empty."""
        order = np.argsort(-self.scores, kind="stable").tolist()
        return self[[i for i in order if self.logits[i].max() > 0][:count]]

    def with_unions(self, groups: Sequence[Sequence[int]]) -> "Candidates":
        """Append the union of each group of masks, with the mean of their scores."""
        return Candidates.joined([self, *(self[group]._union() for group in groups)])

    def _union(self) -> "Candidates":
        start = np.floor(self.regions[:, :2].min(axis=0))
        width, height = np.ceil(self.regions[:, 2:].max(axis=0) - start).astype(int)
        union = np.full((height, width), OUTSIDE, np.float32)
        for grid, region in zip(self.logits, self.regions - np.tile(start, 2), strict=True):
            top, left, own = _enlarged(grid, region, (height, width))
            window = union[top : top + own.shape[0], left : left + own.shape[1]]
            np.maximum(window, own, out=window)
        regions = np.array([[*start, *np.add(start, (width, height))]], np.float32)
        if (boxes := self.head_boxes) is not None:
            boxes = np.array([[*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)]])
        return Candidates([union], regions, self.scores.mean(keepdims=True), boxes)

    def masks(self, input_size: Size, size: Size) -> Masks:
        """Enlarge the logits to an image of `size`, then threshold and encode them."""
        scale = box_scale(input_size, size)
        pairs = zip(self.logits, self.regions * scale, strict=True)
        return Masks(tuple(_paste(_despeckled(grid), box, size) for grid, box in pairs), size)


Stage = Candidates | NDArray[np.float32]
"""A step on the way to an answer: masks, or a map from 0 to 1 that covers the input."""


def joined_cells(cells: NDArray[np.float32], rows: int, columns: int) -> NDArray[np.float32]:
    """Lay the first of (L, S, S) cells out as a (rows * S, columns * S) grid of logits."""
    grid = cells[: rows * columns].reshape(rows, columns, *cells.shape[1:])
    return grid.swapaxes(1, 2).reshape(rows * cells.shape[1], -1)


def _span(flags: NDArray[np.bool_]) -> tuple[int, int]:
    """Return the start and stop of the true flags, with a cell to spare for interpolating."""
    indices = np.flatnonzero(flags)
    return (max(indices[0] - 1, 0), min(indices[-1] + 2, len(flags))) if len(indices) else (0, 1)


def _despeckled(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    pieces, count = label_pieces(logits > 0)
    if count < 2:
        return logits
    areas = np.bincount(pieces.ravel())
    is_speck = (pieces > 0) & (areas[pieces] < SPECK_SHARE * areas[1:].max())
    return np.where(is_speck, -logits, logits)


def _paste(logits: NDArray[np.float32], region: NDArray[np.float64], size: Size) -> bytes:
    if min(region[3], size[0]) - max(region[1], 0) > MOST_DRAWN_ZOOM * len(logits):
        return _paste_by_crossings(logits, region, size)
    top, left, enlarged = _enlarged(logits, region, size)
    return rle.encode_crop(enlarged > 0, top, left, size)


def _paste_by_crossings(
    logits: NDArray[np.float32], region: NDArray[np.float64], size: Size
) -> bytes:
    """Enlarge only the width, and solve for the rows at which each column's logit crosses zero."""
    rows = len(logits)
    _, left, wide = _enlarged(logits, np.array([region[0], 0, region[2], rows]), (rows, size[1]))
    top, bottom = _pixel_span(region[1], region[3], size[0])
    # A negative logit beyond each end closes the runs that reach the region's border.
    columns = np.pad(wide.T, ((0, 0), (1, 1)), constant_values=OUTSIDE)
    column, row = np.nonzero(np.diff(columns > 0, axis=1))
    is_inner = (row > 0) & (row < rows)
    above, below = (columns[column[is_inner], row[is_inner] + step] for step in (0, 1))
    cells = row.astype(np.float64)
    cells[is_inner] += above / (above - below) - 0.5
    y = np.ceil(region[1] + cells * (region[3] - region[1]) / rows - 0.5).clip(top, bottom)
    return rle.encode_edges((column + left) * size[0] + y.astype(np.int64), size)


def _pixel_span(low: float, high: float, length: int) -> tuple[int, int]:
    """Return the start and stop of a region's whole pixels along one axis. Only those are drawn."""
    return max(math.ceil(low - 1e-3), 0), min(math.floor(high + 1e-3), length)


def _enlarged(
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
