"""Mask2Former's masked-attention decoder: each query ends as a mask and an objectness."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.methods.mask2former.queries import Queries
from owseg.nn.boxes import move_edges, sides
from owseg.nn.pyramid import FeaturePyramid
from owseg.nn.transformer import feed_forward, grid_centres, positional_encoding, rows_of

MASK_STRIDE = 4
EDGE_STEEPNESS = 6
LOWEST_PRIOR = -20


class MaskFeatures:
    """The pixel decoder's (1, C, H / 4, W / 4) output, and its averages at coarser strides.

    A mask is linear in them, so a coarse mask needs no fine one to be shrunk.
    """

    def __init__(self, maps: Tensor) -> None:
        self.by_stride = {MASK_STRIDE: maps.float()}
        for stride in (8, 16, 32):
            self.by_stride[stride] = F.avg_pool2d(self.by_stride[stride // 2], 2)


@dataclass(frozen=True)
class QueryMasks:
    """What N queries predict after one layer. Masks are made only when they are asked for.

    Attributes:
        readers: (N, C) weights on the mask features.
        object_logits: (N,).
        boxes: (N, 4) outside which each mask fades, if the queries started from boxes.
    """

    features: MaskFeatures
    readers: Tensor
    object_logits: Tensor
    boxes: Tensor | None

    def __getitem__(self, index: Tensor) -> "QueryMasks":
        boxes = None if self.boxes is None else self.boxes[index]
        return QueryMasks(self.features, self.readers[index], self.object_logits[index], boxes)

    def logits(self, stride: int = MASK_STRIDE) -> Tensor:
        """Give the (N, H / stride, W / stride) masks, in float32."""
        maps = self.features.by_stride[stride]
        logits = (self.readers @ rows_of(maps).T).float().unflatten(1, maps.shape[2:])
        if self.boxes is None:
            return logits
        rows, columns = (
            _fading(self.boxes[:, axis::2] / stride, cells)
            for axis, cells in ((1, maps.shape[2]), (0, maps.shape[3]))
        )
        return (logits + rows[:, :, None]).add_(columns[:, None])


def _fading(spans: Tensor, cells: int) -> Tensor:
    """Give (N, cells) logits that are near 0 within (N, 2) spans, and fall steeply beyond."""
    places = torch.arange(cells, device=spans.device) + 0.5
    # Half a cell wider, so that a span within one cell still has that cell.
    reach = (spans[:, 1:] - spans[:, :1] + 1) / 2
    distance = (places - spans.mean(dim=1, keepdim=True)).abs() / reach
    return -F.softplus(EDGE_STEEPNESS * (distance - 1)).clamp(max=-LOWEST_PRIOR)


class MaskedLayer(nn.Module):
    """Queries read the cells within their masks, then each other."""

    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.cross_attention = nn.MultiheadAttention(width, heads)
        self.self_attention = nn.MultiheadAttention(width, heads)
        self.feed_forward = feed_forward(width, hidden)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))

    def forward(
        self, queries: Tensor, query_codes: Tensor, cells: Tensor, codes: Tensor, is_inside: Tensor
    ) -> Tensor:
        # A query whose mask is empty reads everything.
        is_hidden = ~is_inside & is_inside.any(dim=1, keepdim=True)
        read, _ = self.cross_attention(
            queries + query_codes, cells + codes, cells, attn_mask=is_hidden, need_weights=False
        )
        queries = self.norms[0](queries + read)
        placed = queries + query_codes
        read, _ = self.self_attention(placed, placed, queries, need_weights=False)
        queries = self.norms[1](queries + read)
        return self.norms[2](queries + self.feed_forward(queries))


class QueryDecoder(nn.Module):
    """Its layers read the levels in turn, from coarse to fine."""

    def __init__(self, width: int, mask_width: int, heads: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(MaskedLayer(width, heads, hidden) for _ in range(layers))
        self.level_codes = nn.Parameter(0.02 * torch.randn(3, width))
        self.norm = nn.LayerNorm(width)
        self.reader = nn.Sequential(
            feed_forward(width, width), nn.ReLU(), nn.Linear(width, mask_width)
        )
        self.judge = nn.Linear(width, 5)
        nn.init.normal_(self.judge.weight, std=0.01)
        nn.init.zeros_(self.judge.bias)

    def forward(
        self, scene: FeaturePyramid, features: MaskFeatures, start: Queries
    ) -> list[QueryMasks]:
        """Give the predictions of the first queries, and after each layer."""
        queries = start.contents
        predictions = [self._predict(queries, features, start)]
        for i, layer in enumerate(self.layers):
            level = 2 - i % 3
            maps = scene.levels[level]
            cells = rows_of(maps) + self.level_codes[level]
            centres = grid_centres((maps.shape[2], maps.shape[3]), maps.device)
            with torch.no_grad():
                is_inside = _inside(predictions[-1], scene.strides[level])
            codes = positional_encoding(centres, cells.shape[1])
            queries = layer(queries, start.codes, cells, codes, is_inside)
            predictions.append(self._predict(queries, features, start))
        return predictions

    def _predict(self, queries: Tensor, features: MaskFeatures, start: Queries) -> QueryMasks:
        queries = self.norm(queries)
        judged = self.judge(queries).float()
        logits, boxes = judged[:, 0], None
        if start.seeds is not None:
            logits = logits + start.seeds.object_logits
            boxes = move_edges(start.seeds.boxes, 0.4 * judged[:, 1:].tanh())
        return QueryMasks(features, self.reader(queries).float(), logits, boxes)


def _inside(masks: QueryMasks, stride: int) -> Tensor:
    """Give the (N, cells) that each query may read: its mask's, and the one at its box's centre."""
    is_inside = masks.logits(stride) > 0
    if masks.boxes is not None:
        centres = ((masks.boxes[:, :2] + sides(masks.boxes) / 2) / stride).floor()
        rows, columns = (torch.arange(side, device=centres.device) for side in is_inside.shape[1:])
        is_centre = (rows == centres[:, 1:])[:, :, None] & (columns == centres[:, :1])[:, None]
        is_inside = is_inside | is_centre
    return is_inside.flatten(1)
