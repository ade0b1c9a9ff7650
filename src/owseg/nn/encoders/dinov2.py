"""DINOv2's vision transformer, under the names that its checkpoint uses.

It gives the output of transformers' class, which takes seconds to import.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.nn.encoders.attention import attend, bicubic


class Embeddings(nn.Module):
    """Turns (B, 3, H, W) pixels into a class token, followed by a token for each patch."""

    def __init__(self, width: int, patch: int, side: int) -> None:
        super().__init__()
        self.patch_embeddings = nn.ModuleDict({"projection": nn.Conv2d(3, width, patch, patch)})
        self.cls_token = nn.Parameter(torch.empty(1, 1, width))
        self.position_embeddings = nn.Parameter(torch.empty(1, 1 + side**2, width))

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.patch_embeddings["projection"](pixels).permute(0, 2, 3, 1)
        of_class, of_patches = self.position_embeddings[0, :1], self.position_embeddings[0, 1:]
        grid = of_patches.unflatten(0, (math.isqrt(len(of_patches)), -1))
        patches = (patches + bicubic(grid, patches.shape[1:3])).flatten(1, 2)
        first = (self.cls_token + of_class).expand(pixels.shape[0], -1, -1)
        return torch.cat([first, patches], dim=1)


class Dinov2Attention(nn.Module):
    def __init__(self, width: int, heads: int, bias: bool) -> None:
        super().__init__()
        self.heads = heads
        self.attention = nn.ModuleDict(
            {name: nn.Linear(width, width, bias) for name in ("query", "key", "value")}
        )
        self.output = nn.ModuleDict({"dense": nn.Linear(width, width)})

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = (layer(tokens) for layer in self.attention.values())
        return self.output["dense"](attend(query, key, value, self.heads))


class Dinov2Mlp(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(F.gelu(self.fc1(tokens)))


class SwiGlu(nn.Module):
    """The giant model's feed-forward network, two thirds as wide in a multiple of 8."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        hidden = (int(hidden * 2 / 3) + 7) // 8 * 8
        self.weights_in, self.weights_out = nn.Linear(width, 2 * hidden), nn.Linear(hidden, width)

    def forward(self, tokens: Tensor) -> Tensor:
        gate, values = self.weights_in(tokens).chunk(2, dim=2)
        return self.weights_out(F.silu(gate) * values)


class Dinov2Block(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width = config["hidden_size"]
        self.norm1, self.norm2 = (nn.LayerNorm(width, config["layer_norm_eps"]) for _ in range(2))
        self.attention = Dinov2Attention(width, config["num_attention_heads"], config["qkv_bias"])
        feed_forward = SwiGlu if config["use_swiglu_ffn"] else Dinov2Mlp
        self.mlp = feed_forward(width, int(width * config["mlp_ratio"]))
        self.layer_scale1, self.layer_scale2 = (
            nn.ParameterDict({"lambda1": torch.empty(width)}) for _ in range(2)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attention(self.norm1(tokens)) * self.layer_scale1["lambda1"]
        return tokens + self.mlp(self.norm2(tokens)) * self.layer_scale2["lambda1"]


class Dinov2(nn.Module):
    """Maps (B, 3, H, W) pixels to (B, 1 + patches, C) tokens."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, patch = config["hidden_size"], config["patch_size"]
        self.embeddings = Embeddings(width, patch, config["image_size"] // patch)
        blocks = (Dinov2Block(config) for _ in range(config["num_hidden_layers"]))
        self.encoder = nn.ModuleDict({"layer": nn.Sequential(*blocks)})
        self.layernorm = nn.LayerNorm(width, config["layer_norm_eps"])

    def forward(self, pixels: Tensor) -> Tensor:
        return self.layernorm(self.encoder["layer"](self.embeddings(pixels)))
