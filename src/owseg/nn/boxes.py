"""Box arithmetic. Boxes are (..., 4) xyxy pixels, or (N, 4) where two sets are compared."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import box_area, nms

from owseg.core.types import Size
from owseg.nn.exportable import one_operator


def sides(boxes: Tensor) -> Tensor:
    """Return (..., 2) widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def grow(boxes: Tensor, share: float) -> Tensor:
    """Multiply each box's width and height by 1 + `share`, about its centre."""
    margin = sides(boxes) * share / 2
    return torch.cat([boxes[..., :2] - margin, boxes[..., 2:] + margin], dim=-1)


def move_edges(boxes: Tensor, shifts: Tensor) -> Tensor:
    """Move each of the four edges by a share of the box's side."""
    return boxes + shifts * torch.cat([sides(boxes)] * 2, dim=-1)


def deltas_between(boxes: Tensor, targets: Tensor) -> Tensor:
    """Return R-CNN's offsets: the centre's shift in sides, and the sides' log ratios."""
    shift = (targets[..., :2] + targets[..., 2:] - boxes[..., :2] - boxes[..., 2:]) / 2
    return torch.cat([shift / sides(boxes), (sides(targets) / sides(boxes)).log()], dim=-1)


def apply_deltas(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Undo `deltas_between`. A side grows at most 55 times, so that it stays finite."""
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2 + deltas[..., :2] * sides(boxes)
    reach = deltas[..., 2:].clamp(max=4).exp() * sides(boxes) / 2
    return torch.cat([centres - reach, centres + reach], dim=-1)


def clip(boxes: Tensor, size: Size) -> Tensor:
    """Keep boxes inside an image, and at least a pixel wide and high.

    NaNs become numbers too, so that a network which has overflowed ends in a NaN loss, and not in
    an indexing error.
    """
    x0, y0, x1, y1 = boxes.nan_to_num().unbind(dim=-1)
    x0, y0 = x0.clamp(min=0).clamp(max=size[1] - 1), y0.clamp(min=0).clamp(max=size[0] - 1)
    x1, y1 = x1.maximum(x0 + 1).clamp(max=size[1]), y1.maximum(y0 + 1).clamp(max=size[0])
    return torch.stack([x0, y0, x1, y1], dim=-1)


def boxes_around(masks: Tensor) -> Tensor:
    """Return the tight boxes, in cells, of (N, h, w) boolean masks. An empty one has zeros."""
    lines = [masks.any(dim=1).byte(), masks.any(dim=2).byte()]
    stops = [line.shape[1] - line.flip(1).argmax(dim=1) for line in lines]
    boxes = torch.stack([*(line.argmax(dim=1) for line in lines), *stops], dim=1)
    return boxes.float() * lines[0].amax(dim=1, keepdim=True)


def cells_within(boxes: Tensor, shape: Sequence[int]) -> Tensor:
    """Say which cells of a grid have their centre in one of the boxes, which are given in cells."""
    rows, columns = (torch.arange(side, device=boxes.device) + 0.5 for side in shape)
    in_rows = (rows >= boxes[:, 1:2]) & (rows < boxes[:, 3:])
    in_columns = (columns >= boxes[:, :1]) & (columns < boxes[:, 2:3])
    return (in_rows[:, :, None] & in_columns[:, None]).any(dim=0)


def pairwise_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """Return the (N, M) IoUs, one axis at a time to save memory on many anchors."""
    shared = _shared_areas(boxes, others)
    return shared / (box_area(boxes)[:, None] + box_area(others) - shared)


def generalized_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """Return the GIoU of each box with its counterpart. torchvision's loss waits for the device."""
    low, high = boxes.minimum(others), boxes.maximum(others)
    shared = _area((low[..., 2:] - high[..., :2]).clamp(min=0))
    union = _area(sides(boxes)) + _area(sides(others)) - shared
    hull = _area(high[..., 2:] - low[..., :2])
    return shared / (union + 1e-7) - (hull - union) / (hull + 1e-7)


def _area(extents: Tensor) -> Tensor:
    return extents[..., 0] * extents[..., 1]


def image_indices(boxes: Sequence[Tensor]) -> Tensor:
    """Given each image's boxes, return the image of each box in `torch.cat(boxes)`."""
    return torch.cat(
        [torch.full_like(own[:, 0], i, dtype=torch.long) for i, own in enumerate(boxes)]
    )


def best_match(boxes: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return each box's highest IoU with a target, and that target. With none, both are zero."""
    if not len(targets):
        return boxes.new_zeros(len(boxes)), boxes.new_zeros(len(boxes), dtype=torch.long)
    iou, index = pairwise_iou(boxes, targets).max(dim=1)
    return iou, index


def share_inside(boxes: Tensor, others: Tensor) -> Tensor:
    """Return the largest share of each box that lies inside one of `others`."""
    if not len(others):
        return boxes.new_zeros(len(boxes))
    return _shared_areas(boxes, others).amax(dim=1) / box_area(boxes).clamp(min=1e-6)


def overlaps(spans: Tensor, others: Tensor) -> Tensor:
    """Return the (N, M) lengths that (N, 2) and (M, 2) intervals share."""
    starts, stops = others.T.contiguous()
    return (spans[:, 1:].minimum(stops) - spans[:, :1].maximum(starts)).clamp(min=0)


def _shared_areas(boxes: Tensor, others: Tensor) -> Tensor:
    return overlaps(boxes[:, 0::2], others[:, 0::2]) * overlaps(boxes[:, 1::2], others[:, 1::2])


@one_operator
def nms_top_k(boxes: Tensor, scores: Tensor, iou: float, count: int) -> Tensor:
    """Return the positions of the best `count` boxes that survive non-maximum suppression."""
    # Suppression is quadratic, and boxes far down the ranking never reach the result.
    top = scores.topk(min(scores.shape[0], 10 * count)).indices
    if boxes.is_cpu:
        # The better half mostly has enough survivors, and takes a quarter of the time.
        half = top[: 5 * count]
        if len(half) < len(top) and len(kept := nms(boxes[half], scores[half], iou)) >= count:
            return half[kept[:count]]
    return top[nms(boxes[top], scores[top], iou)[:count]]
