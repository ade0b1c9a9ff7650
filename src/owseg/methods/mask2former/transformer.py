"""What the pixel decoder and the query decoder share."""

import math

import torch
from torch import Tensor, nn

from owseg.methods.mask2former.config import Mask2FormerConfig


def grid_centres(maps: Tensor) -> Tensor:
    """Return the (h * w, 2) xy centres, from 0 to 1, of the cells of (B, C, h, w) maps."""
    y, x = ((torch.arange(side, device=maps.device) + 0.5) / side for side in maps.shape[2:])
    return torch.stack(torch.broadcast_tensors(x[None], y[:, None]), dim=2).flatten(0, 1)


def positional_encoding(points: Tensor, config: Mask2FormerConfig) -> Tensor:
    """Return the (B, N, width) sine encoding of (B, N, 2) xy points from 0 to 1, as in DETR."""
    steps = torch.arange(config.width // 4, device=points.device) / (config.width // 4)
    if config.is_published:
        phases = points.flip(2)[..., None] * 2 * math.pi / 10_000**steps
        return torch.stack([phases.sin(), phases.cos()], dim=4).flatten(2)
    phases = points[..., None] * 16 * math.pi / 100**steps
    return torch.cat([phases.sin(), phases.cos()], dim=3).flatten(2)


def cell_encoding(centres: Tensor, config: Mask2FormerConfig) -> Tensor:
    """Encode a map's cells, given their (B, h * w, 2) centres. DETR takes their far corners."""
    return positional_encoding(centres + centres[:, :1] if config.is_published else centres, config)


def as_tokens(maps: Tensor) -> Tensor:
    """Turn (B, C, h, w) into (B, h * w, C)."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


def feed_forward(width: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))


def init_xavier(*modules: nn.Module) -> None:
    """Initialise every matrix as Mask2Former does in its transformer layers."""
    for module in modules:
        for weight in module.parameters():
            if weight.ndim > 1:
                nn.init.xavier_uniform_(weight)


def init_fan_in(*layers: nn.Conv2d | nn.Linear) -> None:
    """Initialise layers to keep their input's variance, as Mask2Former does at stride 4."""
    for layer in layers:
        nn.init.kaiming_uniform_(layer.weight, a=1)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
