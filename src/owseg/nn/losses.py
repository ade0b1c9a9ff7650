"""Losses for boxes and masks that several methods use. None waits for the device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.nn.batch import Target
from owseg.nn.box_heads import ScoredBoxes
from owseg.nn.boxes import best_match, generalized_iou, pairwise_iou, share_inside
from owseg.nn.mean import Losses, Mean

CELLS_PER_OBJECT = 10
CROWDED = 20
"""An image with more objects weighs as much as one with this many."""

NEAR_IOU = 0.3
"""IoU heads learn only from boxes this close to an annotation, so that an object which nobody
labelled never teaches them a zero (as in OLN)."""


@torch.no_grad()
def assign_cells(cells: ScoredBoxes, centres: Tensor, target: Target) -> tuple[Tensor, Tensor]:
    """Choose for each object of an image the cells inside it whose predictions fit it best.

    Returns:
        For each of the M cells, the index of its object and the quality of the fit.
        That is 0 for a cell with no object, and for each object's best cell the highest IoU that
        any of its cells reaches.
    """
    boxes = target.boxes
    if not len(boxes):
        return centres.new_zeros(len(centres), dtype=torch.long), centres.new_zeros(len(centres))
    middle = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    # Half of the finest stride at least: a tiny object may hold no cell's centre.
    reach = (boxes[:, None, 2:] - middle).clamp(min=4)
    is_inside = ((centres - middle).abs() <= reach).all(dim=2) & target.contains(centres)
    iou = pairwise_iou(boxes, cells.boxes) * is_inside
    fit = cells.object_logits.sigmoid().sqrt() * iou**4
    best = fit.topk(min(CELLS_PER_OBJECT, len(centres)), dim=1).indices
    iou = iou * torch.zeros_like(iou).scatter_(1, best, 1)
    matched = iou.argmax(dim=0)
    iou = iou * torch.zeros_like(iou).scatter_(0, matched[None], 1)
    fit = fit * (iou > 0)
    fit = fit / fit.amax(dim=1, keepdim=True).clamp(min=1e-30) * iou.amax(dim=1, keepdim=True)
    return matched, fit.amax(dim=0)


def negative_weights(boxes: Tensor, target: Target, unlabelled_weight: float) -> Tensor:
    """Say how surely each of an image's (N, 4) boxes is wrong if it matches no annotation.

    One that lies within an annotation is a part or a duplicate, and counts fully. One that lies
    elsewhere may be an object that nobody labelled. One that is ignored does not count.
    """
    elsewhere = 1 if target.is_complete else unlabelled_weight
    weights = torch.where(share_inside(boxes, target.boxes) > 0.5, 1.0, elsewhere)
    return weights * ~target.is_ignored(boxes)


def dense_box_losses(
    cells: ScoredBoxes,
    centres: Tensor,
    targets: list[Target],
    unlabelled_weight: float,
    objectness: list[Tensor] | None = None,
) -> Losses:
    """Train a dense head's (B, M) cells: focal loss toward each fit, GIoU, and the IoU estimate.

    Args:
        objectness: for each image, how surely each of its targets is an object. By default 1,
            and then a pseudo-label trains no objectness at all.
    """
    images = []
    for i, target in enumerate(targets):
        boxes, on_image = cells.boxes[i].detach(), target.contains(centres)
        negative = negative_weights(boxes, target, unlabelled_weight) * on_image
        iou = best_match(boxes, target.boxes)[0] * on_image
        matched, fit = assign_cells(cells[i], centres, target)
        wanted, positive = fit, torch.ones_like(fit)
        if len(target.boxes):
            boxes = target.boxes[matched]
            wanted = fit * objectness[i][matched] if objectness else fit
            if not objectness:
                positive = (~target.is_pseudo_label[matched]).float()
        # A heap of a hundred objects must not drown the ordinary photo beside it in the batch.
        share = min(1, CROWDED / max(len(target.boxes), 1))
        images.append(
            (boxes, wanted, share * fit, share * torch.where(fit > 0, positive, negative), iou)
        )
    boxes, wanted, fit, weights, iou = (torch.stack(each) for each in zip(*images, strict=True))
    errors = F.binary_cross_entropy_with_logits(cells.object_logits, wanted, reduction="none")
    focus = (cells.object_logits.sigmoid() - wanted).square()
    return {
        "object": 2 * Mean((errors * focus * weights).sum(), fit.sum()),
        "box": 2 * Mean.of(1 - generalized_iou(cells.boxes, boxes), fit),
        "box_iou": box_iou_loss(cells.iou_logits, iou),
    }


def box_iou_loss(iou_logits: Tensor, iou: Tensor) -> Mean:
    """Train the estimates of the boxes that are near an object toward their true IoU."""
    return 2 * Mean.of((iou_logits.sigmoid() - iou).abs(), iou >= NEAR_IOU)


def dice_loss(probabilities: Tensor, target: Tensor) -> Tensor:
    """Return the loss of each of (..., h, w) masks."""
    shared, total = (
        each.sum(dim=(-2, -1)) for each in (probabilities * target, probabilities + target)
    )
    return 1 - (2 * shared + 1) / (total + 1)
