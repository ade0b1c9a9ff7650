"""ImageNet backbones of four stages, cut into a frozen front and stages that train."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.features import FeatureInfo, Features


@dataclass(frozen=True)
class Trunk:
    """A stem, and stages at strides 4 to 32 whose channels double from `width`."""

    name: str
    stem: nn.Module
    stages: Sequence[nn.Module]
    width: int

    @property
    def map_names(self) -> list[str]:
        """The name of the stem's map, then of each stage's."""
        return [f"{self.name}.stem", *(f"{self.name}.stage{4 * 2**i}" for i in range(4))]


class StagedEncoder(nn.Module):
    """The stem, and the stages below the last `trained_stages`."""

    def __init__(
        self,
        load: Callable[[Pretrained], Trunk],
        checkpoint: Pretrained,
        image_size: int,
        trained_stages: int,
    ) -> None:
        super().__init__()
        trunk, first_trained = load(checkpoint), 4 - trained_stages
        self.stem_name, *names = trunk.map_names
        self.stem, self.stages = trunk.stem, Stages(trunk, range(first_trained))
        self.taps = {
            name: FeatureInfo(trunk.width * 2**i, 4 * 2**i) for i, name in enumerate(names)
        }
        self.last_stages = lambda: Stages(load(checkpoint), range(first_trained, 4))

    def forward(self, pixels: Tensor) -> Features:
        stem = {self.stem_name: self.stem(pixels)}
        return {name: m for name, m in self.stages(stem).items() if name not in stem} or stem


class Stages(nn.Module):
    """Consecutive stages. They add their maps to those that they are given."""

    def __init__(self, trunk: Trunk, numbers: range) -> None:
        super().__init__()
        self.numbers, self.names = numbers, trunk.map_names
        self.layers = nn.ModuleList(trunk.stages[i] for i in numbers)

    def forward(self, features: Mapping[str, Tensor]) -> Features:
        maps = dict(features)
        for i, layer in zip(self.numbers, self.layers, strict=True):
            maps[self.names[i + 1]] = layer(maps[self.names[i]])
        return maps
