"""Mask R-CNN's losses, which are also OLN's and LDET's."""

from typing import NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.methods.mask_rcnn.heads import RoiHeads, delta_loss
from owseg.methods.mask_rcnn.model import MaskRcnn
from owseg.methods.mask_rcnn.sampling import BoxSample, is_ignored, match, padded
from owseg.nn.batch import Batch, Target, TargetObjects
from owseg.nn.boxes import deltas_between
from owseg.nn.mean import Losses, Mean, prefixed
from owseg.nn.objective import Objective
from owseg.nn.pyramid import FeaturePyramid

POSITIVE_IOU = 0.5
POSITIVE_SHARE = 0.25
OVERLAPPING_IOU = 0.1

N = TypeVar("N", bound=MaskRcnn)
Rois = tuple[Tensor, Tensor]
"""Padded (B, N, 4) boxes, and (B, N) flags that are false for the padding."""


class Pyramids(NamedTuple):
    """What each head reads. They differ only in LDET, whose mask head sees the intact image."""

    boxes: FeaturePyramid
    masks: FeaturePyramid


class MaskRcnnObjective(Objective[N]):
    def forward(self, batch: Batch) -> Losses:
        batch, metrics = self.first_stage_targets(batch)
        return self.first_stage_losses(self.pyramids(batch), batch)[0] | metrics

    def first_stage_targets(self, batch: Batch) -> tuple[Batch, Losses]:
        if not self.network.config.learn_annotations:
            batch = batch.map(Target.without_annotations)
        return self.add_pseudo_labels_and_parts(batch)

    def pyramids(self, batch: Batch) -> Pyramids:
        pyramid = self.network.pyramid(batch.features, batch.size)
        if self.network.config.intact_masks:
            return Pyramids(pyramid, self.network.pyramid(batch.intact_features(), batch.size))
        return Pyramids(pyramid, pyramid)

    def first_stage_losses(self, pyramids: Pyramids, batch: Batch) -> tuple[Losses, Rois]:
        """Train the RPN and the RoI heads, and return the RPN's proposals too."""
        rpn, config, sizes = self.network.rpn, self.network.config, [t.size for t in batch.targets]
        anchors = rpn(pyramids.boxes, sizes)
        rois = padded([own.boxes for own in rpn.proposals(anchors, sizes, config.train_proposals)])
        heads, classify = self.network.roi_heads, config.first_stage_classifies
        losses = self.roi_losses("part", heads, pyramids, rois, batch, classify)
        return prefixed("rpn", rpn.losses(anchors, batch)) | prefixed("part", losses), rois

    def roi_losses(
        self,
        stage: str,
        heads: RoiHeads,
        pyramids: Pyramids,
        rois: Rois,
        batch: Batch,
        classify: bool,
    ) -> Losses:
        """Train `heads` on a sample of the RoIs and of the objects' own boxes."""
        config, objects = self.network.config, batch.objects()
        own = padded([target.boxes for target in batch.targets])
        boxes, is_valid = (torch.cat(pair, dim=1) for pair in zip(rois, own, strict=True))
        iou, matched = match(boxes, batch)
        is_positive = is_valid & (iou >= POSITIVE_IOU)
        is_negative = is_valid & ~is_positive & ~is_ignored(boxes, batch)
        sample = BoxSample(
            batch, stage, is_positive, is_negative, config.roi_samples, POSITIVE_SHARE
        )
        boxes, iou, matched = sample.of(boxes), sample.of(iou), sample.of(matched)

        positives = sample.is_positive.nonzero()
        teaches_iou = self.box_iou_samples(sample, iou)
        # Negatives that no loss reads are not pooled.
        negatives = sample.is_negative & (classify | (teaches_iou & config.box_iou))
        drawn = torch.cat([positives, negatives.nonzero()])
        outputs = heads.boxes(pyramids.boxes, boxes[drawn.unbind(1)], drawn[:, 0], classify)
        count, slots = len(positives), positives.unbind(1)
        deltas = deltas_between(boxes[slots], objects.boxes[matched[slots]])
        errors = (outputs["deltas"][:count] - deltas) * heads.delta_scales
        losses = {"box": Mean(delta_loss(errors), sample.count)}
        slots = drawn.unbind(1)
        if classify:
            losses["object"] = _cross_entropy(outputs["logits"], sample.is_positive[slots])
        if "iou" in outputs:
            losses["box_iou"] = Mean.of((outputs["iou"] - iou[slots]).abs(), teaches_iou[slots])
            if config.class_score == "centerness" and config.box_iou_samples == "overlapping":
                # OLN divides by all sampled boxes, as for the box loss.
                losses["box_iou"] = Mean(losses["box_iou"].total, sample.count)

        slots = sample.is_positive[:, : config.masks_per_image].nonzero(as_tuple=True)
        outputs = heads.masks(pyramids.masks, boxes[slots], slots[0])
        return losses | _mask_losses(outputs, boxes[slots], objects[matched[slots]])

    def box_iou_samples(self, sample: BoxSample, iou: Tensor) -> Tensor:
        """Say which of the (B, S) sampled boxes the box-IoU head learns from.

        The authors take the positives, so the head never sees an IoU under 0.5. While the RPN is
        weak, many of those are the targets' own boxes too, and it rates background as highly as
        objects. By default it skips those exact boxes, and also learns from poor ones. Boxes far
        from all targets teach it nothing, since they may hold unlabelled objects.
        """
        if self.network.config.box_iou_samples == "positive":
            return sample.is_positive
        return (sample.is_positive | sample.is_negative) & (iou >= OVERLAPPING_IOU) & (iou < 1)


def _mask_losses(outputs: dict[str, Tensor], boxes: Tensor, objects: TargetObjects) -> Losses:
    logits = outputs["logits"]
    targets = objects.masks.coverage(boxes, (logits.shape[1], logits.shape[2]))
    losses = {"mask": _cross_entropy(logits, targets)}
    if "iou" in outputs:
        ours, theirs = logits.detach() > 0, targets >= 0.5
        iou = (ours & theirs).sum(dim=(1, 2)) / (ours | theirs).sum(dim=(1, 2)).clamp(min=1)
        losses["mask_iou"] = Mean.of((outputs["iou"] - iou).abs())
    return losses


def _cross_entropy(logits: Tensor, targets: Tensor) -> Mean:
    return Mean.of(F.binary_cross_entropy_with_logits(logits, targets.float(), reduction="none"))
