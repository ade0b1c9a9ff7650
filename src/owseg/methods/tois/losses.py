"""The two losses that TOIS adds. docs/tois.md says how much of them the appendix confirms."""

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.methods.mask2former.losses import overlap_loss
from owseg.methods.mask2former.matcher import COARSE_STRIDE, GridTargets
from owseg.methods.mask2former.query_masks import MASK_STRIDE, QueryMasks
from owseg.nn.boxes import cells_within
from owseg.nn.mean import Mean


def foreground_loss(logits: Tensor, targets: GridTargets) -> Mean:
    """Train the (B, h, w) foreground map toward the union of each image's objects (L_p)."""
    union, weights = (_pooled(each, logits) for each in (targets.union, _known_cells(targets)))
    return Mean.of(overlap_loss(logits, union, weights))


def merge_instances(mask_logits: Tensor, object_logits: Tensor) -> Tensor:
    """Return each cell's chance to lie in any of (B, N, h, w) masks, given their objectness."""
    # Each probability stays just below 1, so that the logarithm is finite.
    objectness = (object_logits.sigmoid() * (1 - 1e-6))[..., None, None]
    return -torch.log1p(mask_logits.sigmoid() * -objectness).sum(dim=1).expm1()


def consistency_loss(queries: QueryMasks, foreground: Tensor, weights: Tensor) -> Mean:
    """Train the merged instances toward the (B, h, w) foreground, by cross-entropy (L_c).

    Only the objectness learns from it. The branch takes unannotated objects for background, and
    would erase their masks. The objectness is calibrated, or the merged map would be saturated.
    """
    with torch.no_grad():
        masks = queries.logits(COARSE_STRIDE)
    merged = merge_instances(masks, queries.calibrated().object_logits)
    foreground, weights = _pooled(foreground.detach(), merged), _pooled(weights, merged)
    errors = -foreground * (merged + 1e-4).log() - (1 - foreground) * (1 - merged + 1e-4).log()
    return Mean.of(errors, weights)


def consistency_weights(targets: GridTargets, unlabelled_weight: float) -> Tensor:
    """Weigh (B, h, w) cells as objectness weighs negatives, so unlabelled objects keep a score."""
    pairs = zip(targets.union, targets.images, strict=True)
    shares = [own.clamp(min=1 if each.is_complete else unlabelled_weight) for own, each in pairs]
    return _known_cells(targets) * torch.stack(shares)


def _known_cells(targets: GridTargets) -> Tensor:
    """Return (B, h, w) weights that leave out padding, crowds and ignore boxes."""
    shape = targets.union.shape[1:]
    ignored = [cells_within(each.ignore_boxes / MASK_STRIDE, shape) for each in targets.images]
    return targets.weights * (~torch.stack(ignored) | (targets.union > 0))


def _pooled(maps: Tensor, like: Tensor) -> Tensor:
    return F.avg_pool2d(maps, maps.shape[1] // like.shape[1])
