"""The feature pyramid network (Lin et al., 2017)."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.types import Size
from owseg.nn.features import FeatureInfo, Features
from owseg.nn.pyramid import FINEST_LEVEL_BELOW, FeaturePyramid


class Fpn(nn.Module):
    """Merges an encoder's maps from stride 32 down to `finest_stride`.

    A level reads the maps that are nearest to its stride. So an encoder with a single stride, as
    DINOv2 is, feeds them all, and each of its cells predicts the finer cells within it.

    Args:
        stages: the encoder's stages that train, from features to more features.
        samples: how many points RoIAlign takes along each side of a bin.
        finest_below: as in `FeaturePyramid`.
    """

    def __init__(
        self,
        taps: dict[str, FeatureInfo],
        stages: nn.Module,
        width: int,
        finest_stride: int,
        samples: int,
        finest_below: float = FINEST_LEVEL_BELOW,
    ) -> None:
        super().__init__()
        self.pretrained = stages
        self.strides = tuple(stride for stride in (4, 8, 16, 32) if stride >= finest_stride)
        self.samples, self.finest_below = samples, finest_below
        self.sources = [_nearest(taps, stride) for stride in self.strides]
        self.unread = tuple(name for name in taps if all(name not in own for own in self.sources))
        self.laterals = nn.ModuleList(
            nn.ModuleList(_lateral(taps[name], stride, width) for name in names)
            for stride, names in zip(self.strides, self.sources, strict=True)
        )
        self.outputs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in self.strides)

    def forward(self, features: Features, size: Size) -> FeaturePyramid:
        features = self.pretrained(features)
        merged: list[Tensor] = []
        for i, stride in reversed(list(enumerate(self.strides))):
            grid = (size[0] // stride, size[1] // stride)
            laterals = zip(self.sources[i], self.laterals[i].children(), strict=True)
            maps = [
                F.interpolate(layer(features[name]), grid, mode="bilinear")
                for name, layer in laterals
            ]
            maps += [F.interpolate(coarser, grid) for coarser in merged[:1]]
            merged.insert(0, sum(maps[1:], start=maps[0]))
        levels = [output(maps) for output, maps in zip(self.outputs, merged, strict=True)]
        return FeaturePyramid(features, levels, size, self.strides, self.samples, self.finest_below)


def _nearest(taps: dict[str, FeatureInfo], stride: int) -> list[str]:
    distances = {name: abs(math.log2(info.stride / stride)) for name, info in taps.items()}
    return [name for name, distance in distances.items() if distance == min(distances.values())]


def _lateral(info: FeatureInfo, stride: int, width: int) -> nn.Module:
    factor = max(1, info.stride // stride)
    return nn.Sequential(nn.Conv2d(info.channels, width * factor**2, 1), nn.PixelShuffle(factor))
