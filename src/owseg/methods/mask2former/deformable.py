"""Multi-scale deformable attention (Zhu et al., 2021), in plain PyTorch."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.types import Size
from owseg.nn.sizes import as_floats

POINTS = 4


def deformable_attention(
    values: Tensor, shapes: Sequence[Size], places: Tensor, weights: Tensor
) -> Tensor:
    """Sum, for each of Q queries and H heads, what it reads at P places in each of L levels.

    Args:
        values: (cells, H, C), level after level and row after row.
        shapes: each level's rows and columns.
        places: (Q, H, L, P, 2) xy, from 0 to 1 across the image. Beyond it, a level reads zero.
        weights: (Q, H, L, P).

    Returns:
        (Q, H * C).
    """
    levels = values.split([rows * columns for rows, columns in shapes])
    grids, weights = (2 * places - 1).permute(2, 1, 3, 0, 4), weights.permute(2, 1, 3, 0)
    sums = []
    for level, shape, grid, weight in zip(levels, shapes, grids, weights, strict=True):
        maps = level.permute(1, 2, 0).unflatten(2, shape).contiguous()
        read = F.grid_sample(maps, grid.contiguous(), align_corners=False)
        sums.append((read * weight[:, None]).sum(dim=2))
    return sum(sums[1:], start=sums[0]).flatten(0, 1).T


class DeformableAttention(nn.Module):
    """Each cell reads a few places of its own choice around itself, in every level."""

    def __init__(self, width: int, heads: int, levels: int) -> None:
        super().__init__()
        self.layout = (heads, levels, POINTS)
        self.offsets = nn.Linear(width, heads * levels * POINTS * 2)
        self.weights = nn.Linear(width, heads * levels * POINTS)
        self.values = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        # At the start each head looks 1 to 4 cells in a direction of its own, at all alike.
        angles = torch.arange(heads) * 2 * math.pi / heads
        directions = torch.stack([angles.cos(), angles.sin()], dim=1)
        directions = directions / directions.abs().amax(dim=1, keepdim=True)
        rays = directions[:, None, None] * torch.arange(1, POINTS + 1)[:, None]
        self.offsets.bias.data = rays.expand(*self.layout, 2).flatten().clone()
        for start_at_zero in (self.offsets.weight, self.weights.weight, self.weights.bias):
            nn.init.zeros_(start_at_zero)

    def forward(
        self, queries: Tensor, cells: Tensor, centres: Tensor, shapes: Sequence[Size]
    ) -> Tensor:
        """Let (Q, C) queries at (Q, 2) `centres`, from 0 to 1, read the levels' packed cells."""
        extents = torch.stack([as_floats(shape[::-1], centres.device) for shape in shapes])
        offsets = self.offsets(queries).float().view(-1, *self.layout, 2) / extents[:, None]
        weights = self.weights(queries).float().view(queries.shape[0], self.layout[0], -1)
        values = self.values(cells).float().view(cells.shape[0], self.layout[0], -1)
        places = centres[:, None, None, None] + offsets
        weights = weights.softmax(dim=2).view(-1, *self.layout)
        return self.output(deformable_attention(values, shapes, places, weights))
