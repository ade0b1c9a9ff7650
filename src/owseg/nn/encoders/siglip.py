"""SigLIP base's two towers (Zhai et al., 2023), with its checkpoint's names for all weights."""

import torch.nn.functional as F
from torch import Tensor, nn

from owseg.nn.encoders.attention import attend, bicubic

WIDTH, HEADS, PATCH, TRAINED_GRID = 768, 12, 16, 14
TOKENS, TEXT_LENGTH = 32000, 64

TEXT_LAYERS = 12
IMAGE_LAYERS = 11
"""The last of the 12 is left out, which costs no accuracy in naming masks."""


class ImageTower(nn.Module):
    """Embeds each patch in the space of the texts.

    SigLIP's head pools all patches by attention. Here it is applied to each patch as if that had
    all of the attention, so that the patches under a mask can be averaged afterwards.
    """

    def __init__(self) -> None:
        super().__init__()
        self.embeddings = nn.ModuleDict(
            {
                "patch_embedding": nn.Conv2d(3, WIDTH, PATCH, PATCH),
                "position_embedding": nn.Embedding(TRAINED_GRID**2, WIDTH),
            }
        )
        self.encoder, self.post_layernorm, self.head = _Encoder(IMAGE_LAYERS), _norm(), _Head()

    def forward(self, pixels: Tensor) -> Tensor:
        """Map (H, W, 3) uint8 pixels to (H / 16, W / 16, C) embeddings."""
        image = pixels.permute(2, 0, 1)[None].float() / 127.5 - 1
        patches = self.embeddings["patch_embedding"](image)[0].permute(1, 2, 0)
        rows, columns = patches.shape[:2]
        positions = self.embeddings["position_embedding"].get_parameter("weight")
        patches = patches + bicubic(positions.unflatten(0, (TRAINED_GRID, -1)), (rows, columns))
        tokens = self.post_layernorm(self.encoder(patches.flatten(0, 1)[None]))
        return self.head(tokens)[0].unflatten(0, (rows, columns))


class TextTower(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embeddings = nn.ModuleDict(
            {
                "token_embedding": nn.Embedding(TOKENS, WIDTH),
                "position_embedding": nn.Embedding(TEXT_LENGTH, WIDTH),
            }
        )
        self.encoder, self.final_layer_norm = _Encoder(TEXT_LAYERS), _norm()
        self.head = nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map a text's (64,) padded token ids to its (C,) embedding."""
        positions = self.embeddings["position_embedding"].get_parameter("weight")
        encoded = self.encoder(self.embeddings["token_embedding"](tokens[None]) + positions)
        return self.head(self.final_layer_norm(encoded[:, -1]))[0]


class _Encoder(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(_Layer() for _ in range(depth)))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(tokens)


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        names = ("q_proj", "k_proj", "v_proj", "out_proj")
        self.self_attn = nn.ModuleDict({name: nn.Linear(WIDTH, WIDTH) for name in names})
        self.layer_norm1, self.layer_norm2, self.mlp = _norm(), _norm(), _FeedForward()

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value, output = self.self_attn.values()
        normed = self.layer_norm1(tokens)
        tokens = tokens + output(attend(query(normed), key(normed), value(normed), HEADS))
        return tokens + self.mlp(self.layer_norm2(tokens))


class _Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, HEADS)
        self.layernorm, self.mlp = _norm(), _FeedForward()

    def forward(self, tokens: Tensor) -> Tensor:
        weight, bias = self.attention.in_proj_weight, self.attention.in_proj_bias
        values = self.attention.out_proj(F.linear(tokens, weight[-WIDTH:], bias[-WIDTH:]))
        return values + self.mlp(self.layernorm(values))


class _FeedForward(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        # SigLIP's approximate GELU is within 0.0005 of the exact one, which is faster in a graph.
        return self.fc2(F.gelu(self.fc1(tokens)))


def _norm() -> nn.LayerNorm:
    return nn.LayerNorm(WIDTH, eps=1e-6)
