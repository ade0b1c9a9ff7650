"""What the pixel decoder and the query decoder share."""

import math

import torch
from torch import Tensor, nn

from owseg.core.types import Size
from owseg.nn.pyramid import cell_middles
from owseg.nn.sizes import as_floats

TEMPERATURE = 100
"""DETR's 10,000 leaves half of a narrow code the same all over the image."""


def grid_centres(shape: Size, device: torch.device) -> Tensor:
    """Give the (rows * columns, 2) xy centres of a grid's cells, from 0 to 1."""
    return cell_middles(shape, device) / as_floats(shape[::-1], device)


def positional_encoding(points: Tensor, width: int) -> Tensor:
    """Give the (N, width) sine code of (N, 2) points from 0 to 1. Four divides `width`."""
    steps = torch.arange(width // 4, device=points.device) / (width // 4)
    phases = points[..., None] * 16 * math.pi / TEMPERATURE**steps
    return torch.cat([phases.sin(), phases.cos()], dim=2).flatten(1)


def rows_of(maps: Tensor) -> Tensor:
    """Turn (1, C, H, W) into (H * W, C)."""
    return maps[0].permute(1, 2, 0).flatten(0, 1)


def feed_forward(width: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))


def group_norm(channels: int) -> nn.Module:
    """Up to 32 groups, of four channels at least where there are that many."""
    return nn.GroupNorm(math.gcd(32, channels // math.gcd(4, channels)), channels)
