"""Refining and ranking the parts and their groups (UDOS, section 3.3)."""

import torch

from owseg.methods.mask_rcnn.heads import RoiHeads, ScoredRois
from owseg.methods.mask_rcnn.sampling import padded
from owseg.methods.udos.grouping import Grouping
from owseg.nn.pyramid import FeaturePyramid


def with_groups(parts: list[ScoredRois], grouping: Grouping) -> ScoredRois:
    """List each image's parts and then its groups, which take their members' mean objectness."""
    boxes = grouping.with_boxes(padded([own.boxes for own in parts])[0])
    scores = grouping.with_means(padded([own.scores["objectness"] for own in parts])[0])
    images, slots = torch.nonzero(grouping.is_valid).unbind(dim=1)
    return ScoredRois(boxes[images, slots], images, {"objectness": scores[images, slots]})


def refine(
    heads: RoiHeads, pyramid: FeaturePyramid, rois: ScoredRois, classify: bool
) -> ScoredRois:
    """Regress the boxes again, and estimate their IoU and, with `classify`, their objectness.

    `MaskRcnn.segment` adds the mask IoU, and ranks by the geometric mean of the three.
    """
    return rois.updated(heads.boxes(pyramid, rois.boxes, rois.images, classify), pyramid.size)
