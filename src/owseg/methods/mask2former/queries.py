"""Where a query decoder's queries come from."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from owseg.nn.box_heads import DenseBoxHead, ScoredBoxes
from owseg.nn.boxes import clip, nms_top_k, sides
from owseg.nn.pyramid import FeaturePyramid
from owseg.nn.sizes import as_floats
from owseg.nn.transformer import positional_encoding

BINS = 3
DISTINCT_IOU = 0.6


@dataclass(frozen=True)
class Queries:
    """N queries.

    Attributes:
        contents: (N, C).
        codes: (N, C) that tell them apart in attention.
        seeds: the N boxes that they start from, if they do. No gradient passes through them.
        cells: the dense map that those were chosen from, for its loss.
    """

    contents: Tensor
    codes: Tensor
    seeds: ScoredBoxes | None = None
    cells: ScoredBoxes | None = None


class LearnedStart(nn.Module):
    """The same `count` queries for every image, as in Mask2Former."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.contents = nn.Parameter(torch.randn(count, width))
        self.codes = nn.Parameter(torch.randn(count, width))

    def forward(self, scene: FeaturePyramid, count: int) -> Queries:
        return Queries(self.contents, self.codes)


class DenseStart(nn.Module):
    """A query for each of the best distinct boxes of a dense objectness map, however many."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = DenseBoxHead(width)
        self.content = nn.Sequential(nn.Linear(width * BINS**2 + 4, width), nn.LayerNorm(width))

    def forward(self, scene: FeaturePyramid, count: int) -> Queries:
        cells: ScoredBoxes = self.head(scene)
        with torch.no_grad():
            seeds = replace(cells, boxes=clip(cells.boxes, scene.size))
            seeds = seeds[nms_top_k(seeds.boxes, seeds.scores, DISTINCT_IOU, count)]
        extents, logits = sides(seeds.boxes), torch.stack([seeds.object_logits, seeds.iou_logits])
        seen = [scene.pool(seeds.boxes, BINS).flatten(1), (extents / 64).log(), logits.T]
        contents = self.content(torch.cat(seen, dim=1))
        centres = seeds.boxes[:, :2] + extents / 2
        centres = centres / as_floats(scene.size[::-1], centres.device)
        return Queries(contents, positional_encoding(centres, contents.shape[1]), seeds, cells)
