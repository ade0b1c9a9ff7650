"""Objects raise the scores of the other objects in the photo that look like them."""

import torch
from torch import Tensor

from owseg.methods.udos.grouping import part_affinity
from owseg.nn.boxes import pairwise_iou, sides

LEAST_COSINE = 0.3
MOST_IOU = 0.15
"""Boxes that overlap more than this may show one object, and do not raise each other's score."""


def boost_similar(scores: Tensor, boxes: Tensor, descriptors: Tensor, strength: float) -> Tensor:
    """Move each score toward that of a better box of similar features and size elsewhere.

    Args:
        scores: (N,) from 0 to 1.
        boxes: (N, 4).
        descriptors: (N, C) features pooled from the boxes.
        strength: the share of the difference that a score gains from an identical object.
    """
    cosines = part_affinity(descriptors - descriptors.mean(dim=0))
    log_areas = sides(boxes).prod(dim=1).clamp(min=1).log()
    likeness = ((cosines - LEAST_COSINE) / (1 - LEAST_COSINE)).clamp(min=0)
    likeness = likeness * torch.exp(-((log_areas[:, None] - log_areas) ** 2) / 2)
    likeness = likeness * (pairwise_iou(boxes, boxes) <= MOST_IOU)
    gains = likeness * (scores - scores[:, None]).clamp(min=0)
    return scores + strength * gains.amax(dim=1)
