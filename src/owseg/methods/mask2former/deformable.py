"""Multi-scale deformable attention (Zhu et al., 2021), in plain PyTorch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.types import Size
from owseg.methods.mask2former.transformer import init_xavier

POINTS = 4


@dataclass(frozen=True)
class Layout:
    """Where the S tokens of L levels lie, level after level and row after row.

    Attributes:
        shapes: each level's rows and columns.
        cell_sizes: (L, 2) the width and height of a cell, as shares of the input's.
        reference_points: (S, 2) xy, from 0 to 1 across the input.
        is_padding: (B, S).
    """

    shapes: Sequence[Size]
    cell_sizes: Tensor
    reference_points: Tensor
    is_padding: Tensor


def deformable_attention(
    values: Tensor, shapes: Sequence[Size], locations: Tensor, weights: Tensor
) -> Tensor:
    """Sum, for each of Q queries and H heads, the values at P points in each of L levels.

    Args:
        values: (B, S, H, C) tokens.
        locations: (B, Q, H, L, P, 2) xy, from 0 to 1 across the input. Beyond it all is zero.
        weights: (B, Q, H, L, P).

    Returns:
        (B, Q, H * C).
    """
    levels = values.split([rows * columns for rows, columns in shapes], dim=1)
    grids = (2 * locations - 1).permute(3, 0, 2, 4, 1, 5).flatten(1, 2)
    weights = weights.permute(3, 0, 2, 4, 1).flatten(1, 2)
    sums = []
    for level, shape, grid, weight in zip(levels, shapes, grids, weights, strict=True):
        maps = level.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, shape).contiguous()
        sampled = F.grid_sample(maps, grid.contiguous(), align_corners=False)
        sums.append((sampled * weight[:, None]).sum(dim=2))
    return sum(sums[1:], start=sums[0]).view(values.shape[0], -1, grids.shape[3]).transpose(1, 2)


class DeformableAttention(nn.Module):
    """Each token attends to a few points of its choice around itself, in every level."""

    def __init__(self, width: int, heads: int, levels: int) -> None:
        super().__init__()
        self.points = (heads, levels, POINTS)
        self.offsets = nn.Linear(width, heads * levels * POINTS * 2)
        self.weights = nn.Linear(width, heads * levels * POINTS)
        self.values = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        # At the start each head samples 1 to 4 cells away in its own direction, with equal weights.
        angles = torch.arange(heads) * 2 * math.pi / heads
        directions = torch.stack([angles.cos(), angles.sin()], dim=1)
        directions = directions / directions.abs().amax(dim=1, keepdim=True)
        rays = directions[:, None, None] * torch.arange(1, POINTS + 1)[:, None]
        self.offsets.bias.data = rays.expand(*self.points, 2).flatten().clone()
        for layer in (self.offsets, self.weights):
            nn.init.zeros_(layer.weight)
        for layer in (self.weights, self.values, self.output):
            nn.init.zeros_(layer.bias)
        init_xavier(self.values, self.output)

    def forward(self, queries: Tensor, tokens: Tensor, layout: Layout) -> Tensor:
        """Let (B, S, C) queries, one at each reference point, attend to (B, S, C) tokens."""
        by_head = (self.points[0], -1)
        offsets = self.offsets(queries).float().unflatten(2, (*self.points, 2))
        offsets = offsets * layout.cell_sizes[:, None]
        locations = layout.reference_points[:, None, None, None] + offsets
        weights = self.weights(queries).float().unflatten(2, by_head).softmax(dim=3)
        values = self.values(tokens).float() * ~layout.is_padding[..., None]
        values, weights = values.unflatten(2, by_head), weights.unflatten(3, self.points[1:])
        return self.output(deformable_attention(values, layout.shapes, locations, weights))
