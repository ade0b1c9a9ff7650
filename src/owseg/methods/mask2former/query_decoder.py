"""Mask2Former's transformer decoder, whose cross-attention is masked by the last prediction."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.methods.mask2former.config import Mask2FormerConfig
from owseg.methods.mask2former.padding import Padding
from owseg.methods.mask2former.queries import Queries
from owseg.methods.mask2former.query_masks import MASK_STRIDE, QueryMasks
from owseg.methods.mask2former.transformer import (
    as_tokens,
    cell_encoding,
    feed_forward,
    init_xavier,
)
from owseg.nn.boxes import move_edges, sides
from owseg.nn.pyramid import STRIDES, FeaturePyramid, cell_middles


class MaskedLayer(nn.Module):
    """Masked cross-attention, then self-attention, then a feed-forward network."""

    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.cross_attention = nn.MultiheadAttention(width, heads)
        self.self_attention = nn.MultiheadAttention(width, heads)
        self.feed_forward = feed_forward(width, hidden)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        init_xavier(self)

    def forward(
        self, queries: Tensor, start: Queries, tokens: Tensor, positions: Tensor, mask: Tensor
    ) -> Tensor:
        """Update (B, N, C) queries from the (B, S, C) tokens that a (B, N, S) mask allows."""
        inputs = queries + start.positions, tokens + positions, tokens
        queries = self.norms[0](queries + _attend(self.cross_attention, inputs, mask))
        keys, mask = queries + start.positions, start.is_valid[:, None]
        queries = self.norms[1](queries + _attend(self.self_attention, (keys, keys, queries), mask))
        return self.norms[2](queries + self.feed_forward(queries))


def _attend(layer: nn.MultiheadAttention, inputs: tuple[Tensor, ...], mask: Tensor) -> Tensor:
    """Attend with the layer's weights. Its own `forward` needs a copy of the mask for each head."""
    projections = zip(
        inputs, layer.in_proj_weight.chunk(3), layer.in_proj_bias.chunk(3), strict=True
    )
    query, key, value = (
        F.linear(*each).unflatten(2, (layer.num_heads, layer.head_dim)).transpose(1, 2)
        for each in projections
    )
    attended = F.scaled_dot_product_attention(query, key, value, mask[:, None])
    return layer.out_proj(attended.transpose(1, 2).flatten(2))


class QueryDecoder(nn.Module):
    """Its layers attend to the levels in turn, from coarse to fine."""

    def __init__(self, config: Mask2FormerConfig) -> None:
        super().__init__()
        self.config, width, hidden = config, config.width, config.decoder_hidden
        self.layers = nn.ModuleList(
            MaskedLayer(width, config.heads, hidden) for _ in range(config.decoder_layers)
        )
        self.level_embeddings = nn.Parameter(torch.randn(3, width))
        self.norm = nn.LayerNorm(width)
        self.mask_embedding = nn.Sequential(
            feed_forward(width, width), nn.ReLU(), nn.Linear(width, config.mask_width)
        )
        # Its outputs are the objectness and, for a query with a box, a shift of each edge.
        self.class_head = nn.Linear(width, 5)
        if config.query_start == "dense":  # It starts by agreeing with the dense head.
            nn.init.normal_(self.class_head.weight, std=0.01)
            nn.init.zeros_(self.class_head.bias)

    def forward(
        self, pyramid: FeaturePyramid, mask_features: Tensor, start: Queries, padding: Padding
    ) -> list[QueryMasks]:
        """Return the prediction of the initial queries, and that after each layer."""
        features = self._by_stride(mask_features.float())

        def predict(queries: Tensor) -> QueryMasks:
            queries = self.norm(queries)
            embeddings, head = (
                self.mask_embedding(queries).float(),
                self.class_head(queries).float(),
            )
            logits, boxes, prior_boxes = head[..., 0], None, None
            if start.proposals is not None:
                logits, boxes = logits + start.proposals.object_logits, start.proposals.boxes
                prior_boxes = move_edges(boxes, 0.4 * head[..., 1:].tanh())
            return QueryMasks(
                features, padding, embeddings, logits, start.is_valid, boxes, prior_boxes
            )

        queries, predictions = start.contents, [predict(start.contents)]
        for i, layer in enumerate(self.layers):
            level = 2 - i % 3
            maps = pyramid.levels[level]
            tokens = as_tokens(maps) + self.level_embeddings[level]
            positions = cell_encoding(padding.centres(maps), self.config)
            mask = attention_mask(predictions[-1], STRIDES[level])
            queries = layer(queries, start, tokens, positions, mask)
            predictions.append(predict(queries))
        return predictions

    def _by_stride(self, mask_features: Tensor) -> dict[int, Tensor]:
        """Shrink the mask features. A mask is linear in them, so that shrinks every mask."""
        features = {MASK_STRIDE: mask_features}
        for stride in STRIDES:
            features[stride] = (
                F.interpolate(mask_features, scale_factor=MASK_STRIDE / stride, mode="bilinear")
                if self.config.is_published
                else F.avg_pool2d(features[stride // 2], 2)
            )
        return features


@torch.no_grad()
def attention_mask(masks: QueryMasks, stride: int) -> Tensor:
    """Say which (B, N, h * w) cells each query attends to: its mask's, or all if that is empty."""
    logits = masks.logits(stride)
    is_inside, on_image = logits.flatten(2) > 0, ~masks.padding.mask(logits)[:, None]
    if masks.prior_boxes is not None:
        # The cell at the centre of a query's prior box always counts.
        boxes = masks.prior_boxes
        centres = ((boxes[..., :2] + sides(boxes) / 2) / stride).floor() + 0.5
        x, y = cell_middles((logits.shape[2], logits.shape[3]), logits.device).unbind(dim=1)
        is_inside = is_inside | ((x == centres[..., :1]) & (y == centres[..., 1:]) & on_image)
    return is_inside | (~is_inside.any(dim=2, keepdim=True) & on_image)
