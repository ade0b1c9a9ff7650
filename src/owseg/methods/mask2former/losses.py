"""Mask2Former's mask and objectness losses, which apply after every layer of the decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.methods.mask2former.config import Mask2FormerConfig
from owseg.methods.mask2former.matcher import COARSE_STRIDE, GridTargets, match
from owseg.methods.mask2former.model import Prediction
from owseg.methods.mask2former.query_masks import NO_OBJECT_WEIGHT, QueryMasks
from owseg.nn.box_heads import cell_centres
from owseg.nn.boxes import boxes_around
from owseg.nn.losses import dense_box_losses, dice_loss, negative_weights
from owseg.nn.mean import Losses, Mean, prefixed


def instance_losses(
    prediction: Prediction, targets: GridTargets, config: Mask2FormerConfig
) -> Losses:
    """Return the weighted losses. Each layer's mask loss is a mean over the batch's objects."""
    layers, mask_losses = prediction.layers, []
    is_matched = targets.masks.new_zeros(len(layers), *layers[0].is_valid.shape)
    is_guessed = torch.zeros_like(is_matched, dtype=torch.bool)
    for i, (images, queries, objects, counts) in enumerate(match(layers, targets, config)):
        logits = layers[i].logits_of(images, queries, counts)
        if targets.points:
            compared = targets.points.most_uncertain(logits, images, objects)
        else:
            compared = logits, targets.masks[objects], targets.weights[images]
        mask_losses.append(overlap_loss(*compared))
        is_matched[i, images, queries] = is_matched.new_ones(())
        is_guessed[i, images, queries] = targets.is_pseudo_label[objects]
    objectness = object_loss(layers, is_matched, targets, config.unlabelled_weight, is_guessed)
    losses = {
        "mask": config.mask_weight * Mean(torch.cat(mask_losses).sum(), len(targets.masks)),
        "object": config.object_weight * len(layers) * objectness,
    }
    if cells := prediction.queries.cells:
        centres = cell_centres(prediction.pyramid)[0]
        dense = dense_box_losses(cells, centres, targets.images, config.unlabelled_weight)
        # These apply once, where the losses of the queries apply after every layer.
        losses |= prefixed("start", dense, len(layers))
    return losses


def overlap_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return cross-entropy plus Dice for each of (N, h, w) masks, with a weight for each cell."""
    entropy = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
    entropy = entropy.sum(dim=(1, 2)) / weights.sum(dim=(1, 2)).clamp(min=1)
    return entropy + dice_loss(logits.sigmoid() * weights, targets * weights)


def object_loss(
    layers: list[QueryMasks],
    is_matched: Tensor,
    targets: GridTargets,
    unlabelled_weight: float,
    is_guessed: Tensor | None = None,
) -> Mean:
    """Train objectness toward (layers, B, N) `is_matched`. An unmatched query weighs less.

    A query that `is_guessed`, because it matches a pseudo-label, does not count. Raising its score
    would have the teacher confirm its own mistakes, and add ever more of them.
    """
    boxes = torch.stack([_boxes(layer) for layer in layers], dim=1).flatten(1, 2)
    pairs = zip(boxes, targets.images, strict=True)
    negative = torch.stack([negative_weights(*pair, unlabelled_weight) for pair in pairs])
    negative = negative.unflatten(1, (len(layers), -1)).transpose(0, 1)
    weights = torch.where(is_matched > 0, 1, NO_OBJECT_WEIGHT * layers[0].is_valid)
    if is_guessed is not None:
        weights = weights * ~is_guessed
    logits = torch.stack([layer.object_logits for layer in layers])
    errors = F.binary_cross_entropy_with_logits(logits, is_matched, reduction="none")
    return Mean.of(errors * torch.where(is_matched > 0, 1, negative), weights)


@torch.no_grad()
def _boxes(masks: QueryMasks) -> Tensor:
    if masks.boxes is not None:
        return masks.boxes
    is_inside = masks.logits(COARSE_STRIDE) > 0
    return boxes_around(is_inside.flatten(0, 1)).unflatten(0, is_inside.shape[:2]) * COARSE_STRIDE
