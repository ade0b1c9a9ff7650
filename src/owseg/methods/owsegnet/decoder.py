"""SAM 2's mask decoder, for boxes that each have a window of the image's cells.

The decoder treats the image as a set of cells. So the windows of many boxes, of any shapes, can go
through its layers as one packed list. Only attention has to keep the boxes apart.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.features import Features
from owseg.nn.precision import in_float32
from owseg.nn.pyramid import fold_cells


@dataclass(frozen=True)
class Packing:
    """How the M cells of N boxes lie in a packed (M, C) tensor.

    Attributes:
        buckets: (boxes, cells of each) for each run of boxes with equally many cells.
        is_padding: (M,) the cells that only fill up a bucket, or None if there are none.
    """

    buckets: list[tuple[int, int]]
    is_padding: Tensor | None = None

    def split_boxes(self, values: Tensor) -> tuple[Tensor, ...]:
        """Split (N, ...) values by bucket."""
        return _split(values, [boxes for boxes, _ in self.buckets])

    def split_cells(self, values: Tensor) -> list[Tensor]:
        """Split (M, ...) values into (boxes, cells, ...) for each bucket."""
        pieces = _split(values, [boxes * cells for boxes, cells in self.buckets])
        return [each.unflatten(0, shape) for each, shape in zip(pieces, self.buckets, strict=True)]


def _split(values: Tensor, lengths: list[int]) -> tuple[Tensor, ...]:
    """In an exported graph, even a split into one piece would copy it."""
    return values.split(lengths) if len(lengths) > 1 else (values,)


class Attention(nn.Module):
    """The four layers of a multi-head attention."""

    def __init__(self, dim: int, inner: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj = nn.Linear(dim, inner)
        self.k_proj = nn.Linear(dim, inner)
        self.v_proj = nn.Linear(dim, inner)
        self.o_proj = nn.Linear(inner, dim)
        self.scale = (inner // heads) ** -0.5

    def by_head(self, values: Tensor) -> Tensor:
        """Turn (boxes, length, C) into (boxes, heads, length, C / heads)."""
        return values.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def of_tokens(self, tokens: Tensor, packing: Packing) -> tuple[Tensor, ...]:
        """Split projected tokens by bucket and head.

        With one side this short, plain float32 products are faster than fused attention.
        """
        return packing.split_boxes(self.by_head(tokens).float().contiguous())

    def of_cells(self, cells: Tensor, packing: Packing) -> list[Tensor]:
        return [self.by_head(each) for each in packing.split_cells(cells.float())]


class SelfAttention(Attention):
    """Attention among the (N, T, C) tokens of each box."""

    def forward(self, positioned: Tensor, tokens: Tensor) -> Tensor:
        projected = self.q_proj(positioned), self.k_proj(positioned), self.v_proj(tokens)
        query, key, value = map(self.by_head, projected)
        mixed = F.scaled_dot_product_attention(query, key, value)
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class TokenToImageAttention(Attention):
    """The (N, T, C) tokens of each box attend to its cells."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor, packing: Packing) -> Tensor:
        queries = self.of_tokens(self.q_proj(query) * self.scale, packing)
        keys = self.of_cells(self.k_proj(key), packing)
        values = self.of_cells(self.v_proj(value), packing)
        with in_float32(query):
            logits = [q @ k.transpose(2, 3) for q, k in zip(queries, keys, strict=True)]
            if packing.is_padding is not None:
                for each, skip in zip(logits, packing.split_cells(packing.is_padding), strict=True):
                    each.masked_fill_(skip[:, None, None], -math.inf)
            mixed = [each.softmax(dim=3) @ v for each, v in zip(logits, values, strict=True)]
        return self.o_proj(torch.cat(mixed).transpose(1, 2).flatten(2))


class ImageToTokenAttention(Attention):
    """The packed (M, C) cells attend to the tokens of their box."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor, packing: Packing) -> Tensor:
        queries = self.of_cells(self.q_proj(query), packing)
        keys = self.of_tokens(self.k_proj(key) * self.scale, packing)
        values = self.of_tokens(self.v_proj(value), packing)
        with in_float32(query):
            # Transposed, so that the softmax is vectorised along the many cells.
            mixed = [
                v.transpose(2, 3) @ (k @ q.transpose(2, 3)).softmax(dim=2)
                for q, k, v in zip(queries, keys, values, strict=True)
            ]
        channels_first = [each.flatten(1, 2).transpose(0, 1).flatten(1) for each in mixed]
        return self.o_proj(torch.cat(channels_first, dim=1).transpose(0, 1))


class Mlp(nn.Module):
    def __init__(self, dim: int, hidden: int, out: int, middle_layers: int) -> None:
        super().__init__()
        self.proj_in = nn.Linear(dim, hidden)
        self.layers = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(middle_layers))
        self.proj_out = nn.Linear(hidden, out)

    def forward(self, values: Tensor) -> Tensor:
        for layer in (self.proj_in, *self.layers):
            values = F.relu(layer(values))
        return self.proj_out(values)


class TwoWayLayer(nn.Module):
    """Self-attention of the tokens, token-to-image attention, an MLP, and image-to-token."""

    def __init__(self, dim: int, hidden: int, heads: int, is_first: bool) -> None:
        super().__init__()
        self.is_first = is_first
        self.self_attn = SelfAttention(dim, dim, heads)
        self.cross_attn_token_to_image = TokenToImageAttention(dim, dim // 2, heads)
        self.cross_attn_image_to_token = ImageToTokenAttention(dim, dim // 2, heads)
        self.mlp = Mlp(dim, hidden, dim, middle_layers=0)
        self.layer_norm1, self.layer_norm2 = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.layer_norm3, self.layer_norm4 = nn.LayerNorm(dim), nn.LayerNorm(dim)

    def forward(
        self, tokens: Tensor, prompts: Tensor, cells: Tensor, positions: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor]:
        if self.is_first:
            tokens = self.self_attn(tokens, tokens)
        else:
            tokens = tokens + self.self_attn(tokens + prompts, tokens)
        tokens = self.layer_norm1(tokens)
        keys = cells + positions
        from_image = self.cross_attn_token_to_image(tokens + prompts, keys, cells, packing)
        tokens = self.layer_norm2(tokens + from_image)
        tokens = self.layer_norm3(tokens + self.mlp(tokens))
        from_tokens = self.cross_attn_image_to_token(keys, tokens + prompts, tokens, packing)
        return tokens, self.layer_norm4(cells + from_tokens)


class TwoWayTransformer(nn.Module):
    def __init__(self, dim: int, hidden: int, heads: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(TwoWayLayer(dim, hidden, heads, i == 0) for i in range(depth))
        self.final_attn_token_to_image = TokenToImageAttention(dim, dim // 2, heads)
        self.layer_norm_final_attn = nn.LayerNorm(dim)

    def forward(
        self, prompts: Tensor, cells: Tensor, positions: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor]:
        """Mix (N, T, C) prompts with packed (M, C) cells, and return both in those shapes."""
        tokens = prompts
        for layer in self.layers:
            tokens, cells = layer(tokens, prompts, cells, positions, packing)
        tokens = tokens + self.final_attn_token_to_image(
            tokens + prompts, cells + positions, cells, packing
        )
        return self.layer_norm_final_attn(tokens), cells


class SamDecoder(nn.Module):
    """SAM's layers, under the names that its checkpoint uses.

    Only the single-mask output is loaded, unless `multimask` adds the three for ambiguous prompts.
    """

    def __init__(self, checkpoint: Pretrained, multimask: bool = False) -> None:
        super().__init__()
        config = checkpoint.config["mask_decoder_config"]
        dim, iou_dim = config["hidden_size"], config["iou_head_hidden_dim"]
        masks = config["num_multimask_outputs"] + 1
        self.transformer = TwoWayTransformer(
            dim, config["mlp_dim"], config["num_attention_heads"], config["num_hidden_layers"]
        )
        self.upscale_conv1 = nn.ConvTranspose2d(dim, dim // 4, 2, stride=2)
        self.upscale_layer_norm = nn.LayerNorm(dim // 4, eps=1e-6)
        self.upscale_conv2 = nn.ConvTranspose2d(dim // 4, dim // 8, 2, stride=2)
        self.output_hypernetworks_mlps = nn.ModuleList(
            Mlp(dim, dim, dim // 8, 1) for _ in range(masks if multimask else 1)
        )
        self.iou_prediction_head = Mlp(dim, iou_dim, masks, config["iou_head_depth"] - 2)
        weights = checkpoint.tensors("mask_decoder.")
        self.load_state_dict({name: weights[name] for name in self.state_dict()})

        prompt = checkpoint.tensors("prompt_encoder.")
        outputs = [
            weights[f"{name}.weight"] for name in ("obj_score_token", "iou_token", "mask_tokens")
        ]
        corners, filler = prompt["point_embed.weight"][2:], prompt["not_a_point_embed.weight"]
        self.tokens = nn.Parameter(torch.cat([*outputs, corners, filler]))
        no_memory = checkpoint.tensors("no_memory_")["embedding"]
        self.cell_bias = nn.Parameter((prompt["no_mask_embed.weight"] + no_memory).flatten())
        self.frequencies = nn.Parameter(prompt["shared_embedding.positional_embedding"])
        # The tokens' wide layers hold over half of the weights, and stay as the Hub has them.
        for frozen in (self.frequencies, *(layer.mlp for layer in self.transformer.layers)):
            frozen.requires_grad_(False)

    def positional_encoding(self, points: Tensor) -> Tensor:
        """Encode (..., 2) xy points, in units of the image's long side, as Fourier features."""
        # Not a matrix product, which autocast would round to bfloat16.
        x, y = (2 * math.pi * (2 * points - 1))[..., None].unbind(dim=-2)
        phases = x * self.frequencies[0] + y * self.frequencies[1]
        return torch.cat([phases.sin(), phases.cos()], dim=-1)

    def forward(self, boxes: Tensor, maps: list[Tensor], packing: Packing) -> tuple[Tensor, Tensor]:
        """Decode N boxes.

        Args:
            boxes: (N, 4) prompts, in units of the image's long side.
            maps: for the M packed cells, their embeddings (with `cell_bias` added), positional
                encodings, and skip features of stride 8 and 4.

        Returns:
            (M, 4, 4) mask logits within each cell, and (N,) IoU logits.
        """
        corners = self.positional_encoding(boxes.unflatten(1, (2, 2)))
        prompts = self.tokens + F.pad(corners, (0, 0, len(self.tokens) - 3, 1))
        tokens, fine = self.mix(prompts, maps, packing)
        mask_embeddings = self.output_hypernetworks_mlps[0](tokens[:, 2])
        iou_logits = self.iou_prediction_head(tokens[:, 1])[:, 0]
        return _mask_logits(fine, mask_embeddings, packing), iou_logits.float()

    def mix(self, prompts: Tensor, maps: list[Tensor], packing: Packing) -> tuple[Tensor, Tensor]:
        """Return the (N, T, C) output tokens and the (M, 2, 2, 2, 2, C') twice upscaled cells."""
        cells, positions, skip8, skip4 = maps
        tokens, cells = self.transformer(prompts, cells, positions, packing)
        fine = F.gelu(self.upscale_layer_norm(_upscale(cells, self.upscale_conv1, skip8)))
        return tokens, F.gelu(_upscale(fine, self.upscale_conv2, skip4))


def skip_features(features: Features) -> list[Tensor]:
    """Fold SAM's maps of stride 8 and 4 into (B, rows, columns, C) cells of stride 16."""
    skip4 = fold_cells(features["sam.skip4"], 2).permute(0, 3, 1, 2)
    return [fold_cells(features["sam.skip8"], 2), fold_cells(skip4, 2)]


def _upscale(values: Tensor, layer: nn.ConvTranspose2d, skip: Tensor) -> Tensor:
    """Apply a 2 x 2 transposed convolution to packed cells: (..., C) becomes (..., 2, 2, C')."""
    assert layer.bias is not None
    weight = layer.weight.permute(2, 3, 1, 0).flatten(0, 2)
    quarters = F.linear(values, weight, layer.bias.repeat(4)).unflatten(-1, (2, 2, -1))
    return quarters + skip.view_as(quarters)


def _mask_logits(fine: Tensor, mask_embeddings: Tensor, packing: Packing) -> Tensor:
    """Multiply (M, 2, 2, 2, 2, C) twice upscaled cells by the (N, C) embeddings of their boxes."""
    pixels = packing.split_cells(fine.float().flatten(1, 4))
    embeddings = packing.split_boxes(mask_embeddings.float()[:, None])
    with in_float32(fine):  # In bfloat16, a CPU would compile a kernel for each bucket's shape.
        logits = [
            (embedding @ own.flatten(1, 2).transpose(1, 2)).flatten()
            for embedding, own in zip(embeddings, pixels, strict=True)
        ]
    return torch.cat(logits).view(-1, 2, 2, 2, 2).transpose(2, 3).reshape(-1, 4, 4)
