"""A small trainable feature pyramid over an encoder's maps."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.types import Size
from owseg.nn.boxes import sides
from owseg.nn.features import FeatureInfo, Features
from owseg.nn.sizes import as_floats

STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class FeaturePyramid:
    """What the heads may read of one image.

    Attributes:
        features: the encoder's maps.
        levels: the pyramid, as (1, C, H / stride, W / stride) for each of `strides`.
        size: the input's (H, W).
        samples: how many points `pool` takes along each side of a bin.
    """

    features: Features
    levels: list[Tensor]
    size: Size
    strides: tuple[int, ...] = STRIDES
    samples: int = 1

    def pool(self, boxes: Tensor, bins: int) -> Tensor:
        """RoIAlign (N, 4) boxes to (N, C, bins, bins), each from the level that suits its size."""
        sizes = sides(boxes).prod(dim=1, keepdim=True).sqrt()
        limits = boxes.new_tensor([112 * 2**i for i in range(len(self.levels) - 1)])
        level = (sizes >= limits).sum(dim=1)
        in_cells = boxes / boxes.new_tensor(self.strides)[level, None]
        return roi_align(self.levels, in_cells, level, bins, self.samples)


def roi_align(
    levels: list[Tensor], boxes: Tensor, level: Tensor, bins: int, samples: int
) -> Tensor:
    """Pool (N, 4) boxes, each given in the cells of its `level`, to (N, C, bins, bins).

    It equals torchvision's with `aligned=True`, which takes three times as long to train on a CPU.
    The levels are laid one under another and read at once, so no shape depends on the boxes.
    """
    widest, points = levels[0].shape[3], bins * samples
    atlas = torch.cat([F.pad(maps, (0, widest - maps.shape[3])) for maps in levels], dim=2)
    sizes = [maps.shape[axis] for maps in (*levels, atlas) for axis in (3, 2)]
    extents = as_floats(sizes, boxes.device).view(-1, 2)
    corners = (extents.cumsum(dim=0) - extents) * boxes.new_tensor([0, 1])
    steps = (torch.arange(points, device=boxes.device) + 0.5) / points
    places, extent = (
        boxes[:, None, :2] + steps[:, None] * sides(boxes)[:, None],
        extents[level, None],
    )
    # Up to half a cell outside the map a point reads its edge, and further out nothing.
    is_near = (places >= -0.5) & (places <= extent + 0.5)
    places = places.clamp(min=0.5).minimum(extent - 0.5) + corners[level, None]
    places = torch.where(is_near, places, -2) / extents[-1] * 2 - 1
    grid = torch.stack(torch.broadcast_tensors(places[:, None, :, 0], places[:, :, None, 1]), dim=3)
    values = F.grid_sample(atlas, grid.flatten(0, 1)[None], align_corners=False)
    pooled = values[0].unflatten(1, (boxes.shape[0], points)).transpose(0, 1)
    return F.avg_pool2d(pooled, samples) if samples > 1 else pooled


class Block(nn.Module):
    """A residual 3x3 block on (1, H, W, C). Its norm is per cell, so any image size will do."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.mix = nn.Linear(width, width)

    def forward(self, maps: Tensor) -> Tensor:
        hidden = self.conv(self.norm(maps).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return maps + self.mix(F.relu(hidden))


class Pyramid(nn.Module):
    """Projects each tap to one width and merges them from coarse to fine."""

    DEPTHS = (1, 3, 2)

    def __init__(
        self, taps: dict[str, FeatureInfo], stages: nn.Module, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.pretrained = stages
        self.taps = taps
        self.dropout = dropout
        self.laterals = nn.ModuleList(
            nn.Linear(tap.channels * _fold(tap) ** 2, width) for tap in taps.values()
        )
        self.stacks = nn.ModuleList(
            nn.Sequential(*(Block(width) for _ in range(depth))) for depth in self.DEPTHS
        )

    def forward(self, features: Features, size: Size) -> FeaturePyramid:
        features = self.pretrained(features)
        inputs: dict[int, list[Tensor]] = {stride: [] for stride in STRIDES}
        for (name, tap), lateral in zip(self.taps.items(), self.laterals, strict=True):
            stride = tap.stride * _fold(tap)
            projected = self._project(fold_cells(features[name], _fold(tap)), lateral)
            inputs[stride].append(_resized(projected, size, stride))
        # The coarsest level also sees the middle one, where the semantic encoder comes in.
        inputs[32] += [_resized(maps, size, 32) for maps in inputs[16]]
        levels: list[Tensor] = []
        for stride, stack in zip(STRIDES[::-1], list(self.stacks)[::-1], strict=True):
            first, *others = inputs[stride] + [_resized(maps, size, stride) for maps in levels[:1]]
            merged = stack(sum(others, start=first))
            levels.insert(0, normed(merged))
        return FeaturePyramid(features, [maps.permute(0, 3, 1, 2) for maps in levels], size)

    def _project(self, maps: Tensor, lateral: nn.Module) -> Tensor:
        # Cached features cannot be augmented, so whole channels are dropped instead. Dropping the
        # weights that read them is the same, and far cheaper.
        assert isinstance(lateral, nn.Linear)
        kept = F.dropout(maps.new_ones(lateral.in_features), self.dropout, self.training)
        return F.linear(normed(maps), lateral.weight * kept, lateral.bias)


def normed(cells: Tensor) -> Tensor:
    """Normalise over the last dimension, with nothing to learn."""
    return F.layer_norm(cells, [int(cells.shape[-1])])


def cell_middles(shape: Size, device: torch.device) -> Tensor:
    """Give the (rows * columns, 2) xy centres of a grid's cells, in cells."""
    rows, columns = (torch.arange(side, device=device) + 0.5 for side in shape)
    return torch.stack(torch.broadcast_tensors(columns[None], rows[:, None]), dim=2).flatten(0, 1)


def fold_cells(maps: Tensor, factor: int) -> Tensor:
    """Turn (1, C, H, W) into (1, H / factor, W / factor, factor * factor * C), losing nothing."""
    blocks = maps.permute(0, 2, 3, 1).unflatten(2, (-1, factor)).unflatten(1, (-1, factor))
    return blocks.transpose(2, 3).flatten(3)


def _fold(tap: FeatureInfo) -> int:
    """How many of a tap's cells lie along one side of a cell of the finest level."""
    return max(1, STRIDES[0] // tap.stride)


def _resized(maps: Tensor, size: Size, stride: int) -> Tensor:
    grid = (size[0] // stride, size[1] // stride)
    if maps.shape[1:3] == grid:
        return maps
    return F.interpolate(maps.permute(0, 3, 1, 2), grid, mode="bilinear").permute(0, 2, 3, 1)
