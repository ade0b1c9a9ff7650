"""Masks as networks predict them: a small grid of logits over a region of the image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from owseg.core.drawing import OUTSIDE, draw_masks, enlarged_region
from owseg.core.images import box_scale
from owseg.core.masks import Masks
from owseg.core.types import Size

ROI_BORDER = 2
"""Cells around an R-CNN's mask, so that a pixel which its box half covers can be drawn."""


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
    def from_cells(
        cls,
        cells: NDArray[np.float32],
        layout: NDArray[np.int64],
        regions: NDArray[np.float32],
        scores: NDArray[np.float32],
    ) -> "Candidates":
        """Lay each mask of `CellOutputs` out as one grid."""
        logits = []
        for first, rows, columns in layout.tolist():
            grid = cells[first : first + rows * columns].reshape(rows, columns, *cells.shape[1:])
            logits.append(grid.swapaxes(1, 2).reshape(rows * cells.shape[1], -1))
        return cls(logits, regions, scores)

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
            top, left, own = enlarged_region(grid, region, (height, width))
            window = union[top : top + own.shape[0], left : left + own.shape[1]]
            np.maximum(window, own, out=window)
        regions = np.array([[*start, *np.add(start, (width, height))]], np.float32)
        if (boxes := self.head_boxes) is not None:
            boxes = np.array([[*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)]])
        return Candidates([union], regions, self.scores.mean(keepdims=True), boxes)

    def masks(self, input_size: Size, size: Size) -> Masks:
        """Enlarge the logits to an image of `size`, then threshold and encode them."""
        regions = self.regions * box_scale(input_size, size)
        return Masks(tuple(draw_masks(self.logits, regions, size)), size)


Stage = Candidates | NDArray[np.float32]
"""A step on the way to an answer: masks, or a map from 0 to 1 that covers the input."""


def _span(flags: NDArray[np.bool_]) -> tuple[int, int]:
    """Return the start and stop of the true flags, with a cell to spare for interpolating."""
    indices = np.flatnonzero(flags)
    return (max(indices[0] - 1, 0), min(indices[-1] + 2, len(flags))) if len(indices) else (0, 1)
