"""TOIS's four losses and its matching. docs/tois.md says which of them the appendix confirms."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import box_iou

from owseg.methods.mask2former.query_decoder import MASK_STRIDE, QueryMasks
from owseg.methods.tois.config import ToisConfig
from owseg.nn.boxes import boxes_around, cells_within
from owseg.nn.example import Example
from owseg.nn.losses import dice_loss, negative_weights

COARSE_STRIDE = 8
"""Where every query's mask is needed. At 1024 px it has about Mask2Former's 12,544 points."""

UNMATCHED_WEIGHT = 0.1
USUAL_OBJECTS = 7
NEAR_IOU = 0.2


@dataclass(frozen=True)
class Targets:
    """An example's M objects, on the masks' grid.

    Attributes:
        masks: (M, h, w), the share of each cell that an object fills.
        counted: (h, w), 0 where a crowd may lie and 1 elsewhere.
    """

    masks: Tensor
    counted: Tensor

    @classmethod
    def of(cls, example: Example) -> "Targets":
        height, width = example.size
        shape = (height // MASK_STRIDE, width // MASK_STRIDE)
        masks = example.boxes.new_zeros(len(example.boxes), *shape)
        for i in range(len(masks)):
            masks[i] = example.mask_target(i, [0, 0, width, height], shape)[0]
        in_crowd = cells_within(example.crowd_boxes / MASK_STRIDE, shape)
        return cls(masks, (~in_crowd | masks.any(dim=0)).float())

    @property
    def coarse(self) -> Tensor:
        """The masks as (M, cells), at `COARSE_STRIDE`."""
        return F.avg_pool2d(self.masks[:, None], COARSE_STRIDE // MASK_STRIDE).flatten(1)

    @property
    def union(self) -> Tensor:
        return self.masks.sum(dim=0).clamp(max=1)


@dataclass(frozen=True)
class Matching:
    """The matched queries, their targets, and how surely each query is wrong if it is unmatched."""

    queries: Tensor
    owners: Tensor
    negative: Tensor


def shrunk(grid: Tensor, shape: Sequence[int]) -> Tensor:
    """Average an (h, w) grid down to `shape`."""
    return F.avg_pool2d(grid[None], len(grid) // shape[0])[0]


def mask_costs(logits: Tensor, targets: Tensor) -> Tensor:
    """Give the (N, M) cross-entropy plus Dice of each of (N, cells) logits with each target."""
    probabilities = logits.sigmoid()
    entropy = (F.softplus(logits).sum(dim=1, keepdim=True) - logits @ targets.T) / logits.shape[1]
    sizes = probabilities.sum(dim=1, keepdim=True) + targets.sum(dim=1)
    return entropy + 1 - (2 * probabilities @ targets.T + 1) / (sizes + 1)


def hungarian(costs: Tensor) -> tuple[Tensor, Tensor]:
    """Pair rows with columns at the least total cost.

    A cost that is not finite still gives pairs, and through them a loss that shows it.
    """
    pairs = linear_sum_assignment(costs.nan_to_num(1e6, 1e6, -1e6).cpu().numpy())
    rows, columns = (torch.from_numpy(each).to(costs.device) for each in pairs)
    return rows, columns


@torch.no_grad()
def match(masks: QueryMasks, targets: Targets, example: Example, config: ToisConfig) -> Matching:
    """Pair queries with targets, by the weighted losses that each pair would have."""
    logits = masks.logits(COARSE_STRIDE)
    costs = config.mask_weight * mask_costs(logits.flatten(1), targets.coarse)
    costs -= config.object_weight * masks.object_logits.sigmoid()[:, None]
    if masks.boxes is None:
        boxes = boxes_around(logits > 0) * COARSE_STRIDE
        queries, owners = hungarian(costs)
    else:
        # A query cannot leave its box, so an object that no box is near goes without.
        boxes, iou = masks.boxes, box_iou(masks.boxes, example.boxes)
        queries, owners = hungarian(costs + config.mask_weight * (1 - iou))
        is_far = iou[queries, owners] < NEAR_IOU
        queries, owners = queries[~is_far], owners[~is_far]
    return Matching(queries, owners, negative_weights(boxes, example, config.unlabelled_weight))


def overlap_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Give cross-entropy plus Dice for each of (..., h, w) logits, with a weight for each cell."""
    entropy = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
    return entropy.mean(dim=(-2, -1)) + dice_loss(logits.sigmoid() * weights, targets * weights)


def object_loss(logits: Tensor, matched: Tensor, negative: Tensor) -> Tensor:
    """Give the weighted mean cross-entropy, where an unmatched query weighs 0.1 of `negative`."""
    is_matched = torch.zeros_like(logits).index_fill(0, matched, 1)
    weights = torch.where(is_matched > 0, 1, UNMATCHED_WEIGHT * negative)
    total = F.binary_cross_entropy_with_logits(logits, is_matched, weights, reduction="sum")
    return total / (len(matched) + UNMATCHED_WEIGHT * (len(logits) - len(matched)))


def iou_loss(masks: QueryMasks, matched: Tensor, targets: Targets) -> Tensor:
    """Train objectness toward each mask's IoU with its nearest target, and on no negatives."""
    with torch.no_grad():
        inside, wanted = (masks.logits(COARSE_STRIDE) > 0).flatten(1).float(), targets.coarse
        shared = inside @ wanted.T
        unions = inside.sum(dim=1, keepdim=True) + wanted.sum(dim=1) - shared
        iou = F.pad(shared / unions.clamp(min=1e-6), (0, 1)).amax(dim=1)
    counts = (iou >= NEAR_IOU).index_fill(0, matched, True).float()
    errors = F.binary_cross_entropy_with_logits(masks.object_logits, iou, counts, reduction="sum")
    return errors / counts.sum().clamp(min=1)


def mask_loss(masks: QueryMasks, pairs: Matching, targets: Targets) -> Tensor:
    each = overlap_loss(masks[pairs.queries].logits(), targets.masks[pairs.owners], targets.counted)
    # Mask2Former divides by the batch's masks. One image at a time, this comes near to that.
    return each.sum() / ((len(targets.masks) + USUAL_OBJECTS) / 2)


def instance_losses(
    layers: Sequence[QueryMasks], targets: Targets, example: Example, config: ToisConfig
) -> dict[str, Tensor]:
    """Give the weighted mask and objectness losses, summed over the decoder's predictions."""
    masks, objects, pairs = [], [], None
    for layer in reversed(layers):
        # Queries that start from boxes stay with them, so the last layer's pairs serve all.
        if pairs is None or layer.boxes is None:
            pairs = match(layer, targets, example, config)
        masks.append(mask_loss(layer, pairs, targets))
        if config.objectness == "iou":
            objects.append(iou_loss(layer, pairs.queries, targets))
        else:
            objects.append(object_loss(layer.object_logits, pairs.queries, pairs.negative))
    return {
        "mask": config.mask_weight * torch.stack(masks).sum(),
        "object": config.object_weight * torch.stack(objects).sum(),
    }


def foreground_loss(logits: Tensor, targets: Targets, example: Example) -> Tensor:
    """Train the (h, w) foreground map toward the union of the targets."""
    union = targets.union
    is_spared = cells_within(example.spared_boxes / MASK_STRIDE, union.shape) & (union == 0)
    weights = targets.counted * ~is_spared
    return overlap_loss(logits, shrunk(union, logits.shape), shrunk(weights, logits.shape))


def consistency_loss(estimate: Tensor, foreground: Tensor, counted: Tensor) -> Tensor:
    """Give cross-entropy plus Dice between two (h, w) probability maps. Both get a gradient."""
    estimate = estimate * (1 - 2e-4) + 1e-4
    entropy = -foreground * estimate.log() - (1 - foreground) * torch.log1p(-estimate)
    return (entropy * counted).mean() + dice_loss(estimate * counted, foreground * counted)
