"""Hungarian matching of queries with objects, for all images and layers of a batch at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from owseg.methods.mask2former.config import Mask2FormerConfig
from owseg.methods.mask2former.points import PointTargets
from owseg.methods.mask2former.query_masks import MASK_STRIDE, QueryMasks
from owseg.nn.batch import Batch
from owseg.nn.boxes import cells_within, pairwise_iou
from owseg.nn.precision import upload

COARSE_STRIDE = 8
"""The grid on which a loss reads the masks of all queries, and not only the matched ones."""

NEAR_IOU = 0.2
HIGHEST_COST = 1e6


class GridTargets:
    """A batch's M objects, at most T in an image, on the grid of the masks.

    Attributes:
        masks: (M, h, w), image after image, the share of each cell that an object fills.
        coarse: the same as (B, T, cells) at `COARSE_STRIDE`, padded with empty masks.
        union: (B, h, w) of each image's masks, without the pseudo-labels. As foreground, they
            would raise their own objectness through TOIS's consistency loss.
        weights: (B, h, w), 0 on padding and where a crowd may lie, and 1 elsewhere.
        points: the objects at random points, unless `mask_points` is 0 and the cells serve.
    """

    def __init__(self, batch: Batch, mask_points: int = 0) -> None:
        shape = (batch.size[0] // MASK_STRIDE, batch.size[1] // MASK_STRIDE)
        self.images, self.counts = batch.targets, [len(each.objects) for each in batch.targets]
        self.masks = batch.objects().masks.on_grid(batch.size, shape)
        coarse = F.avg_pool2d(self.masks[:, None], COARSE_STRIDE // MASK_STRIDE).flatten(1)
        self.coarse = pad_sequence(list(coarse.split(self.counts)), batch_first=True)
        self.is_pseudo_label = torch.cat([each.is_pseudo_label for each in self.images])
        known = self.masks * ~self.is_pseudo_label[:, None, None]
        sums = [own.sum(dim=0) for own in known.split(self.counts)]
        self.union = torch.stack(sums).clamp(max=1)
        crowds = [cells_within(each.crowd_boxes / MASK_STRIDE, shape) for each in self.images]
        self.weights = ((~torch.stack(crowds) | (self.union > 0)) & batch.on_images(shape)).float()
        self.points = PointTargets(batch, self.weights, mask_points) if mask_points else None


class QueryMatches(NamedTuple):
    """The (P,) matched indices, sorted by image, and how many each image has."""

    images: Tensor
    queries: Tensor
    objects: Tensor
    counts: list[int]


def mask_costs(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the (B, N, T) cross-entropy plus Dice of each mask with each target.

    Args:
        logits: (B, N, K) at K points or cells.
        targets: (B, T, K).
        weights: (B, K, 1), 1 for the points that count, as all of a target's do, or else 0.
    """
    probabilities, count = logits.sigmoid(), weights.sum(dim=1, keepdim=True).clamp(min=1)
    entropy = (F.softplus(logits) @ weights - logits @ targets.mT) / count
    sizes = probabilities @ weights + targets.sum(dim=2)[:, None]
    return entropy + 1 - (2 * probabilities @ targets.mT + 1) / (sizes + 1)


@torch.no_grad()
def match(
    layers: Sequence[QueryMasks], targets: GridTargets, config: Mask2FormerConfig
) -> list[QueryMatches]:
    """Pair each layer's queries with objects, by the weighted losses that each pair would have."""
    # Queries that start from boxes stay with them, so the last layer's pairs serve all layers.
    matched = layers if layers[-1].boxes is None else layers[-1:]
    costs = torch.stack([_costs(layer, targets, config) for layer in matched])
    return hungarian(costs, targets.counts) * (len(layers) // len(matched))


def _costs(masks: QueryMasks, targets: GridTargets, config: Mask2FormerConfig) -> Tensor:
    """Return (2, B, N, T): the cost of each pair, and whether it may be kept."""
    if targets.points:
        costs = mask_costs(*targets.points.uniform(masks.logits()))
    else:
        weights = F.max_pool2d(targets.weights, COARSE_STRIDE // MASK_STRIDE).flatten(1)[..., None]
        costs = mask_costs(masks.logits(COARSE_STRIDE).flatten(2), targets.coarse, weights)
    costs = (
        config.mask_weight * costs - config.object_weight * masks.object_logits.sigmoid()[..., None]
    )
    is_allowed = masks.is_valid[..., None].expand_as(costs)
    if masks.boxes is not None:
        pairs = zip(targets.images, masks.boxes, strict=True)
        iou = pad_sequence([pairwise_iou(each.boxes, own) for each, own in pairs]).permute(1, 2, 0)
        # A query cannot leave its box, so an object that no box is near stays unmatched.
        costs, is_allowed = costs + config.mask_weight * (1 - iou), is_allowed & (iou >= NEAR_IOU)
    return torch.stack([costs.masked_fill(~masks.is_valid[..., None], HIGHEST_COST), is_allowed])


def hungarian(costs: Tensor, counts: list[int]) -> list[QueryMatches]:
    """Solve (layers, 2, B, N, T) costs, as `_costs` stacks them, with one transfer each way.

    A cost that is not finite still gives pairs, and through them a loss that shows it.
    """
    firsts, pairs = np.cumsum([0, *counts]), []
    for layer, is_allowed in costs.nan_to_num(HIGHEST_COST, HIGHEST_COST).cpu().numpy():
        for image, count in enumerate(counts):
            queries, objects = linear_sum_assignment(layer[image, :, :count])
            indices = np.stack([np.full_like(queries, image), queries, firsts[image] + objects])
            pairs.append(indices[:, is_allowed[image, queries, objects] > 0])
    sizes = np.reshape([own.shape[1] for own in pairs], (len(costs), -1))
    joined = upload(torch.from_numpy(np.hstack(pairs)), costs.device)
    layers = zip(joined.split(sizes.sum(axis=1).tolist(), dim=1), sizes.tolist(), strict=True)
    return [QueryMatches(own[0], own[1], own[2], per_image) for own, per_image in layers]
