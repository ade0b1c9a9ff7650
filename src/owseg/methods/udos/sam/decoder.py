"""SAM 2's mask decoder, for boxes that each have cells of their own.

The decoder treats the image as a set of cells. So the windows of many boxes, of any shapes, can go
through its layers as one unpadded list. Only attention has to keep the boxes apart.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.precision import in_float32


class Projections(nn.Module):
    """The four layers of a multi-head attention on packed (rows, C) tensors."""

    def __init__(self, width: int, inner: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj = nn.Linear(width, inner)
        self.k_proj = nn.Linear(width, inner)
        self.v_proj = nn.Linear(width, inner)
        self.o_proj = nn.Linear(inner, width)


class SelfAttention(Projections):
    """Each box's tokens read each other. Every box has as many."""

    def forward(self, placed: Tensor, tokens: Tensor, rows: list[int]) -> Tensor:
        boxes = (
            each.view(len(rows), rows[0], self.heads, -1).transpose(1, 2)
            for each in (self.q_proj(placed), self.k_proj(placed), self.v_proj(tokens))
        )
        mixed = F.scaled_dot_product_attention(*boxes)
        return self.o_proj(mixed.transpose(1, 2).reshape(tokens.shape))


class TokensReadCells(Projections):
    """Attention within each box's own rows."""

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, query_rows: list[int], key_rows: list[int]
    ) -> Tensor:
        query, key, value = self.q_proj(query), self.k_proj(key), self.v_proj(value)
        queries = self._by_box(query * (self.q_proj.out_features // self.heads) ** -0.5, query_rows)
        keys, values = (self._by_box(each, key_rows) for each in (key, value))
        # With one side this short, plain float32 products beat fused attention.
        with in_float32(query):
            results = list(map(self._attend, queries, keys, values))
        return self.o_proj(torch.cat(results, dim=2).flatten(0, 1).T)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Give (heads, C, queries)."""
        return ((query @ key.transpose(1, 2)).softmax(dim=2) @ value).transpose(1, 2)

    def _by_box(self, packed: Tensor, rows: list[int]) -> tuple[Tensor, ...]:
        return packed.float().unflatten(1, (self.heads, -1)).transpose(0, 1).split(rows, dim=1)


class CellsReadTokens(TokensReadCells):
    """The same, transposed, so that the cells again go last in the table, where they vectorise."""

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return value.transpose(1, 2) @ (key @ query.transpose(1, 2)).softmax(dim=1)


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int, out: int, middle_layers: int) -> None:
        super().__init__()
        self.proj_in = nn.Linear(width, hidden)
        self.layers = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(middle_layers))
        self.proj_out = nn.Linear(hidden, out)

    def forward(self, values: Tensor) -> Tensor:
        for layer in (self.proj_in, *self.layers):
            values = F.relu(layer(values))
        return self.proj_out(values)


class TwoWayLayer(nn.Module):
    """A box's tokens read each other and its cells; then its cells read the tokens."""

    def __init__(self, width: int, hidden: int, heads: int, is_first: bool) -> None:
        super().__init__()
        self.is_first = is_first
        self.self_attn = SelfAttention(width, width, heads)
        self.cross_attn_token_to_image = TokensReadCells(width, width // 2, heads)
        self.cross_attn_image_to_token = CellsReadTokens(width, width // 2, heads)
        self.mlp = Mlp(width, hidden, width, middle_layers=0)
        self.layer_norm1, self.layer_norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.layer_norm3, self.layer_norm4 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(
        self, tokens: Tensor, prompts: Tensor, cells: Tensor, places: Tensor, cell_rows: list[int]
    ) -> tuple[Tensor, Tensor]:
        rows = [len(tokens) // len(cell_rows)] * len(cell_rows)
        if self.is_first:
            tokens = self.self_attn(tokens, tokens, rows)
        else:
            tokens = tokens + self.self_attn(tokens + prompts, tokens, rows)
        tokens = self.layer_norm1(tokens)
        placed = cells + places
        seen = self.cross_attn_token_to_image(tokens + prompts, placed, cells, rows, cell_rows)
        tokens = self.layer_norm2(tokens + seen)
        tokens = self.layer_norm3(tokens + self.mlp(tokens))
        told = self.cross_attn_image_to_token(placed, tokens + prompts, tokens, cell_rows, rows)
        return tokens, self.layer_norm4(cells + told)


class TwoWayTransformer(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(TwoWayLayer(width, hidden, heads, i == 0) for i in range(depth))
        self.final_attn_token_to_image = TokensReadCells(width, width // 2, heads)
        self.layer_norm_final_attn = nn.LayerNorm(width)

    def forward(
        self, prompts: Tensor, cells: Tensor, places: Tensor, cell_rows: list[int]
    ) -> tuple[Tensor, Tensor]:
        """Mix (N, T, C) prompts with packed (cells, C) cells, and return both in those shapes."""
        count, length, _ = prompts.shape
        tokens = prompts = prompts.flatten(0, 1)
        for layer in self.layers:
            tokens, cells = layer(tokens, prompts, cells, places, cell_rows)
        tokens = tokens + self.final_attn_token_to_image(
            tokens + prompts, cells + places, cells, [length] * count, cell_rows
        )
        return self.layer_norm_final_attn(tokens).unflatten(0, (count, length)), cells


class SamDecoder(nn.Module):
    """SAM's layers for its single-mask output, under the names that its checkpoint uses."""

    def __init__(self, checkpoint: Pretrained) -> None:
        super().__init__()
        config = checkpoint.config["mask_decoder_config"]
        width, scorer = config["hidden_size"], config["iou_head_hidden_dim"]
        masks = config["num_multimask_outputs"] + 1
        self.transformer = TwoWayTransformer(
            width, config["mlp_dim"], config["num_attention_heads"], config["num_hidden_layers"]
        )
        self.upscale_conv1 = nn.ConvTranspose2d(width, width // 4, 2, stride=2)
        self.upscale_layer_norm = nn.LayerNorm(width // 4, eps=1e-6)
        self.upscale_conv2 = nn.ConvTranspose2d(width // 4, width // 8, 2, stride=2)
        self.output_hypernetworks_mlps = nn.ModuleList([Mlp(width, width, width // 8, 1)])
        self.iou_prediction_head = Mlp(width, scorer, masks, config["iou_head_depth"] - 2)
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

    def encode_places(self, points: Tensor) -> Tensor:
        """Give the Fourier code of (..., 2) xy points, in units of the image's long side."""
        # Not a matrix product, which autocast would round to bfloat16.
        phases = ((2 * points - 1)[..., None] * self.frequencies).sum(dim=-2)
        return torch.cat([(2 * math.pi * phases).sin(), (2 * math.pi * phases).cos()], dim=-1)

    def forward(
        self, boxes: Tensor, maps: list[Tensor], cell_rows: list[int]
    ) -> tuple[list[Tensor], Tensor]:
        """Decode N boxes.

        Args:
            boxes: (N, 4) prompts, in units of the image's long side.
            maps: for the packed cells, their embeddings, places, and stride 8 and 4 skips.
            cell_rows: how many cells each box has.

        Returns:
            For each box (cells, 2, 2, 2, 2) logits, as coarse row and column, then fine row and
            column; and (N,) IoU logits.
        """
        cells, places, skip8, skip4 = maps
        corners = self.encode_places(boxes.unflatten(1, (2, 2)))
        prompts = self.tokens + F.pad(corners, (0, 0, len(self.tokens) - 3, 1))
        tokens, cells = self.transformer(prompts, cells + self.cell_bias, places, cell_rows)
        fine = F.gelu(self.upscale_layer_norm(_upscale(cells, self.upscale_conv1, skip8)))
        fine = F.gelu(_upscale(fine, self.upscale_conv2, skip4))
        readers = self.output_hypernetworks_mlps[0](tokens[:, 2])
        logits = list(map(_read, fine.float().split(cell_rows), readers.float()))
        return logits, self.iou_prediction_head(tokens[:, 1])[:, 0]


def _upscale(values: Tensor, layer: nn.ConvTranspose2d, skip: Tensor) -> Tensor:
    """Apply a 2 x 2 transposed convolution to loose cells: (..., C) becomes (..., 2, 2, C')."""
    assert layer.bias is not None
    weight = layer.weight.permute(2, 3, 1, 0).flatten(0, 2)
    quarters = F.linear(values, weight, layer.bias.repeat(4)).unflatten(-1, (2, 2, -1))
    return quarters + skip.view_as(quarters)


def _read(cells: Tensor, reader: Tensor) -> Tensor:
    with in_float32(cells):  # Each window has a shape of its own, and would compile a kernel.
        return cells @ reader
