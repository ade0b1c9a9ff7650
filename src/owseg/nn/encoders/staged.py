"""ImageNet backbones of four stages, cut into a frozen front and stages that train."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.features import FeatureInfo, Features

BACKBONES = ("swin", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152")


class StagedEncoder(nn.Module):
    """The stem, and the stages below the last `trained_stages`."""

    def __init__(self, checkpoint: Pretrained, image_size: int, trained_stages: int) -> None:
        from owseg.nn.encoders.backbones import load_backbone  # Other models need no timm.

        super().__init__()
        backbone, frozen = load_backbone(checkpoint), 4 - trained_stages
        self.taps = {
            f"{backbone.name}.stage{4 * 2**i}": FeatureInfo(backbone.width * 2**i, 4 * 2**i)
            for i in range(4)
        }
        self.stem_name = f"{backbone.name}.stem"
        names = [self.stem_name, *self.taps]
        self.stem, self.stages = backbone.stem, Stages(backbone.stages[:frozen], names)
        self.last_stages = lambda: Stages(load_backbone(checkpoint).stages[frozen:], names[frozen:])

    def forward(self, pixels: Tensor) -> Features:
        """Return the frozen stages' maps, or the stem's if all stages train."""
        stem = {self.stem_name: self.stem(pixels)}
        return {name: m for name, m in self.stages(stem).items() if name not in stem} or stem


class Stages(nn.Module):
    """Consecutive stages. Stage i reads the map `names[i]` and adds the map `names[i + 1]`."""

    def __init__(self, layers: Sequence[nn.Module], names: Sequence[str]) -> None:
        super().__init__()
        self.layers, self.names = nn.ModuleList(layers), names

    def forward(self, features: Mapping[str, Tensor]) -> Features:
        maps = dict(features)
        for i, layer in enumerate(self.layers):
            maps[self.names[i + 1]] = layer(maps[self.names[i]])
        return maps
