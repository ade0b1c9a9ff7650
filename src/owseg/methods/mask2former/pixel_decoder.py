"""Mask2Former's pixel decoder: deformable attention across levels, then features for masks."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.types import Size
from owseg.methods.mask2former.deformable import DeformableAttention
from owseg.nn.pyramid import STRIDES, FeaturePyramid
from owseg.nn.transformer import (
    feed_forward,
    grid_centres,
    group_norm,
    positional_encoding,
    rows_of,
)


class DeformableLayer(nn.Module):
    def __init__(self, width: int, heads: int, levels: int, hidden: int) -> None:
        super().__init__()
        self.attention = DeformableAttention(width, heads, levels)
        self.feed_forward = feed_forward(width, hidden)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(
        self, cells: Tensor, codes: Tensor, centres: Tensor, shapes: Sequence[Size]
    ) -> Tensor:
        cells = self.norms[0](cells + self.attention(cells + codes, cells, centres, shapes))
        return self.norms[1](cells + self.feed_forward(cells))


class PixelDecoder(nn.Module):
    """Mixes the levels from `finest_stride` up, and hands the result down to the finer ones."""

    def __init__(
        self, width: int, mask_width: int, heads: int, hidden: int, layers: int, finest_stride: int
    ) -> None:
        super().__init__()
        self.first = STRIDES.index(finest_stride)
        levels = len(STRIDES) - self.first
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(levels))
        self.level_codes = nn.Parameter(torch.randn(levels, width))
        self.layers = nn.ModuleList(
            DeformableLayer(width, heads, levels, hidden) for _ in range(layers)
        )
        self.narrow = nn.Conv2d(width, mask_width, 1)
        self.masks = nn.Sequential(
            nn.Conv2d(mask_width, mask_width, 3, padding=1, bias=False),
            group_norm(mask_width),
            nn.ReLU(),
            nn.Conv2d(mask_width, mask_width, 1),
        )

    def forward(self, scene: FeaturePyramid, fine: Tensor) -> tuple[FeaturePyramid, Tensor]:
        """Give the scene with new levels, and mask features of the shape of `fine`, at stride 4."""
        levels = self._attended(scene.levels[self.first :])
        for maps in reversed(scene.levels[: self.first]):
            levels.insert(0, maps + _doubled(levels[0]))
        return replace(scene, levels=levels), self.masks(fine + _doubled(self.narrow(levels[0])))

    def _attended(self, levels: list[Tensor]) -> list[Tensor]:
        shapes = [(maps.shape[2], maps.shape[3]) for maps in levels]
        cells = torch.cat([norm(rows_of(m)) for norm, m in zip(self.norms, levels, strict=True)])
        grids = [grid_centres(shape, cells.device) for shape in shapes]
        pairs = zip(grids, self.level_codes, strict=True)
        codes = torch.cat(
            [positional_encoding(grid, cells.shape[1]) + code for grid, code in pairs]
        )
        for layer in self.layers:
            cells = layer(cells, codes, torch.cat(grids), shapes)
        mixed = zip(cells.split([grid.shape[0] for grid in grids]), shapes, strict=True)
        return [rows.view(1, *shape, -1).permute(0, 3, 1, 2) for rows, shape in mixed]


def _doubled(maps: Tensor) -> Tensor:
    return F.interpolate(maps, scale_factor=2, mode="bilinear")
