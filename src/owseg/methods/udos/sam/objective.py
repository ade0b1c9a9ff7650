"""UDOS's losses. All stages train together."""

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.methods.udos.sam.mask_heads import RegionMasks
from owseg.methods.udos.sam.model import Udos
from owseg.nn.box_heads import cell_centres
from owseg.nn.boxes import best_match, clip, move_edges
from owseg.nn.example import Example
from owseg.nn.losses import dense_box_losses, dice_loss, roi_box_losses
from owseg.nn.objective import Objective

MOST_SHAKEN_BOXES = 24


class UdosObjective(Objective[Udos]):
    def forward(self, example: Example) -> dict[str, Tensor]:
        network, config = self.network, self.network.config
        scene = network.pyramid(example.features, example.size)
        cells = network.part_head(scene)
        augmented = self.targets(example)
        part = dense_box_losses(cells, cell_centres(scene)[0], augmented, config.unlabelled_weight)

        # Annotations join in, so that the refiner also learns the objects that stage 1 misses.
        found = network.parts_and_groups(scene, cells, config.parts_per_image)
        given = torch.cat([found.boxes, clip(shaken(example.boxes), scene.size)])
        refined = network.box_head(scene, given)
        refiner = roi_box_losses(given, refined, example, config.unlabelled_weight)

        boxes = clip(refined.boxes.detach(), scene.size)
        chosen, owners = boxes_for_masks(boxes, example.boxes, config.masks_per_image)
        if len(chosen):
            masks = network.mask_head(scene, boxes[chosen])
            refiner |= mask_losses(masks, owners.tolist(), example)
        return {f"part_{name}": loss for name, loss in part.items()} | refiner


def shaken(boxes: Tensor) -> Tensor:
    """Pick some boxes and move their edges at random, about as far as stage 1 errs."""
    some = boxes[torch.randperm(len(boxes))[:MOST_SHAKEN_BOXES]]
    return move_edges(some, 0.12 * torch.randn_like(some).clamp(-3, 3))


def boxes_for_masks(boxes: Tensor, targets: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Draw up to `count` boxes that overlap a target, giving each target an equal chance.

    Returns:
        Their positions and their targets.
    """
    iou, owners = best_match(boxes, targets)
    near = torch.nonzero(iou >= 0.4)[:, 0]
    # Few objects mostly means large ones, whose masks cost the most and teach the least.
    count = min(count, len(near), len(targets) + 1)
    if count:
        near = near[torch.multinomial(1 / owners[near].bincount()[owners[near]], count)]
    return near, owners[near]


def mask_losses(masks: RegionMasks, owners: list[int], example: Example) -> dict[str, Tensor]:
    """Train a mask head on the objects `owners`: cross-entropy, Dice, and the IoU estimate."""
    losses, ious = [], []
    for logits, region, owner in zip(masks.logits, masks.regions.tolist(), owners, strict=True):
        # Judged after enlarging, as at inference, so that edges are learned finer than the grid.
        logits = F.interpolate(logits[None, None], scale_factor=2, mode="bilinear")[0, 0]
        target, area = example.mask_target(owner, region, (logits.shape[0], logits.shape[1]))
        entropy = F.binary_cross_entropy_with_logits(logits, target)
        losses.append(2 * entropy + dice_loss(logits.sigmoid(), target))
        inside = logits.detach() > 0
        shared = (target * inside).sum()
        ious.append(shared / (inside.sum() + area - shared).clamp(min=1e-6))
    return {
        "mask": 2 * torch.stack(losses).mean(),
        "mask_iou": F.binary_cross_entropy_with_logits(
            masks.iou_logits, torch.stack(ious).clamp(max=1)
        ),
    }
