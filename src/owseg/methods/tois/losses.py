"""The two losses that TOIS adds. docs/tois.md says how much of them the appendix confirms."""

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.methods.mask2former.losses import overlap_loss
from owseg.methods.mask2former.matcher import GridTargets
from owseg.methods.mask2former.query_masks import MASK_STRIDE
from owseg.nn.boxes import cells_within
from owseg.nn.mean import Mean


def foreground_loss(logits: Tensor, targets: GridTargets) -> Mean:
    """Train the (B, h, w) foreground map toward the union of each image's objects (L_p)."""
    union, shape = targets.union, targets.union.shape[1:]
    ignored = [cells_within(each.ignore_boxes / MASK_STRIDE, shape) for each in targets.images]
    weights = targets.weights * (~torch.stack(ignored) | (union > 0))
    return Mean.of(overlap_loss(logits, _pooled(union, logits), _pooled(weights, logits)))


def merge_instances(mask_logits: Tensor, object_logits: Tensor) -> Tensor:
    """Return each cell's chance to lie in any of (B, N, h, w) masks, given their objectness."""
    # Each probability stays just below 1, so that the logarithm is finite.
    objectness = (object_logits.sigmoid() * (1 - 1e-6))[..., None, None]
    return -torch.log1p(mask_logits.sigmoid() * -objectness).sum(dim=1).expm1()


def consistency_loss(merged: Tensor, foreground: Tensor, weights: Tensor) -> Mean:
    """Penalise the (B, h, w) foreground that the merged instances leave uncovered (L_c).

    Only the instances learn from it, and only to cover more. The branch takes unannotated objects
    for background, so a loss in both directions would erase their masks.
    """
    foreground, weights = _pooled(foreground.detach(), merged), _pooled(weights, merged)
    return Mean.of(-foreground * (merged + 1e-4).log(), weights)


def _pooled(maps: Tensor, like: Tensor) -> Tensor:
    return F.avg_pool2d(maps, maps.shape[1] // like.shape[1])
