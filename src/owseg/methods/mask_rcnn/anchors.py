"""Anchor boxes, and which of them should find an object."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from owseg.core.types import Size
from owseg.nn.boxes import overlaps, sides

POSITIVE_IOU = 0.7
NEGATIVE_IOU = 0.3


@dataclass(frozen=True)
class AnchorGrid:
    """One anchor shape at every cell of a level.

    Attributes:
        columns: (W, 2) left and right edges.
        rows: (H, 2) top and bottom edges.
        cells: an anchor's width and height, in cells.
    """

    columns: Tensor
    rows: Tensor
    cells: tuple[float, float]

    @classmethod
    def of(cls, maps: Tensor, size: Size, side: float, aspect: float) -> "AnchorGrid":
        """Lay anchors with an area of `side` squared over the maps of an input of `size`."""
        edges, cells = [], []
        for axis, length in ((1, side / aspect**0.5), (0, side * aspect**0.5)):
            count = maps.shape[2 + axis]
            centres = (torch.arange(count, device=maps.device) + 0.5) * size[axis] / count
            edges.append(torch.stack([centres - length / 2, centres + length / 2], dim=1))
            cells.append(length * count / size[axis])
        return cls(edges[0], edges[1], (cells[0], cells[1]))

    def boxes(self) -> Tensor:
        """Return the (H * W, 4) anchors, row by row."""
        across, down = torch.broadcast_tensors(self.columns[None], self.rows[:, None])
        return torch.stack([across, down], dim=3).reshape(-1, 4)


class Overlaps:
    """How a grid's anchors overlap (B, T, 4) targets, which may be padded with zeros.

    With hundreds of parts, the table of all IoUs would cost more than the network. But an
    intersection is a width, which depends on the anchor's column alone, times a height, which
    depends on its row. So (B, T, W) `widths` and (B, T, H) `heights` hold all of it.
    """

    def __init__(self, grid: AnchorGrid, targets: Tensor) -> None:
        self.grid, flat = grid, targets.flatten(0, 1)
        self.widths = overlaps(flat[:, 0::2], grid.columns).unflatten(0, targets.shape[:2])
        self.heights = overlaps(flat[:, 1::2], grid.rows).unflatten(0, targets.shape[:2])
        self.areas = sides(targets).prod(dim=2) + grid.columns[0].diff() * grid.rows[0].diff()

    def by_target(self) -> Tensor:
        """Return each target's highest IoU with an anchor, as (B, T)."""
        shared = self.widths.amax(dim=2) * self.heights.amax(dim=2)
        return shared / (self.areas - shared)

    def by_anchor(self, least: float) -> Tensor:
        """Return each anchor's highest IoU, as (B, H * W). Values below `least` may be too low."""
        # The anchors that reach `least` lie within a window of (1 / least - 1) anchor sides.
        (widths, columns), (heights, rows) = (
            lengths.topk(min(lengths.shape[2], int((1 / least - 1) * cells) + 2), sorted=False)
            for lengths, cells in zip((self.widths, self.heights), self.grid.cells, strict=True)
        )
        shared = (heights[..., None] * widths[..., None, :]).flatten(2)
        iou = shared / (self.areas[..., None] - shared)
        anchors = rows[..., None] * len(self.grid.columns) + columns[..., None, :]
        highest = iou.new_zeros(len(iou), len(self.grid.rows) * len(self.grid.columns))
        return highest.scatter_reduce_(1, anchors.flatten(1), iou.flatten(1), "amax")

    def best_anchors(self, is_chosen: Tensor) -> Tensor:
        """Mark, as (B, H * W), the anchors that best fit the targets where (B, T) `is_chosen`."""
        rows = _is_highest(self.heights) & is_chosen[..., None]
        return (rows.float().mT @ _is_highest(self.widths).float()).flatten(1) > 0


def label_anchors(grids: Sequence[Overlaps]) -> tuple[Tensor, Tensor]:
    """Say which of the (B, M) anchors are positive and which negative, by Faster R-CNN's rules.

    Positives have an IoU of 0.7 with a target, or are a target's best. Negatives are the others
    below 0.3.
    """
    has_best = _is_highest(torch.stack([grid.by_target() for grid in grids], dim=2))
    is_best = torch.cat([grid.best_anchors(has_best[..., i]) for i, grid in enumerate(grids)], 1)
    iou = torch.cat([grid.by_anchor(NEGATIVE_IOU) for grid in grids], dim=1)
    return is_best | (iou >= POSITIVE_IOU), ~is_best & (iou < NEGATIVE_IOU)


def _is_highest(values: Tensor) -> Tensor:
    """Mark the largest values of the last axis, if above zero. Rounding must not break ties."""
    return values > values.amax(dim=-1, keepdim=True) * (1 - 1e-5)
