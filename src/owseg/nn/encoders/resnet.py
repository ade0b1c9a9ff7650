"""ImageNet ResNets, from timm's checkpoints."""

import torch
from torch import nn
from torchvision.models import get_model
from torchvision.ops import FrozenBatchNorm2d

from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.encoders.staged import Trunk

ARCHITECTURES = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")


def load_resnet(checkpoint: Pretrained) -> Trunk:
    """Batch norm stays fixed, also in stages that train: a batch is one image."""
    with torch.device("meta"):
        net = get_model(checkpoint.config["architecture"], norm_layer=FrozenBatchNorm2d)
    weights = {k: v for k, v in checkpoint.tensors().items() if not k.startswith("fc.")}
    net.load_state_dict(weights | net.fc.state_dict(prefix="fc."), assign=True)
    stem = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool)
    stages = [net.layer1, net.layer2, net.layer3, net.layer4]
    return Trunk("resnet", stem, stages, net.fc.in_features // 8)
