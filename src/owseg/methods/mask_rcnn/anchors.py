"""Anchor boxes, and which of them should find an object."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_area

from owseg.core.types import Size
from owseg.nn.boxes import overlaps

POSITIVE_IOU = 0.7
NEGATIVE_IOU = 0.3


@dataclass(frozen=True)
class AnchorGrid:
    """One box shape at every cell of a level.

    Attributes:
        columns: (W, 2) left and right edges.
        rows: (H, 2) top and bottom edges.
    """

    columns: Tensor
    rows: Tensor

    def boxes(self) -> Tensor:
        """Give (H * W, 4), row by row."""
        across, down = torch.broadcast_tensors(self.columns[None], self.rows[:, None])
        return torch.stack([across, down], dim=3).reshape(-1, 4)


def anchor_grids(
    shapes: Sequence[Size],
    sizes: Sequence[float],
    aspects: Sequence[float],
    size: Size,
    device: torch.device,
) -> list[AnchorGrid]:
    """Give a grid for each level's (rows, columns) and anchor size, and within it each aspect."""

    def edges(cells: int, extent: int, side: float) -> Tensor:
        centres = (torch.arange(cells, device=device) + 0.5) * extent / cells
        return torch.stack([centres - side / 2, centres + side / 2], dim=1)

    return [
        AnchorGrid(
            edges(columns, size[1], side / aspect**0.5), edges(rows, size[0], side * aspect**0.5)
        )
        for (rows, columns), side in zip(shapes, sizes, strict=True)
        for aspect in aspects
    ]


def label_anchors(grids: Sequence[AnchorGrid], targets: Tensor) -> tuple[Tensor, Tensor]:
    """Say which anchors are positive and which negative, by Faster R-CNN's rules.

    Positive are those with an IoU of 0.7 with a target, and each target's best. Negative are the
    others below 0.3. With hundreds of parts, the table of all IoUs would cost more than the
    network. But an intersection is an overlap across times an overlap down, so each target's best
    anchors follow from two short rows, and only targets of about a grid's size need its table.
    """
    shared = [
        (overlaps(targets[:, 0::2], grid.columns), overlaps(targets[:, 1::2], grid.rows))
        for grid in grids
    ]
    # IoU rises with this "closeness", the intersection over the sum of both areas.
    sums = [box_area(targets) + grid.columns[0].diff() * grid.rows[0].diff() for grid in grids]
    peaks = torch.stack(
        [x.amax(dim=1) * y.amax(dim=1) / total for (x, y), total in zip(shared, sums, strict=True)]
    )
    is_home = _is_highest(peaks.T).T
    positives, negatives = [], []
    for (x, y), total, peak, home in zip(shared, sums, peaks, is_home, strict=True):
        near = peak >= _closeness(NEGATIVE_IOU)
        closeness = x.new_zeros(y.shape[1], x.shape[1])
        if near.any():
            closeness = (y[near, :, None] * (x[near] / total[near, None])[:, None]).amax(dim=0)
        is_best = _is_highest(y[home]).float().T @ _is_highest(x[home]).float() > 0
        positives.append((is_best | (closeness >= _closeness(POSITIVE_IOU))).flatten())
        negatives.append((~is_best & (closeness < _closeness(NEGATIVE_IOU))).flatten())
    return torch.cat(positives), torch.cat(negatives)


def _is_highest(rows: Tensor) -> Tensor:
    """Mark each row's largest values, if above zero. Rounding must not break their ties."""
    return rows > rows.amax(dim=1, keepdim=True) * (1 - 1e-5)


def _closeness(iou: float) -> float:
    return iou / (1 + iou)
