"""Box arithmetic. Boxes are (N, 4) xyxy pixels."""

import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou, nms

from owseg.core.rle import Size


def sides(boxes: Tensor) -> Tensor:
    """Give (N, 2) widths and heights."""
    return boxes[:, 2:] - boxes[:, :2]


def grow(boxes: Tensor, share: float) -> Tensor:
    """Multiply each box's width and height by 1 + `share`, about its centre."""
    margin = sides(boxes) * share / 2
    return torch.cat([boxes[:, :2] - margin, boxes[:, 2:] + margin], dim=1)


def move_edges(boxes: Tensor, shifts: Tensor) -> Tensor:
    """Move each of the four edges by a share of the box's side."""
    return boxes + shifts * sides(boxes).repeat(1, 2)


def clip(boxes: Tensor, size: Size) -> Tensor:
    """Keep boxes inside an image, and at least a pixel wide and high."""
    limit = boxes.new_tensor(size[::-1])
    start = boxes[:, :2].clamp(min=0).minimum(limit - 1)
    return torch.cat([start, boxes[:, 2:].maximum(start + 1).minimum(limit)], dim=1)


def best_match(boxes: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Give each box's highest IoU with a target, and that target. With none, both are zero."""
    if not len(targets):
        return boxes.new_zeros(len(boxes)), boxes.new_zeros(len(boxes), dtype=torch.long)
    iou, index = box_iou(boxes, targets).max(dim=1)
    return iou, index


def share_inside(boxes: Tensor, others: Tensor) -> Tensor:
    """Give the largest share of each box that lies inside one of `others`."""
    if not len(others):
        return boxes.new_zeros(len(boxes))
    start = boxes[:, None, :2].maximum(others[:, :2])
    stop = boxes[:, None, 2:].minimum(others[:, 2:])
    return (stop - start).clamp(min=0).prod(dim=2).amax(dim=1) / box_area(boxes).clamp(min=1e-6)


def best_distinct(boxes: Tensor, scores: Tensor, iou: float, count: int) -> Tensor:
    """Give the positions of the best `count` boxes that survive non-maximum suppression."""
    # Suppression is quadratic, and boxes far down the ranking never reach the result.
    top = scores.topk(min(len(scores), 10 * count)).indices
    return top[nms(boxes[top], scores[top], iou)[:count]]
