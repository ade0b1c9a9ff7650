"""The decoder's initial queries: learned as in the paper, or chosen from a dense objectness map."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.methods.mask2former.config import Mask2FormerConfig
from owseg.methods.mask2former.padding import Padding
from owseg.methods.mask2former.transformer import positional_encoding
from owseg.nn.box_heads import DenseBoxHead, ScoredBoxes
from owseg.nn.boxes import clip, image_indices, nms_top_k, sides
from owseg.nn.pyramid import FeaturePyramid

BINS = 3
NMS_IOU = 0.6


@dataclass(frozen=True)
class Queries:
    """N queries for each of B images.

    Attributes:
        contents: (B, N, C).
        positions: (B, N, C) positional embeddings.
        is_valid: (B, N), false in the spare slots of an image that has fewer queries.
        proposals: the (B, N) boxes that they start from, if they do, with no gradient.
        cells: the dense head's (B, M) boxes, from which those were chosen.
    """

    contents: Tensor
    positions: Tensor
    is_valid: Tensor
    proposals: ScoredBoxes | None = None
    cells: ScoredBoxes | None = None


class LearnedQueries(nn.Module):
    """The same `count` queries for every image."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.contents = nn.Parameter(torch.randn(count, width))
        self.positions = nn.Parameter(torch.randn(count, width))

    def forward(self, pyramid: FeaturePyramid, padding: Padding, count: int) -> Queries:
        contents = self.contents.repeat(pyramid.levels[0].shape[0], 1, 1)
        return Queries(contents, self.positions[None], torch.ones_like(contents[..., 0]).bool())


class DenseQueries(nn.Module):
    """A query for each of the best `count` boxes of a dense head, after NMS."""

    def __init__(self, config: Mask2FormerConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.head = DenseBoxHead(width)
        self.content = nn.Sequential(nn.Linear(width * BINS**2 + 4, width), nn.LayerNorm(width))

    def forward(self, pyramid: FeaturePyramid, padding: Padding, count: int) -> Queries:
        cells: ScoredBoxes = self.head(pyramid)
        is_padding = torch.cat([padding.mask(maps) for maps in pyramid.levels], dim=1)
        proposals, is_valid = _select(cells, is_padding, padding, count)
        boxes, extents = proposals.boxes, sides(proposals.boxes)
        pooled = pyramid.pool(boxes.flatten(0, 1), image_indices(boxes.unbind()), BINS)
        pooled = pooled.reshape(boxes.shape[0], boxes.shape[1], -1)
        logits = torch.stack([proposals.object_logits, proposals.iou_logits], dim=2)
        contents = self.content(torch.cat([pooled, (extents / 64).log(), logits], dim=2))
        x, y = (boxes[..., :2] + extents / 2).unbind(dim=2)
        centres = torch.stack([x / pyramid.size[1], y / pyramid.size[0]], dim=2)
        positions = positional_encoding(centres * padding.scales, self.config)
        return Queries(contents, positions, is_valid, proposals, cells)


@torch.no_grad()
def _select(
    cells: ScoredBoxes, is_padding: Tensor, padding: Padding, count: int
) -> tuple[ScoredBoxes, Tensor]:
    """Run NMS in each image, and return (B, N) boxes with whether each slot holds one."""
    sizes = padding.image_sizes or [padding.size] * len(cells.boxes)
    boxes = torch.stack([clip(*pair) for pair in zip(cells.boxes, sizes, strict=True)])
    scores = cells.scores.masked_fill(is_padding, -1)
    kept = [nms_top_k(*pair, NMS_IOU, count) for pair in zip(boxes, scores, strict=True)]
    most = max(own.shape[0] for own in kept)
    padded = torch.stack([F.pad(own, (0, most - own.shape[0]), value=-1) for own in kept])
    at = torch.arange(len(kept), device=boxes.device)[:, None], padded.clamp(min=0)
    chosen = ScoredBoxes(boxes[at], cells.object_logits[at], cells.iou_logits[at])
    return chosen, (padded >= 0) & ~(scores[at] < 0)
