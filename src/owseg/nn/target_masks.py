"""Ground-truth masks on the device, from which losses take soft targets on any grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from owseg.core import rle
from owseg.core.masks import Masks
from owseg.core.types import Size
from owseg.nn.boxes import sides

RUNS_PER_PASS = 32
"""Bounds the memory that very ragged masks need."""

STEPS_PER_CELL = 4096
"""Edges are rounded to this share of a cell. Sums of them are then exact, so empty cells are 0."""

IOU_GRID = (32, 32)


@dataclass(frozen=True)
class TargetMasks:
    """N masks in the frame of a network's input.

    They stay run-length encoded at the resolution that they were drawn at, so that neither a large
    photo nor hundreds of masks cost much. The pixels of all masks are numbered in one sequence:
    mask after mask, and in each mask column after column.

    Attributes:
        runs: (R, 2) start and stop of each run of foreground. The last one is empty.
        layout: (N, 3) each mask's first pixel, height and width.
        frames: (N, 3) the x scale, y scale and x shift that take the input's frame to each mask's.
        areas: (N,) in pixels of the input.
        pixels: the length of the sequence.
        most_runs: no column holds more runs than this.
    """

    runs: Tensor
    layout: Tensor
    frames: Tensor
    areas: Tensor
    pixels: int
    most_runs: int

    @classmethod
    def of(cls, masks: Masks, size: Size, is_flipped: bool = False) -> "TargetMasks":
        """Stretch masks over an input of `size`, mirrored left to right if `is_flipped`."""
        (height, width), count = masks.size, len(masks)
        firsts = np.arange(count + 1) * height * width
        own, owners = rle.foreground_runs(masks.counts)
        runs = np.concatenate([own + firsts[owners, None], np.full((1, 2), firsts[-1])])
        # One more run may reach into a column from the one before it.
        most_runs = int(np.bincount(runs[:, 0] // height).max()) + 1
        x_scale, y_scale = width / size[1], height / size[0]
        frame = (-x_scale, y_scale, width) if is_flipped else (x_scale, y_scale, 0)
        areas = np.bincount(owners, own[:, 1] - own[:, 0], count) / (x_scale * y_scale)
        layout = np.column_stack([firsts[:-1], np.tile(masks.size, (count, 1))])
        return cls(
            torch.from_numpy(runs),
            torch.from_numpy(layout),
            torch.tensor(frame).repeat(count, 1),
            torch.tensor(areas, dtype=torch.float32),
            int(firsts[-1]),
            most_runs,
        )

    @classmethod
    def joined(cls, some: Sequence["TargetMasks"]) -> "TargetMasks":
        """List the masks of one or more sets in order. They may be of different images."""
        runs, layouts, pixels = [], [], 0
        for each in some:
            runs.append(each.runs + pixels)
            layouts.append(torch.cat([each.layout[:, :1] + pixels, each.layout[:, 1:]], dim=1))
            pixels += each.pixels
        return cls(
            torch.cat(runs),
            torch.cat(layouts),
            torch.cat([each.frames for each in some]),
            torch.cat([each.areas for each in some]),
            pixels,
            max(each.most_runs for each in some),
        )

    def __len__(self) -> int:
        return len(self.areas)

    def __getitem__(self, index: Tensor | slice) -> "TargetMasks":
        """Select masks, which may repeat. The runs are shared and not copied."""
        return replace(
            self, layout=self.layout[index], frames=self.frames[index], areas=self.areas[index]
        )

    @torch.no_grad()
    def coverage(self, regions: Tensor, shape: Size) -> Tensor:
        """Lay a grid over a region for each mask, and measure how much of each cell the mask fills.

        It is exact down the columns and takes two samples across each cell.

        Args:
            regions: (N, 4) xyxy pixels of the input. They may reach outside it.

        Returns:
            (N, *shape) shares from 0 to 1.
        """
        rows, columns = shape
        first, height, width = self.layout[:, :, None].unbind(dim=1)
        x_scale, y_scale, x_shift = self.frames[:, :, None].unbind(dim=1)
        left, top, right, bottom = regions[:, :, None].float().unbind(dim=1)
        across = (torch.arange(2 * columns, device=regions.device) + 0.5) / (2 * columns)
        column = ((left + across * (right - left)) * x_scale + x_shift).floor().long()
        column_start = first + column * height
        column_length = torch.where((column >= 0) & (column < width), height, 0)
        first_run = torch.searchsorted(self.runs[:, 1].contiguous(), column_start, right=True)
        cells_per_pixel = (rows / ((bottom - top) * y_scale)).nan_to_num(0, 0, 0)[..., None]

        # Each run adds 1 from its start on and takes it away from its stop on.
        changes = self.areas.new_zeros(len(self), columns, rows + 2)
        for skipped in range(0, self.most_runs, RUNS_PER_PASS):
            count = min(RUNS_PER_PASS, self.most_runs - skipped)
            index = first_run[..., None] + torch.arange(skipped, skipped + count, device=top.device)
            edges = self.runs[index.clamp(max=len(self.runs) - 1)].flatten(2)
            edges = (edges - column_start[..., None]).clamp(min=0).minimum(column_length[..., None])
            in_cells = (edges - (top * y_scale)[..., None]) * cells_per_pixel
            _add_edges(changes, in_cells.view(len(self), columns, 4 * count))
        return changes[..., :rows].mT.cumsum(dim=1)

    def on_grid(self, size: Size, shape: Size) -> Tensor:
        """Measure the (N, *shape) coverage of a grid that spans an input of `size`."""
        regions = self.areas.new_zeros(len(self), 4)
        regions[:, 2], regions[:, 3] = size[1], size[0]
        return self.coverage(regions, shape)

    def iou(self, boxes: Tensor, others: "TargetMasks") -> Tensor:
        """Estimate the (N, M) IoUs with `others`, on a grid over each of our masks' `boxes`."""
        count, device = len(self), boxes.device
        each_other = others[torch.arange(len(others), device=device).repeat(count)]
        theirs = each_other.coverage(boxes.repeat_interleave(len(others), dim=0), IOU_GRID)
        ours = self.coverage(boxes, IOU_GRID)[:, None]
        shared = ours.minimum(theirs.unflatten(0, (count, len(others)))).mean(dim=(2, 3))
        shared = shared * sides(boxes).prod(dim=1, keepdim=True)
        return shared / (self.areas[:, None] + others.areas - shared).clamp(min=1e-6)


def _add_edges(changes: Tensor, edges: Tensor) -> None:
    """Share each edge between the cell that it cuts and the next. Starts and stops alternate."""
    edges = edges.nan_to_num().clamp(0, changes.shape[2] - 2)
    edges = (edges * STEPS_PER_CELL).round() / STEPS_PER_CELL
    # Each of a cell's two samples counts half.
    signs = 0.5 - torch.arange(edges.shape[2], device=edges.device) % 2
    cell, late = edges.long(), edges.frac() * signs
    changes.scatter_add_(2, cell, signs - late)
    changes.scatter_add_(2, cell + 1, late)
