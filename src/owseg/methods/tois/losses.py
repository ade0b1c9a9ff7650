"""The two losses that TOIS adds. docs/tois.md says how much of them the appendix confirms."""

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.methods.mask2former.losses import overlap_loss
from owseg.methods.mask2former.matcher import GridTargets
from owseg.methods.mask2former.query_masks import MASK_STRIDE
from owseg.methods.tois.config import Merge
from owseg.nn.boxes import cells_within
from owseg.nn.losses import dice_loss
from owseg.nn.mean import Mean


def foreground_loss(logits: Tensor, targets: GridTargets) -> Mean:
    """Train the (B, h, w) foreground map toward the union of each image's objects (L_p)."""
    union, shape = targets.union, targets.union.shape[1:]
    ignored = [cells_within(each.ignore_boxes / MASK_STRIDE, shape) for each in targets.images]
    weights = targets.weights * (~torch.stack(ignored) | (union > 0))
    return Mean.of(overlap_loss(logits, _pooled(union, logits), _pooled(weights, logits)))


def merge_instances(mask_logits: Tensor, object_logits: Tensor, merge: Merge) -> Tensor:
    """Estimate the foreground probability from (B, N, h, w) masks and their (B, N) objectness."""
    masks = mask_logits.sigmoid()
    if merge == "sigmoid-sum":
        return masks.sum(dim=1).sigmoid()
    # Each probability stays just below 1, so that the logarithm is finite.
    objectness = (object_logits.sigmoid() * (1 - 1e-6))[..., None, None]
    return -torch.log1p(masks * -objectness).sum(dim=1).expm1()


def consistency_loss(merged: Tensor, foreground: Tensor, weights: Tensor) -> Mean:
    """Compare two (B, h, w) probability maps by cross-entropy plus Dice (L_c). Both are trained."""
    foreground, weights = _pooled(foreground, merged), _pooled(weights, merged)
    merged = merged * (1 - 2e-4) + 1e-4
    entropy = -foreground * merged.log() - (1 - foreground) * torch.log1p(-merged)
    entropy = (entropy * weights).sum(dim=(1, 2)) / weights.sum(dim=(1, 2)).clamp(min=1)
    return Mean.of(entropy + dice_loss(merged * weights, foreground * weights))


def _pooled(maps: Tensor, like: Tensor) -> Tensor:
    return F.avg_pool2d(maps, maps.shape[1] // like.shape[1])
