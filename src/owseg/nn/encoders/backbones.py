"""ResNets and Swin Transformers in timm's layers. Importing timm takes a second or more."""

from collections import OrderedDict
from copy import copy
from dataclasses import dataclass

import timm
import torch
import torch.nn.functional as F
from timm.layers.norm_act import freeze_batch_norm_2d
from timm.models import swin_transformer as swin
from torch import Tensor, nn
from torchvision.ops import Permute, StochasticDepth

from owseg.nn.encoders.pretrained import Pretrained

TO_CHANNELS_FIRST, TO_CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]

SWIN_NAMES = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.norm": "patch_embed.norm",
    "encoder.layers": "layers",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "attention.output.dense": "attn.proj",
    "attention.self": "attn",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
}
"""From the names in transformers' checkpoints to timm's."""


@dataclass(frozen=True)
class Backbone:
    """A stem, and stages at strides 4 to 32 whose channels double from `width`."""

    name: str
    stem: nn.Module
    stages: list[nn.Module]
    width: int


def load_backbone(checkpoint: Pretrained) -> Backbone:
    is_swin = checkpoint.config.get("model_type") == "swin"
    return _load_swin(checkpoint) if is_swin else _load_resnet(checkpoint)


def _load_resnet(checkpoint: Pretrained) -> Backbone:
    """Batch norm stays frozen in the stages that train too, as is usual for detectors."""
    with torch.device("meta"):
        net = timm.create_model(checkpoint.config["architecture"], num_classes=0)
    weights = {k: v for k, v in checkpoint.tensors().items() if not k.startswith("fc.")}
    net.load_state_dict(weights, assign=True)
    net = freeze_batch_norm_2d(net)
    stem = nn.Sequential(net.conv1, net.bn1, net.act1, net.maxpool)
    stages = [net.layer1, net.layer2, net.layer3, net.layer4]
    return Backbone("resnet", stem, stages, net.num_features // 8)


class PaddedBlock(swin.SwinTransformerBlock):
    """Pads the maps to whole windows before it shifts them, as Swin's detection code does.

    timm pads after shifting, which lets opposite edges of an image attend to each other.
    """

    def _attn(self, maps: Tensor) -> Tensor:
        (rows, columns), window = maps.shape[1:3], self.window_size[0]
        below, right = ((window - side % window) % window for side in (rows, columns))
        # A side of one window is not shifted. The change is made on a copy, for other threads.
        block, shift = copy(self), self.shift_size[0]
        block.shift_size = (shift if rows > window else 0, shift if columns > window else 0)
        padded = F.pad(maps, (0, 0, 0, right, 0, below))
        return swin.SwinTransformerBlock._attn(block, padded)[:, :rows, :columns]


def _load_swin(checkpoint: Pretrained) -> Backbone:
    config = checkpoint.config
    sizes = ("patch_size", "embed_dim", "depths", "num_heads", "window_size", "mlp_ratio")
    net = swin.SwinTransformer(
        **{key: config[key] for key in sizes}, always_partition=True, strict_img_size=False
    )
    weights = swin.checkpoint_filter_fn(_swin_weights(checkpoint), net)
    used = [key for key in net.state_dict() if key.startswith(("patch_embed.", "layers."))]
    net.load_state_dict({key: weights[key] for key in used}, strict=False)
    blocks = [each for each in net.modules() if isinstance(each, swin.SwinTransformerBlock)]
    for i, block in enumerate(blocks):
        block.__class__ = PaddedBlock
        # One draw for the whole batch, so that the result does not depend on how ranks share it.
        rate = config["drop_path_rate"] * i / (len(blocks) - 1)
        block.drop_path1 = block.drop_path2 = StochasticDepth(rate, "batch")
    stem = nn.Sequential(net.patch_embed, Permute(TO_CHANNELS_FIRST))
    return Backbone("swin", stem, [_channels_first(each) for each in net.layers], net.embed_dim)


def _swin_weights(checkpoint: Pretrained) -> dict[str, Tensor]:
    weights = checkpoint.tensors("swin.") or checkpoint.tensors()
    for theirs, timms in SWIN_NAMES.items():
        weights = {key.replace(theirs, timms): value for key, value in weights.items()}
    for key in [key for key in weights if ".query." in key]:
        three = [weights.pop(key.replace("query", each)) for each in ("query", "key", "value")]
        weights[key.replace("query", "qkv")] = torch.cat(three)
    return weights


def _channels_first(stage: nn.Module) -> nn.Module:
    before, after = Permute(TO_CHANNELS_LAST), Permute(TO_CHANNELS_FIRST)
    return nn.Sequential(OrderedDict(before=before, stage=stage, after=after))
