"""OLN (Kim et al., 2022): Mask R-CNN that estimates localisation quality and classifies nothing.

With `class_score=centerness`, this RPN's centerness takes the place of the class score. The RoI
heads add the box IoU and the mask IoU.

Unlike the authors' code, this predicts distances as logarithms, has masks and UDOS's IoU heads,
uses smooth L1 on box deltas, and keeps batch norm fixed.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.core.types import Size
from owseg.methods.mask_rcnn import rpn
from owseg.methods.mask_rcnn.heads import ScoredRois
from owseg.methods.mask_rcnn.sampling import BoxSample
from owseg.nn.batch import Batch
from owseg.nn.boxes import clip, sides
from owseg.nn.mean import Losses, Mean

BOX_WEIGHT = 10
NEAR_IOU = 0.3
FAR_IOU = 0.1


def centerness(points: Tensor, boxes: Tensor) -> Tensor:
    """Say how central each of (N, 2) points is in its box: 1 in the middle, 0 from the edge on."""
    before, after = points - boxes[:, :2], boxes[:, 2:] - points
    return (before.minimum(after).clamp(min=0) / before.maximum(after)).prod(dim=1).sqrt()


class CenternessRpn(rpn.Rpn):
    """Each anchor predicts its centerness in an object, and the distances to the object's sides."""

    def activation(self, maps: Tensor) -> Tensor:
        return F.normalize(F.relu(maps), dim=1)

    def decode(self, anchors: Tensor, deltas: Tensor) -> Tensor:
        centres, reach = (anchors[..., :2] + anchors[..., 2:]) / 2, sides(anchors) / 2
        before, after = deltas.clamp(max=4).exp().split(2, dim=-1)
        return torch.cat([centres - before * reach, centres + after * reach], dim=-1)

    def proposals(
        self, outputs: rpn.AnchorOutputs, sizes: Sequence[Size], count: int
    ) -> list[ScoredRois]:
        """Keep each level's best `count` boxes, with their centerness. There is no NMS."""
        boxes, logits, _ = self.best_of_levels(outputs, count)
        return [
            ScoredRois.of(clip(boxes[i], size), i, objectness=logits[i].sigmoid())
            for i, size in enumerate(sizes)
        ]

    def losses(self, outputs: rpn.AnchorOutputs, batch: Batch) -> Losses:
        """Learn boxes from the usual positives, and centerness from anchors near a target.

        Anchors far from all targets only fill up that sample, so that an object which nobody
        labelled seldom teaches a zero.
        """
        overlaps = rpn.anchor_overlaps(outputs, batch)
        usual = rpn.sample_anchors(outputs, overlaps, batch)
        positives, anchors, objects = rpn.positive_anchors(outputs, usual, batch)
        box_iou = _paired_iou(self.decode(anchors, usual.of(outputs.deltas)[positives]), objects)

        iou = torch.cat([grid.by_anchor(FAR_IOU) for grid in overlaps], dim=1)
        is_far = (iou < FAR_IOU) & rpn.may_be_negative(outputs, batch)
        sample = BoxSample(batch, "centerness", iou >= NEAR_IOU, is_far, rpn.SAMPLES, 1)
        near, anchors, objects = rpn.positive_anchors(outputs, sample, batch)
        estimates = sample.of(outputs.logits).sigmoid()
        errors = (
            estimates[near] - centerness((anchors[:, :2] + anchors[:, 2:]) / 2, objects)
        ).abs()
        return {
            "box": BOX_WEIGHT * Mean((1 - box_iou).sum(), usual.count),
            "centerness": Mean(errors.sum() + (estimates * sample.is_negative).sum(), usual.count),
        }


def _paired_iou(boxes: Tensor, others: Tensor) -> Tensor:
    overlap = boxes[:, 2:].minimum(others[:, 2:]) - boxes[:, :2].maximum(others[:, :2])
    extents = torch.stack([overlap.clamp(min=0), sides(boxes), sides(others)])
    shared, one, other = extents[..., 0] * extents[..., 1]
    return shared / (one + other - shared)
