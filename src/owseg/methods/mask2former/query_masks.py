"""What the queries predict: each mask is the product of an embedding and the mask features."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.core.regions import Candidates
from owseg.methods.mask2former.padding import Padding

MASK_STRIDE = 4
EDGE_STEEPNESS = 6
LOWEST_LOGIT = -20
NO_OBJECT_WEIGHT = 0.1
"""The weight of an unmatched query in the objectness loss."""


@dataclass(frozen=True)
class QueryMasks:
    """The prediction of N queries in each of B images. Masks are computed only on request.

    Attributes:
        features: the (B, C, h, w) mask features, and their shrunken copies, by stride.
        embeddings: (B, N, C).
        object_logits: (B, N).
        is_valid: (B, N), as in `Queries`.
        boxes: (B, N, 4) that the queries started from, if they did.
        prior_boxes: (B, N, 4) outside which each mask fades: those boxes, with edges that the
            queries moved. Only the mask loss trains them, and it shrinks them far into the object
            for the sake of a gentle slope, so they must not serve as estimates of its box.
    """

    features: dict[int, Tensor]
    padding: Padding
    embeddings: Tensor
    object_logits: Tensor
    is_valid: Tensor
    boxes: Tensor | None = None
    prior_boxes: Tensor | None = None

    def logits(self, stride: int = MASK_STRIDE) -> Tensor:
        """Return the (B, N, H / stride, W / stride) masks. Padding and spare slots are empty."""
        maps = self.features[stride]
        logits = (self.embeddings @ maps.flatten(2)).float().unflatten(2, maps.shape[2:])
        if self.prior_boxes is not None:
            logits = _with_box_prior(logits, self.prior_boxes / stride)
        if self.padding.image_sizes or len(maps) > 1:
            is_absent = self.padding.mask(maps)[:, None] | ~self.is_valid[..., None]
            logits = logits.masked_fill(is_absent.view_as(logits), LOWEST_LOGIT)
        return logits

    def logits_of(self, images: Tensor, queries: Tensor, counts: list[int]) -> Tensor:
        """Return the (P, h, w) masks of some queries, sorted by image, with `counts` for each."""
        maps, embeddings = self.features[MASK_STRIDE], self.embeddings[images, queries]
        pairs = zip(embeddings.split(counts), maps.flatten(2), strict=True)
        logits = torch.cat([own @ features for own, features in pairs]).unflatten(1, maps.shape[2:])
        if self.prior_boxes is None:
            return logits
        return _with_box_prior(logits, self.prior_boxes[images, queries] / MASK_STRIDE)

    def likeliest(self, min_objectness: float) -> "QueryMasks":
        """Keep as few queries as hold all that reach this objectness, and one at least."""
        count = int((self.object_logits.sigmoid() >= min_objectness).sum(dim=1).max())
        queries = self.object_logits.topk(max(count, 1)).indices
        at = torch.arange(len(queries), device=queries.device)[:, None], queries
        own = self.embeddings[at], self.object_logits[at], self.is_valid[at]
        boxes = (None if each is None else each[at] for each in (self.boxes, self.prior_boxes))
        return QueryMasks(self.features, self.padding, *own, *boxes)

    def calibrated(self) -> "QueryMasks":
        """Make the objectness a probability. The light negatives inflate its odds tenfold."""
        return replace(self, object_logits=self.object_logits + math.log(NO_OBJECT_WEIGHT))

    def scored(self) -> tuple[Tensor, Tensor]:
        """Return (B, N, h, w) logits, and as scores the objectness times the mean probability."""
        logits = self.logits()
        inside = (logits > 0).float()
        area = inside.sum(dim=(2, 3))
        mean = (logits.sigmoid() * inside).sum(dim=(2, 3)) / area.clamp(min=1)
        if self.boxes is None:
            # Until it can place an object, a learned query rightly puts every cell below a half.
            # It then proposes the cells above about half of its peak, and ranks last with score 0.
            lift = (math.log(2) - logits.amax(dim=(2, 3))) * (area == 0)
            logits = logits + lift[..., None, None]
        return logits, self.object_logits.sigmoid() * mean

    def candidates(self, count: int) -> list[Candidates]:
        """Return each image's best `count` masks, on the host."""
        images = zip(*(each.cpu().numpy() for each in self.scored()), strict=True)
        return [Candidates.from_grids(own, MASK_STRIDE, s).best(count) for own, s in images]


def _with_box_prior(logits: Tensor, boxes: Tensor) -> Tensor:
    """Lower (..., h, w) logits steeply outside their (..., 4) boxes, which are given in cells."""
    priors = []
    for axis, cells in ((1, logits.shape[-2]), (0, logits.shape[-1])):
        start, stop = boxes[..., axis : axis + 1], boxes[..., axis + 2 : axis + 3]
        centres = torch.arange(cells, device=boxes.device) + 0.5
        # The span is a cell wider, so that a box within one cell still covers that cell.
        distance = (2 * centres - start - stop).abs() / (stop - start + 1)
        priors.append(-F.softplus(EDGE_STEEPNESS * (distance - 1)).clamp(max=-LOWEST_LOGIT))
    return (logits + priors[0][..., None]).add_(priors[1][..., None, :])
