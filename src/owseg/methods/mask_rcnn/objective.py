"""The losses of Mask R-CNN and of UDOS's refiner. All stages train together."""

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.methods.ggn.affinity import affinity_loss
from owseg.methods.mask_rcnn.heads import DELTA_SCALES, RoiHeads
from owseg.methods.mask_rcnn.model import Rcnn
from owseg.methods.mask_rcnn.rpn import class_loss, delta_loss, draw_samples
from owseg.nn.boxes import best_match, deltas_between
from owseg.nn.example import Example
from owseg.nn.objective import Objective
from owseg.nn.pyramid import FeaturePyramid

POSITIVE_IOU = 0.5
POSITIVE_SHARE = 0.25
MOST_GROUPED = 128


class RcnnObjective(Objective[Rcnn]):
    def forward(self, example: Example) -> dict[str, Tensor]:
        network, config = self.network, self.network.config
        augmented = self.targets(example if config.learn_annotations else example.unannotated())
        scene = network.pyramid(example.features, example.size)
        # LDET finds objects on an erased background, and learns their outlines from the real one.
        real = network.pyramid(example.intact(), example.size) if config.intact_masks else scene
        anchors, scenes = network.rpn(scene), (scene, real)
        proposals, _ = anchors.proposals(scene.size, config.train_proposals)
        classifies = config.first_stage_classifies
        part = self.roi_losses(network.part_heads, scenes, proposals, augmented, classifies)
        losses = _named("rpn", anchors.losses(augmented)) | _named("part", part)
        if network.affinity:
            logits = network.affinity(example.intact(), example.size)
            losses["affinity"] = affinity_loss(logits, example)
        if not config.refinement:
            return losses

        found = torch.nonzero(best_match(proposals, augmented.boxes)[0] >= POSITIVE_IOU)[:, 0]
        parts = proposals[found[torch.randperm(len(found))[:MOST_GROUPED]]]
        given = network.group(scene, parts).with_boxes(parts)
        # `example`, not `augmented`: the refiner learns what a whole object is from people alone.
        refiner = self.roi_losses(
            network.refiner, scenes, given, example, config.class_score == "last"
        )
        return losses | _named("refiner", refiner, config.refinement_weight)

    def roi_losses(
        self,
        heads: RoiHeads,
        scenes: tuple[FeaturePyramid, FeaturePyramid],
        given: Tensor,
        example: Example,
        classifies: bool,
    ) -> dict[str, Tensor]:
        """Train a set of heads on a sample of the `given` boxes and the example's own.

        The box head reads the first of `scenes`, and the mask head the second.
        """
        config, (scene, real) = self.network.config, scenes
        given = torch.cat([given, example.boxes])
        iou, owners = best_match(given, example.boxes)
        is_positive = iou >= POSITIVE_IOU
        is_negative = ~is_positive & ~example.excuses(given)
        positives, negatives = draw_samples(
            is_positive, is_negative, config.roi_samples, POSITIVE_SHARE
        )
        boxes, owners, count = given[positives], owners[positives], len(positives)

        outputs = heads.boxes(scene, torch.cat([boxes, given[negatives]]) if classifies else boxes)
        wanted = deltas_between(boxes, example.boxes[owners]) * boxes.new_tensor(DELTA_SCALES)
        losses = {"box": delta_loss(outputs.deltas[:count], wanted, count + len(negatives))}
        if classifies:
            assert outputs.logits is not None
            losses["object"] = class_loss(outputs.logits, count)
        if count and outputs.iou is not None:
            losses["box_iou"] = F.l1_loss(outputs.iou[:count], iou[positives])
        if count:
            some = slice(config.masks_per_image)
            losses |= _mask_losses(heads, real, boxes[some], owners[some], example)
        return losses


def _mask_losses(
    heads: RoiHeads, scene: FeaturePyramid, boxes: Tensor, owners: Tensor, example: Example
) -> dict[str, Tensor]:
    masks = heads.masks(scene, boxes)
    shape = (masks.logits.shape[1], masks.logits.shape[2])
    pairs = zip(owners.tolist(), boxes.tolist(), strict=True)
    targets = torch.stack([example.mask_target(owner, box, shape)[0] for owner, box in pairs])
    losses = {"mask": F.binary_cross_entropy_with_logits(masks.logits, targets)}
    if masks.iou is not None:
        ours, theirs = masks.logits.detach() > 0, targets >= 0.5
        iou = (ours & theirs).sum(dim=(1, 2)) / (ours | theirs).sum(dim=(1, 2)).clamp(min=1)
        losses["mask_iou"] = F.l1_loss(masks.iou, iou)
    return losses


def _named(stage: str, losses: dict[str, Tensor], weight: float = 1) -> dict[str, Tensor]:
    return {f"{stage}_{name}": weight * loss for name, loss in losses.items()}
