"""Losses for boxes and masks. Each is finite, and tied to its inputs, with no targets too."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou, generalized_box_iou_loss

from owseg.nn.box_heads import ScoredBoxes
from owseg.nn.boxes import best_match, share_inside
from owseg.nn.example import Example

CELLS_PER_OBJECT = 10
NEAR_IOU = 0.3
"""IoU heads learn only from boxes this close to an annotation, so that an object which nobody
labelled never teaches them a zero (as in OLN)."""


@torch.no_grad()
def assign_cells(cells: ScoredBoxes, centres: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Choose for each target the cells inside it whose predictions already fit it best.

    Returns:
        For each of the M cells, its target, and how well it fits. That is 0 for a cell with no
        target, and for each target's best cell the highest IoU that any of its cells reaches.
    """
    if not len(targets):
        return centres.new_zeros(len(centres), dtype=torch.long), centres.new_zeros(len(centres))
    middle = (targets[:, None, :2] + targets[:, None, 2:]) / 2
    # Half of the finest stride at least: a tiny object may hold no cell's centre.
    reach = (targets[:, None, 2:] - middle).clamp(min=4)
    iou = box_iou(targets, cells.boxes) * ((centres - middle).abs() <= reach).all(dim=2)
    fit = cells.object_logits.sigmoid().sqrt() * iou**4
    best = fit.topk(min(CELLS_PER_OBJECT, len(centres)), dim=1).indices
    iou = iou * torch.zeros_like(iou).scatter_(1, best, 1)
    owner = iou.argmax(dim=0)
    iou = iou * F.one_hot(owner, len(targets)).T
    fit = fit * (iou > 0)
    fit = fit / fit.amax(dim=1, keepdim=True).clamp(min=1e-30) * iou.amax(dim=1, keepdim=True)
    return owner, fit.amax(dim=0)


def negative_weights(boxes: Tensor, example: Example, unlabelled_weight: float) -> Tensor:
    """Say how surely each box that matches no annotation is wrong.

    One that lies within an annotation is a part or a duplicate, and counts fully. One that lies
    elsewhere may be an object that nobody labelled. One that is excused does not count.
    """
    elsewhere = 1 if example.is_complete else unlabelled_weight
    weights = torch.where(share_inside(boxes, example.boxes) > 0.5, 1.0, elsewhere)
    return weights * ~example.excuses(boxes)


def dense_box_losses(
    cells: ScoredBoxes, centres: Tensor, example: Example, unlabelled_weight: float
) -> dict[str, Tensor]:
    """Train a dense head: focal loss toward each cell's fit, GIoU, and the IoU estimate."""
    owner, fit = assign_cells(cells, centres, example.boxes)
    chosen = fit > 0
    # Fixed in part, so that each object counts about the same in a full image as in a bare one.
    total = (fit.sum() + 25) / 2
    weights = torch.where(
        chosen, 1.0, negative_weights(cells.boxes.detach(), example, unlabelled_weight)
    )
    errors = F.binary_cross_entropy_with_logits(cells.object_logits, fit, reduction="none")
    focus = (cells.object_logits.sigmoid() - fit).square()
    giou = generalized_box_iou_loss(cells.boxes[chosen], example.boxes[owner[chosen]])
    return {
        "object": 2 * (errors * focus * weights).sum() / total,
        "box": 2 * (giou * fit[chosen]).sum() / total,
        "box_iou": _box_iou_loss(cells, best_match(cells.boxes.detach(), example.boxes)[0]),
    }


def roi_box_losses(
    given: Tensor, refined: ScoredBoxes, example: Example, unlabelled_weight: float
) -> dict[str, Tensor]:
    """Train a head that turned `given` boxes into `refined` ones. Its scores are for the latter."""
    given_iou, owner = best_match(given, example.boxes)
    close = given_iou >= 0.45
    giou = generalized_box_iou_loss(refined.boxes[close], example.boxes[owner[close]])
    iou, _ = best_match(refined.boxes.detach(), example.boxes)
    is_object = iou >= 0.5
    weights = torch.where(is_object, 1.0, negative_weights(given, example, unlabelled_weight))
    return {
        "object": F.binary_cross_entropy_with_logits(
            refined.object_logits, is_object.float(), weights
        ),
        "box": 2 * _mean(giou),
        "box_iou": _box_iou_loss(refined, iou),
    }


def dice_loss(probabilities: Tensor, target: Tensor) -> Tensor:
    """Give the loss of each of (..., h, w) masks."""
    shared, total = (
        each.sum(dim=(-2, -1)) for each in (probabilities * target, probabilities + target)
    )
    return 1 - (2 * shared + 1) / (total + 1)


def _box_iou_loss(boxes: ScoredBoxes, iou: Tensor) -> Tensor:
    near = iou >= NEAR_IOU
    return 2 * _mean((boxes.iou_logits[near].sigmoid() - iou[near]).abs())


def _mean(values: Tensor) -> Tensor:
    return values.sum() / max(len(values), 1)
