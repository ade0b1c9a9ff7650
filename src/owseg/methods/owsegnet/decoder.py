"""SAM 2's mask decoder, for boxes that each have a window of the image's cells.

The decoder treats the image as a set of cells. So the windows of many boxes, of any shapes, go
through its layers in one pass, cut into chunks of equally many cells. Only attention has to keep
the boxes apart.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.nn.encoders.attention import attend
from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.features import Features
from owseg.nn.precision import in_float32
from owseg.nn.pyramid import fold_cells

PROMPT_WEIGHTS = {
    "object_token": "mask_decoder.obj_score_token.weight",
    "iou_token": "mask_decoder.iou_token.weight",
    "mask_tokens": "mask_decoder.mask_tokens.weight",
    "label_tokens": "prompt_encoder.point_embed.weight",
    "padding_token": "prompt_encoder.not_a_point_embed.weight",
    "no_mask": "prompt_encoder.no_mask_embed.weight",
    "no_memory": "no_memory_embedding",
}
"""The tensors that prompts are made of, with their keys in SAM's checkpoint."""

FREQUENCIES = "prompt_encoder.shared_embedding.positional_embedding"


@dataclass(frozen=True)
class Packing:
    """How the cells of N boxes lie in a (K, S, C) tensor: K chunks, of S cells of one box each.

    Attributes:
        owners: (K,) the box of each chunk.
        is_padding: (K, S) the cells that only fill up the last chunk of a box.
    """

    owners: Tensor
    is_padding: Tensor

    def spread(self, values: Tensor) -> Tensor:
        """Give each chunk its box's row of (N, ...) values."""
        return values.index_select(0, self.owners)

    def sums(self, values: Tensor, boxes: int) -> Tensor:
        """Add up (K, ...) values by box. Unlike `index_add`, a product is deterministic."""
        is_owner = torch.arange(boxes, device=values.device)[:, None] == self.owners
        return (is_owner.float() @ values.flatten(1)).unflatten(1, values.shape[1:])

    def maxima(self, values: Tensor, boxes: int) -> Tensor:
        """Take the largest of (K, ...) values by box."""
        rows = values.flatten(1)
        lowest = rows.new_full((boxes, rows.shape[1]), -math.inf)
        largest = lowest.scatter_reduce(0, self.owners[:, None].expand_as(rows), rows, "amax")
        return largest.unflatten(1, values.shape[1:])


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


class SelfAttention(Attention):
    """Attention among the (N, T, C) tokens of each box."""

    def forward(self, positioned: Tensor, tokens: Tensor) -> Tensor:
        projected = self.q_proj(positioned), self.k_proj(positioned), self.v_proj(tokens)
        return self.o_proj(attend(*projected, self.heads))


class TokenToImageAttention(Attention):
    """The (N, T, C) tokens of each box attend to its cells. The softmax spans all of its chunks."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor, packing: Packing) -> Tensor:
        projected = self.q_proj(query) * self.scale, self.k_proj(key), self.v_proj(value)
        queries, keys, values = (self.by_head(each.float()) for each in projected)
        boxes, bias = query.shape[0], torch.where(packing.is_padding, -math.inf, 0)[:, None, None]
        with in_float32(query):
            logits = packing.spread(queries) @ keys.transpose(2, 3) + bias
            largest = packing.maxima(logits.detach().amax(dim=3, keepdim=True), boxes)
            weights = (logits - packing.spread(largest)).exp()
            totals = packing.sums(weights.sum(dim=3, keepdim=True), boxes)
            mixed = packing.sums(weights @ values, boxes) / totals
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class ImageToTokenAttention(Attention):
    """The (K, S, C) cells attend to the tokens of their box."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor, packing: Packing) -> Tensor:
        keys, values = packing.spread(self.k_proj(key)), packing.spread(self.v_proj(value))
        return self.o_proj(attend(self.q_proj(query), keys, values, self.heads))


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
        """Mix (N, T, C) prompts with packed (K, S, C) cells, and return both in those shapes."""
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

        prompt = prompt_weights(checkpoint)
        self.tokens = nn.Parameter(with_output_tokens(prompt, prompt["label_tokens"][None, 2:])[0])
        self.cell_bias = nn.Parameter(cell_bias(prompt))
        self.frequencies = nn.Parameter(checkpoint.tensors(FREQUENCIES)[""])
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
            maps: for the (K, S) packed cells, their embeddings (with `cell_bias` added), positional
                encodings, and skip features of stride 8 and 4.

        Returns:
            (K * S, 4, 4) mask logits within each cell, and (N,) IoU logits.
        """
        corners = self.positional_encoding(boxes.unflatten(1, (2, 2)))
        prompts = self.tokens + F.pad(corners, (0, 0, len(self.tokens) - 3, 1))
        tokens, fine = self.mix(prompts, maps, packing)
        mask_embeddings = self.output_hypernetworks_mlps[0](tokens[:, 2])
        iou_logits = self.iou_prediction_head(tokens[:, 1])[:, 0]
        with in_float32(fine):
            logits = packing.spread(mask_embeddings.float())[:, None] @ fine.float().transpose(1, 2)
        return logits.view(-1, 2, 2, 2, 2).transpose(2, 3).reshape(-1, 4, 4), iou_logits.float()

    def mix(self, prompts: Tensor, maps: list[Tensor], packing: Packing) -> tuple[Tensor, Tensor]:
        """Return the (N, T, C) output tokens, and the (K, S * 16, C') twice upscaled cells."""
        cells, positions, skip8, skip4 = maps
        tokens, cells = self.transformer(prompts, cells, positions, packing)
        fine = F.gelu(self.upscale_layer_norm(_upscale(cells, self.upscale_conv1, skip8)))
        return tokens, F.gelu(_upscale(fine, self.upscale_conv2, skip4))


def prompt_weights(checkpoint: Pretrained) -> dict[str, Tensor]:
    return {name: checkpoint.tensors(key)[""] for name, key in PROMPT_WEIGHTS.items()}


def with_output_tokens(weights: Mapping[str, Tensor], points: Tensor) -> Tensor:
    """Put the (N, P, C) tokens of points between SAM's output tokens and its padding token."""
    outputs = torch.cat([weights[name] for name in ("object_token", "iou_token", "mask_tokens")])
    before, after = (x.expand(points.shape[0], -1, -1) for x in (outputs, weights["padding_token"]))
    return torch.cat([before, points, after], dim=1)


def cell_bias(weights: Mapping[str, Tensor]) -> Tensor:
    """Return what SAM adds to each cell of a still image that has no mask among its prompts."""
    return (weights["no_mask"] + weights["no_memory"]).flatten()


def skip_features(features: Features) -> list[Tensor]:
    """Fold SAM's maps of stride 8 and 4 into (B, rows, columns, C) cells of stride 16."""
    skip4 = fold_cells(features["sam.skip4"], 2).permute(0, 3, 1, 2)
    return [fold_cells(features["sam.skip8"], 2), fold_cells(skip4, 2)]


def _upscale(values: Tensor, layer: nn.ConvTranspose2d, skip: Tensor) -> Tensor:
    """Apply a 2 x 2 transposed convolution to packed cells: (K, S, C) becomes (K, S * 4, C')."""
    assert layer.bias is not None
    weight = layer.weight.permute(2, 3, 1, 0).flatten(0, 2)
    quarters = F.linear(values, weight, layer.bias.repeat(4))
    return (quarters + skip.view_as(quarters)).view(values.shape[0], -1, layer.out_channels)
