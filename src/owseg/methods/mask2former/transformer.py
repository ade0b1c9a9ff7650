"""What the pixel decoder and the query decoder share."""

import math

import torch
from torch import Tensor, nn

TEMPERATURE = 100
"""DETR's 10,000 would leave half of a narrow encoding constant over the image."""


def grid_centres(maps: Tensor) -> Tensor:
    """Return the (h * w, 2) xy centres, from 0 to 1, of the cells of (B, C, h, w) maps."""
    y, x = ((torch.arange(side, device=maps.device) + 0.5) / side for side in maps.shape[2:])
    return torch.stack(torch.broadcast_tensors(x[None], y[:, None]), dim=2).flatten(0, 1)


def positional_encoding(points: Tensor, channels: int) -> Tensor:
    """Return the (B, N, channels) sine encoding of (B, N, 2) points from 0 to 1."""
    steps = torch.arange(channels // 4, device=points.device) / (channels // 4)
    phases = points[..., None] * 16 * math.pi / TEMPERATURE**steps
    return torch.cat([phases.sin(), phases.cos()], dim=3).flatten(2)


def as_tokens(maps: Tensor) -> Tensor:
    """Turn (B, C, h, w) into (B, h * w, C)."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


def feed_forward(width: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))
