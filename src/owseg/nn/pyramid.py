"""A small trainable feature pyramid over an encoder's maps."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import roi_align

from owseg.core.types import Size
from owseg.nn.boxes import sides
from owseg.nn.exportable import as_floats, one_operator
from owseg.nn.features import FeatureInfo, Features

STRIDES = (8, 16, 32)

FINEST_LEVEL_BELOW = 112


@dataclass(frozen=True)
class FeaturePyramid:
    """What the heads may read of B images.

    Attributes:
        features: the encoder's maps.
        levels: the pyramid, as (B, C, H / stride, W / stride) for each of `strides`.
        size: the input's (H, W).
        samples: how many points `pool` takes along each side of a bin.
        finest_below: boxes with a smaller side are pooled from the finest level. Each doubling
            moves one level up.
    """

    features: Features
    levels: list[Tensor]
    size: Size
    strides: tuple[int, ...] = STRIDES
    samples: int = 1
    finest_below: float = FINEST_LEVEL_BELOW

    @one_operator
    def pool(self, boxes: Tensor, images: Tensor, bins: int) -> Tensor:
        """RoIAlign boxes to (N, C, bins, bins), each from the level that suits its size.

        Args:
            boxes: (N, 4), of any images and in any order.
            images: (N,) the image of each.
        """
        rois = torch.cat([images[:, None].float(), boxes.float()], dim=1)
        level = self.levels_for(boxes)
        members = [torch.nonzero(level == i)[:, 0] for i in range(len(self.levels))]
        pooled = [
            roi_align(maps.float(), rois[own], bins, 1 / stride, self.samples, aligned=True)
            for maps, stride, own in zip(self.levels, self.strides, members, strict=True)
        ]
        return torch.cat(pooled).index_select(0, torch.cat(members).argsort())

    def mean(self, boxes: Tensor, images: Tensor, bins: int) -> Tensor:
        """Average what `pool` gives over its bins, to (N, C)."""
        if self.samples > 1:
            return self.pool(boxes, images, bins).mean(dim=(2, 3))
        index, weights = self.bilinear(boxes, images, bins)
        return weighted_rows(self.cells(), index.flatten(1), weights.flatten(1) / bins**2)

    def cells(self) -> Tensor:
        """List the (M, C) cells of all levels and images, finest level first."""
        return torch.cat([maps.permute(0, 2, 3, 1).flatten(0, 2) for maps in self.levels]).float()

    def bilinear(self, boxes: Tensor, images: Tensor, bins: int) -> tuple[Tensor, Tensor]:
        """Express RoIAlign, with one sample for each bin, as weighted sums of `cells`.

        That is several times as fast as `pool` on a CPU, and never waits for a GPU.

        Returns:
            (N, bins, bins, 4) the index of each of the four cells around a sample, and its weight.
        """
        numbers, before = [], 0
        for maps, stride in zip(self.levels, self.strides, strict=True):
            numbers += [maps.shape[3], maps.shape[2], stride, before]
            before = before + maps.shape[0] * maps.shape[2] * maps.shape[3]
        level = as_floats(numbers, boxes.device).view(-1, 4).index_select(0, self.levels_for(boxes))
        grid, strides = level[:, :2, None], level[:, 2:3, None]
        shares = (torch.arange(bins, device=boxes.device) + 0.5) / bins
        points = (boxes[:, :2, None] + sides(boxes)[..., None] * shares) / strides - 0.5
        is_inside = (points >= -1) & (points <= grid)
        points = points.nan_to_num().clamp(min=0).minimum(grid - 1)
        low = points.floor()
        x, y = torch.stack([low, (low + 1).minimum(grid - 1)], dim=3).long().unbind(dim=1)
        parts = torch.stack([1 - (points - low), points - low], dim=3) * is_inside[..., None]
        columns, rows, _, start = level.long().T[..., None, None]
        row_starts = start + (images[:, None, None] * rows + y) * columns
        index = row_starts[:, :, None, :, None] + x[:, None, :, None]
        weights = parts[:, 1, :, None, :, None] * parts[:, 0, None, :, None]
        return index.flatten(3), weights.flatten(3)

    def levels_for(self, boxes: Tensor) -> Tensor:
        """Return the index of the level that each of (N, 4) boxes is pooled from."""
        sizes = sides(boxes).prod(dim=1).sqrt()
        level = torch.zeros_like(sizes, dtype=torch.long)
        for i in range(len(self.levels) - 1):
            level = level + (sizes >= self.finest_below * 2**i)
        return level


def weighted_rows(table: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """Add up the rows of an (M, C) table at each of (..., K) indices, giving (..., C)."""
    index, weights = index.movedim(-1, 0), weights.movedim(-1, 0)
    rows = table.index_select(0, index.flatten()).view(*index.shape, table.shape[1])
    return (rows * weights[..., None]).sum(dim=0)


@one_operator
def convolved(maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply a 3 x 3 convolution to (B, H, W, C) maps."""
    return F.conv2d(maps.permute(0, 3, 1, 2), weight, bias, padding=1).permute(0, 2, 3, 1)


class Block(nn.Module):
    """A residual 3x3 block on (B, H, W, C). Its norm is per cell, so any image size will do."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.mix = nn.Linear(width, width)

    def forward(self, maps: Tensor) -> Tensor:
        hidden = convolved(self.norm(maps), self.conv.weight, self.conv.get_parameter("bias"))
        return maps + self.mix(F.relu(hidden))


class Pyramid(nn.Module):
    """Projects each of the encoder's maps to one width and merges them from coarse to fine."""

    DEPTHS = (1, 3, 2)

    def __init__(
        self, taps: dict[str, FeatureInfo], stages: nn.Module, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.pretrained = stages
        self.taps = taps
        self.dropout = dropout
        self.laterals = nn.ModuleList(
            nn.Linear(info.channels * _fold(info) ** 2, width) for info in taps.values()
        )
        self.stacks = nn.ModuleList(
            nn.Sequential(*(Block(width) for _ in range(depth))) for depth in self.DEPTHS
        )

    def forward(self, features: Features, size: Size, least_dropout: float = 0) -> FeaturePyramid:
        dropout = max(self.dropout, least_dropout)
        features = self.pretrained(features)
        inputs: dict[int, list[Tensor]] = {stride: [] for stride in STRIDES}
        for (name, info), lateral in zip(self.taps.items(), self.laterals, strict=True):
            stride = info.stride * _fold(info)
            projected = self._project(fold_cells(features[name], _fold(info)), lateral, dropout)
            inputs[stride].append(_resized(projected, size, stride))
        # The coarsest level also sees the middle one, where the semantic encoder comes in.
        inputs[32] += [_resized(maps, size, 32) for maps in inputs[16]]
        levels: list[Tensor] = []
        for stride, stack in zip(STRIDES[::-1], list(self.stacks)[::-1], strict=True):
            first, *others = inputs[stride] + [_resized(maps, size, stride) for maps in levels[:1]]
            merged = stack(sum(others, start=first))
            levels.insert(0, normed(merged))
        return FeaturePyramid(features, [maps.permute(0, 3, 1, 2) for maps in levels], size)

    def _project(self, maps: Tensor, lateral: nn.Module, dropout: float) -> Tensor:
        # Cached features cannot be augmented, so whole channels are dropped instead. Dropping the
        # weights that read them is the same for a whole batch, and far cheaper.
        assert isinstance(lateral, nn.Linear)
        kept = F.dropout(maps.new_ones(lateral.in_features), dropout, self.training)
        return F.linear(normed(maps), lateral.weight * kept, lateral.bias)


def normed(cells: Tensor) -> Tensor:
    """Normalise over the last dimension, with nothing to learn."""
    return F.layer_norm(cells, [int(cells.shape[-1])])


def group_norm(channels: int) -> nn.Module:
    """Make up to 32 groups, of four channels at least where there are that many."""
    return nn.GroupNorm(math.gcd(32, channels // math.gcd(4, channels)), channels)


def cell_middles(shape: Size, device: torch.device) -> Tensor:
    """Return the (rows * columns, 2) xy centres of a grid's cells, in cells."""
    rows, columns = (torch.arange(side, device=device) + 0.5 for side in shape)
    return torch.stack(torch.broadcast_tensors(columns[None], rows[:, None]), dim=2).flatten(0, 1)


def fold_cells(maps: Tensor, factor: int) -> Tensor:
    """Turn (B, C, H, W) into (B, H / factor, W / factor, factor * factor * C), losing nothing."""
    if factor == 1:
        return maps.permute(0, 2, 3, 1)
    blocks = maps.permute(0, 2, 3, 1).unflatten(2, (-1, factor)).unflatten(1, (-1, factor))
    return blocks.transpose(2, 3).flatten(3)


def _fold(info: FeatureInfo) -> int:
    """Count how many of a map's cells lie along one side of a cell of the finest level."""
    return max(1, STRIDES[0] // info.stride)


def _resized(maps: Tensor, size: Size, stride: int) -> Tensor:
    grid = (size[0] // stride, size[1] // stride)
    if maps.shape[1:3] == grid:
        return maps
    return F.interpolate(maps.permute(0, 3, 1, 2), grid, mode="bilinear").permute(0, 2, 3, 1)
