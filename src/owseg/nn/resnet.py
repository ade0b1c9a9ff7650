"""ImageNet ResNets from timm's checkpoints, cut into a frozen front and stages that train."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torchvision.models import ResNet, get_model
from torchvision.ops import FrozenBatchNorm2d

from owseg.nn.pretrained import Pretrained
from owseg.nn.taps import Features, Tap

ARCHITECTURES = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
STAGES = ("resnet.stage4", "resnet.stage8", "resnet.stage16", "resnet.stage32")
STEM = "resnet.stem"


class ResNetEncoder(nn.Module):
    """The stem, and the stages below the last `trained_stages`."""

    def __init__(self, checkpoint: Pretrained, image_size: int, trained_stages: int) -> None:
        super().__init__()
        trunk = _load(checkpoint)
        self.stem = nn.Sequential(trunk.conv1, trunk.bn1, trunk.relu, trunk.maxpool)
        self.stages = Stages(trunk, range(len(STAGES) - trained_stages))
        finest = trunk.fc.in_features // 8
        self.taps = {name: Tap(finest * 2**i, 4 * 2**i) for i, name in enumerate(STAGES)}

    def forward(self, pixels: Tensor) -> Features:
        features: Features = self.stages({STEM: self.stem(pixels)})
        return {name: maps for name, maps in features.items() if name != STEM or len(features) == 1}


class Stages(nn.Module):
    """Consecutive stages. They add their maps to those that they are given."""

    def __init__(self, trunk: nn.Module, numbers: range) -> None:
        super().__init__()
        self.numbers = numbers
        self.layers = nn.ModuleList(trunk.get_submodule(f"layer{i + 1}") for i in numbers)

    def forward(self, features: Mapping[str, Tensor]) -> Features:
        maps = dict(features)
        for i, layer in zip(self.numbers, self.layers, strict=True):
            maps[STAGES[i]] = layer(maps[STAGES[i - 1] if i else STEM])
        return maps


def last_stages(checkpoint: Pretrained, count: int) -> Stages:
    """Give a trainable copy of the last stages. Batch norm stays fixed: a batch is one image."""
    return Stages(_load(checkpoint), range(len(STAGES) - count, len(STAGES)))


def _load(checkpoint: Pretrained) -> ResNet:
    with torch.device("meta"):
        trunk = get_model(checkpoint.config["architecture"], norm_layer=FrozenBatchNorm2d)
    weights = {k: v for k, v in checkpoint.tensors().items() if not k.startswith("fc.")}
    trunk.load_state_dict(weights | trunk.fc.state_dict(prefix="fc."), assign=True)
    return trunk
