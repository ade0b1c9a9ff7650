"""Swin Transformers: transformers' checkpoints in torchvision's layers.

Those keep their weights' names from release to release, which a stored model relies on.
"""

import torch
from torch import Tensor, nn
from torchvision.models import SwinTransformer
from torchvision.ops import Permute

from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.encoders.staged import Trunk

RENAMED = {
    "patch_embeddings.projection": "0",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "attention.output.dense": "attn.proj",
    "attention.self": "attn",
    "intermediate.dense": "mlp.0",
    "output.dense": "mlp.3",
}


def load_swin(checkpoint: Pretrained) -> Trunk:
    config = checkpoint.config
    layers = SwinTransformer(
        patch_size=[config["patch_size"]] * 2,
        embed_dim=config["embed_dim"],
        depths=config["depths"],
        num_heads=config["num_heads"],
        window_size=[config["window_size"]] * 2,
        mlp_ratio=config["mlp_ratio"],
        stochastic_depth_prob=config["drop_path_rate"],
    ).features
    stem = _renamed(checkpoint, "embeddings.")
    layers[0].load_state_dict({name.replace("norm", "2"): value for name, value in stem.items()})
    stages = []
    for i in range(4):
        blocks, mergers = layers[2 * i + 1], [layers[2 * i]] * (i > 0)
        _load_blocks(blocks, _renamed(checkpoint, f"encoder.layers.{i}.blocks."))
        for merger in mergers:
            merger.load_state_dict(_renamed(checkpoint, f"encoder.layers.{i - 1}.downsample."))
        stages.append(nn.Sequential(Permute([0, 2, 3, 1]), *mergers, blocks, Permute([0, 3, 1, 2])))
    return Trunk(
        "swin", nn.Sequential(layers[0], Permute([0, 3, 1, 2])), stages, config["embed_dim"]
    )


def _renamed(checkpoint: Pretrained, prefix: str) -> dict[str, Tensor]:
    weights = checkpoint.tensors(f"swin.{prefix}") or checkpoint.tensors(prefix)
    for theirs, ours in RENAMED.items():
        weights = {name.replace(theirs, ours): value for name, value in weights.items()}
    return weights


def _load_blocks(blocks: nn.Module, weights: dict[str, Tensor]) -> None:
    def stored(name: str) -> Tensor:
        if ".qkv." in name:
            return torch.cat([weights[name.replace("qkv", of)] for of in ("query", "key", "value")])
        return weights[name]

    blocks.load_state_dict({n: stored(n) for n, _ in blocks.named_parameters()}, strict=False)
