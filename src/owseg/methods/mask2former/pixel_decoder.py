"""Mask2Former's pixel decoder: deformable attention across levels, then the mask features."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from owseg.methods.mask2former.config import Mask2FormerConfig
from owseg.methods.mask2former.deformable import DeformableAttention, Layout
from owseg.methods.mask2former.padding import Padding
from owseg.methods.mask2former.transformer import (
    as_tokens,
    cell_encoding,
    feed_forward,
    grid_centres,
    init_fan_in,
    init_xavier,
)
from owseg.nn.pyramid import STRIDES, FeaturePyramid, group_norm


class DeformableLayer(nn.Module):
    def __init__(self, width: int, heads: int, levels: int, hidden: int) -> None:
        super().__init__()
        self.attention = DeformableAttention(width, heads, levels)
        self.feed_forward = feed_forward(width, hidden)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        init_xavier(self.feed_forward)

    def forward(self, tokens: Tensor, positions: Tensor, layout: Layout) -> Tensor:
        tokens = self.norms[0](tokens + self.attention(tokens + positions, tokens, layout))
        return self.norms[1](tokens + self.feed_forward(tokens))


class CellNorm(nn.LayerNorm):
    """Layer norm for each cell of (B, C, h, w) maps."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class PixelDecoder(nn.Module):
    """Mixes the levels from `attended_stride` up, and adds the result to the finer ones."""

    def __init__(self, config: Mask2FormerConfig) -> None:
        super().__init__()
        self.config, self.first = config, STRIDES.index(config.attended_stride)
        levels, width, mask_width = len(STRIDES) - self.first, config.width, config.mask_width
        norm = group_norm if config.is_published else CellNorm
        self.norms = nn.ModuleList(norm(width) for _ in range(levels))
        self.level_embeddings = nn.Parameter(torch.randn(levels, width))
        self.layers = nn.ModuleList(
            DeformableLayer(width, config.heads, levels, config.pixel_hidden)
            for _ in range(config.pixel_layers)
        )
        self.lateral_norm = group_norm(mask_width) if config.is_published else nn.Identity()
        is_projected = width != mask_width or not config.is_published
        self.projection = nn.Conv2d(width, mask_width, 1) if is_projected else nn.Identity()
        self.conv = nn.Conv2d(mask_width, mask_width, 3, padding=1, bias=False)
        self.norm = group_norm(mask_width)
        self.mask_features = nn.Conv2d(mask_width, mask_width, 1)
        init_fan_in(self.conv, self.mask_features)

    def forward(
        self, pyramid: FeaturePyramid, fine: Tensor, padding: Padding
    ) -> tuple[FeaturePyramid, Tensor]:
        """Return the new levels, and mask features in the shape of the stride-4 map `fine`."""
        levels = self._attend(pyramid.levels[self.first :], padding)
        for maps in reversed(pyramid.levels[: self.first]):
            levels.insert(0, maps + padding.upsample(levels[0]))
        fine = padding.without(self.lateral_norm, fine)
        fine = fine + padding.upsample(self.projection(levels[0]))
        mask_features = self.mask_features(padding.without(self.norm, self.conv(fine)).relu())
        return replace(pyramid, levels=levels), mask_features

    def _attend(self, levels: list[Tensor], padding: Padding) -> list[Tensor]:
        normed, encodings = [], []
        for maps, norm, embedding in zip(levels, self.norms, self.level_embeddings, strict=True):
            normed.append(as_tokens(padding.without(norm, maps)))
            encodings.append(cell_encoding(padding.centres(maps), self.config) + embedding)
        tokens, positions = torch.cat(normed, dim=1), torch.cat(encodings, dim=1)
        grids = [grid_centres(maps) for maps in levels]
        layout = Layout(
            shapes=[(maps.shape[2], maps.shape[3]) for maps in levels],
            cell_sizes=2 * torch.stack([grid[0] for grid in grids]),
            reference_points=torch.cat(grids),
            is_padding=torch.cat([padding.mask(maps) for maps in levels], dim=1),
        )
        for layer in self.layers:
            tokens = layer(tokens, positions, layout)
        mixed = zip(tokens.split([g.shape[0] for g in grids], dim=1), layout.shapes, strict=True)
        return [own.unflatten(1, shape).permute(0, 3, 1, 2) for own, shape in mixed]
