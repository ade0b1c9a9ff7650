"""OwsegNet's losses. All stages train together."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.methods.owsegnet.imitation import SamImitation
from owseg.methods.owsegnet.mask_heads import RegionMasks
from owseg.methods.owsegnet.model import OwsegNet, with_groups
from owseg.nn.batch import Batch, Target
from owseg.nn.box_heads import ScoredBoxes, cell_centres
from owseg.nn.boxes import best_match, clip, generalized_iou, image_indices, move_edges, sides
from owseg.nn.encoders.trained_conv import TrainedConv
from owseg.nn.losses import box_iou_loss, dense_box_losses, dice_loss, negative_weights
from owseg.nn.mean import Losses, Mean, prefixed
from owseg.nn.objective import Objective
from owseg.nn.precision import upload
from owseg.nn.pyramid import FeaturePyramid
from owseg.nn.target_masks import TargetMasks
from owseg.nn.teacher import EmaTeacher

MOST_JITTERED_BOXES = 24
PART_ODDS = 2.0
"""SAM's outlines are more exact than people's polygons, so the mask head sees parts more often."""

LEAST_DENSE_OBJECTNESS, LEAST_REFINED_OBJECTNESS = 0.6, 0.2
"""What the stages learn for a soft label of no certainty: it is found, but ranks low."""

UNLABELLED_LOSSES = {"part_object": 2.0, "part_box": 2.0, "object": 2.0, "box": 2.0}
"""Their weights. The mask and IoU heads would only learn that their own answers are right."""

STUDENT_DROPOUT = 0.4
"""The share of an unlabelled image's channels that the student does without."""


class OwsegNetObjective(Objective[OwsegNet]):
    def __init__(self, network: OwsegNet) -> None:
        super().__init__(network)
        self.imitation = None
        for module in network.modules():
            if isinstance(module, TrainedConv):
                device = next(module.parameters()).device
                self.imitation = SamImitation(module.imitates, network.config.image_size).to(device)

    def expect_unlabelled(self) -> None:
        self.teacher = self.teacher or EmaTeacher(self.network)

    def forward(self, batch: Batch) -> Losses:
        if not batch.is_labelled:
            return self._unlabelled_losses(batch)
        annotated = [len(target.objects) for target in batch.targets]
        pyramid = self.network.pyramid(batch.features, batch.size)
        with_parts, metrics = self.add_pseudo_labels_and_parts(batch)
        # In the paper the refiner learns from annotations alone, since its parts are fragments.
        batch = with_parts if self.network.config.refined_part_objectness else batch
        losses, boxes = self._box_losses(pyramid, with_parts, batch, annotated)
        odds = values_by_source(batch, annotated, PART_ODDS)
        losses |= self._mask_losses(pyramid, boxes, batch, odds) | metrics
        return losses | ({"imitation": self.imitation(pyramid.features)} if self.imitation else {})

    def _unlabelled_losses(self, batch: Batch) -> Losses:
        """Learn the intact images' labels from a harder view (TOIS, algorithm 1)."""
        assert self.teacher
        batch, metrics = self.teacher.label_softly(batch)
        pyramid = self.network.pyramid(batch.features, batch.size, STUDENT_DROPOUT)
        losses, _ = self._box_losses(pyramid, batch, batch, [0] * len(batch))
        return {name: weight * losses[name] for name, weight in UNLABELLED_LOSSES.items()} | metrics

    def _box_losses(
        self, pyramid: FeaturePyramid, first: Batch, second: Batch, annotated: list[int]
    ) -> tuple[Losses, list[Tensor]]:
        """Train each stage toward its own batch's targets, and return the refined boxes too."""
        network, config = self.network, self.network.config
        cells, centres = network.part_head(pyramid), cell_centres(pyramid)[0]
        values = values_by_source(first, annotated, config.part_objectness)
        targets, values = with_soft_labels(first.targets, values, LEAST_DENSE_OBJECTNESS)
        part_losses = dense_box_losses(cells, centres, targets, config.unlabelled_weight, values)

        values = values_by_source(second, annotated, config.refined_part_objectness)
        targets, values = with_soft_labels(second.targets, values, LEAST_REFINED_OBJECTNESS)
        proposals = self._proposals(pyramid, cells, centres, targets)
        refined = network.refine(pyramid, proposals)
        losses = refiner_losses(proposals, refined, targets, config.unlabelled_weight, values)
        return prefixed("part", part_losses) | losses, [own.boxes.detach() for own in refined]

    def _proposals(
        self, pyramid: FeaturePyramid, cells: ScoredBoxes, centres: Tensor, targets: list[Target]
    ) -> list[Tensor]:
        """Return each image's boxes to refine.

        Annotations join in, so that the refiner also learns the objects that stage 1 misses.
        """
        on_image = torch.stack([target.contains(centres) for target in targets])
        cells = replace(cells, object_logits=cells.object_logits.where(on_image, -1e4))
        sizes, count = [target.size for target in targets], self.network.config.parts_per_image
        found = with_groups(*self.network.best_parts(pyramid, cells, sizes, count))
        return [
            torch.cat([own.boxes, jittered_boxes(target)])
            for own, target in zip(found, targets, strict=True)
        ]

    def _mask_losses(
        self, pyramid: FeaturePyramid, boxes: list[Tensor], batch: Batch, odds: list[Tensor]
    ) -> Losses:
        """Train the mask head on a few of each image's refined boxes."""
        head, count = self.network.mask_head, self.network.config.masks_per_image
        drawn, objects, offset = [], [], 0
        for own, target, own_odds in zip(boxes, batch.targets, odds, strict=True):
            chosen, matched = boxes_for_masks(clip(own, target.size), target, count, own_odds)
            drawn.append(chosen)
            objects.append(matched + offset)
            offset += len(target.objects)
        if not any(map(len, drawn)):
            return dict.fromkeys(("mask", "mask_iou"), Mean.of(boxes[0][:0]))
        sizes = [target.size for target in batch.targets]
        rois = torch.cat(drawn).cpu(), image_indices(drawn).cpu()
        masks = head.decode(head.maps(pyramid, sizes), sizes, *rois)
        return mask_head_losses(masks, batch.objects().masks[torch.cat(objects)])


def values_by_source(batch: Batch, annotated: list[int], of_parts: float) -> list[Tensor]:
    """Return for each image 1 for its first `annotated` objects, and `of_parts` for the others."""
    return [
        torch.where(torch.arange(len(target.boxes), device=target.boxes.device) < n, 1.0, of_parts)
        for target, n in zip(batch.targets, annotated, strict=True)
    ]


def with_soft_labels(
    targets: list[Target], objectness: list[Tensor], least: float
) -> tuple[list[Target], list[Tensor]]:
    """Add the soft labels to the objects. Their objectness runs from `least` to 1 by certainty."""
    targets, objectness = list(targets), list(objectness)
    for i, target in enumerate(targets):
        if soft := target.soft_labels:
            targets[i] = target.with_objects(soft.objects)
            objectness[i] = torch.cat([objectness[i], least + (1 - least) * soft.certainty])
    return targets, objectness


def jittered_boxes(target: Target) -> Tensor:
    """Pick some annotated boxes and move their edges at random, about as far as stage 1 errs."""
    some = target.boxes[target.rand("boxes to jitter", len(target.boxes)).argsort()]
    some = some[:MOST_JITTERED_BOXES]
    normal = math.sqrt(2) * (2 * target.rand("jitter", len(some), 4) - 1).erfinv()
    return clip(move_edges(some, 0.12 * normal.clamp(-3, 3)), target.size)


def refiner_losses(
    proposals: list[Tensor],
    refined: list[ScoredBoxes],
    targets: list[Target],
    unlabelled_weight: float,
    objectness: list[Tensor],
) -> Losses:
    """Train the head that refined each image's proposals. Its scores are for the refined boxes.

    Args:
        objectness: for each image, how surely each of its targets is an object.
    """
    images = []
    for given, own, target, sure in zip(proposals, refined, targets, objectness, strict=True):
        given_iou, matched = best_match(given, target.boxes)
        giou = generalized_iou(own.boxes, target.boxes[matched] if len(target.boxes) else given)
        iou, found = best_match(own.boxes.detach(), target.boxes)
        wanted = torch.where(iou >= 0.5, sure[found], 0) if len(sure) else torch.zeros_like(iou)
        weights = torch.where(iou >= 0.5, 1.0, negative_weights(given, target, unlabelled_weight))
        errors = F.binary_cross_entropy_with_logits(own.object_logits, wanted, reduction="none")
        images.append((errors * weights, own.iou_logits, given_iou, giou, iou))
    errors, iou_logits, given_iou, giou, iou = map(torch.cat, zip(*images, strict=True))
    return {
        "object": Mean.of(errors),
        "box": 2 * Mean.of(1 - giou, given_iou >= 0.45),
        "box_iou": box_iou_loss(iou_logits, iou),
    }


def boxes_for_masks(
    boxes: Tensor, target: Target, count: int, odds: Tensor
) -> tuple[Tensor, Tensor]:
    """Draw up to `count` of an image's boxes that overlap an object, by the objects' `odds`.

    Returns:
        The boxes, and the index of the object that each is matched to.
    """
    iou, matched = best_match(boxes, target.boxes)
    near = torch.nonzero(iou >= 0.4)[:, 0]
    boxes_of_object = (matched[near, None] == matched[near]).sum(dim=1)
    # The largest of these keys are a draw without replacement, in which an object's boxes share its
    # odds (Efraimidis and Spirakis).
    uniform = target.rand("boxes for masks", len(boxes))[near]
    keys = uniform.log() * boxes_of_object / odds[matched[near]]
    # Few objects mostly means large ones, whose masks cost the most and teach the least.
    chosen = near[keys.topk(min(count, len(near), len(target.boxes) + 1)).indices]
    return boxes[chosen], matched[chosen]


def mask_head_losses(masks: RegionMasks, targets: TargetMasks) -> Losses:
    """Train a mask head toward one target each: cross-entropy, Dice, and the IoU estimate."""
    # Padding the masks to one shape costs a CPU more than taking them one at a time.
    step = 1 if masks.cells.is_cpu else len(targets)
    passes = [
        _mask_errors(masks, targets, slice(i, i + step)) for i in range(0, len(targets), step)
    ]
    errors, iou = map(torch.cat, zip(*passes, strict=True))
    iou_errors = F.binary_cross_entropy_with_logits(masks.iou_logits, iou, reduction="none")
    return {"mask": 2 * Mean.of(errors), "mask_iou": Mean.of(iou_errors)}


def _mask_errors(masks: RegionMasks, targets: TargetMasks, some: slice) -> tuple[Tensor, Tensor]:
    """Return the loss of each of some masks, and its true IoU."""
    logits, extents = masks.padded(some)
    # Compared after enlarging, as at inference, so that edges are learned finer than the grid.
    logits = F.interpolate(logits[:, None], scale_factor=2, mode="bilinear")[:, 0]
    (_, height, width), device = logits.shape, logits.device
    corners, pixel = masks.regions[some, :2], sides(masks.regions[some]) / (2 * extents)
    regions = torch.cat([corners, corners + pixel * torch.tensor([width, height])], dim=1)
    regions, pixel, extents = (upload(each, device) for each in (regions, pixel, extents))
    columns, rows = 2 * extents.T[..., None, None]
    is_own = (torch.arange(height, device=device)[:, None] < rows) & (
        torch.arange(width, device=device) < columns
    )
    target = targets[some].coverage(regions, (height, width)) * is_own
    entropy = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    entropy = (entropy * is_own).sum(dim=(1, 2)) / (rows * columns).flatten()
    inside = (logits.detach() > 0) & is_own
    shared = (target * inside).sum(dim=(1, 2))
    union = inside.sum(dim=(1, 2)) + targets[some].areas / pixel.prod(dim=1) - shared
    iou = (shared / union.clamp(min=1e-6)).clamp(max=1)
    return 2 * entropy + dice_loss(logits.sigmoid() * is_own, target), iou
