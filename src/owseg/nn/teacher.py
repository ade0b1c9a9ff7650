"""Pseudo-labels from an EMA of the student (TOIS, algorithm 1). Any method can learn from them."""

from dataclasses import replace

import torch

from owseg.core.regions import Candidates
from owseg.nn.batch import DUPLICATE_IOU, Batch, Target, TargetObjects, to_device
from owseg.nn.ema import Ema
from owseg.nn.mean import Losses, Metric
from owseg.nn.network import Network
from owseg.nn.precision import upload
from owseg.nn.target_masks import TargetMasks

MOST_INSIDE = 0.7
"""A mask with a larger share of its area inside an object is a part of that object."""

DOUBTFUL = 2 / 3
"""In an unlabelled image, a mask that reaches this share of `pseudo_score` is no negative."""


class EmaTeacher(Ema[Network]):
    """A copy of the student that labels the objects which nobody annotated."""

    def is_teaching(self, progress: float) -> bool:
        return progress >= self.source.config.teacher_after

    def follow(self, progress: float) -> None:
        """Move toward the student (line 11)."""
        # Until it teaches, it is a plain copy: an average would remember the random start.
        self.update(self.source.config.teacher_decay if self.is_teaching(progress) else 0)

    @torch.no_grad()
    def label(self, batch: Batch) -> tuple[Batch, Losses]:
        """Add the intact images' pseudo-labels to the targets, and count them (lines 5 to 8)."""
        config = self.source.config
        if batch.is_labelled and not (config.teacher and self.is_teaching(batch.progress)):
            return batch, {}
        least = config.pseudo_score * (1 if batch.is_labelled else DOUBTFUL)
        guesses = self.network.pseudo_labels(batch.intact_features(), batch.size, least)
        targets = []
        for found, target in zip(guesses, batch.targets, strict=True):
            is_sure = found.scores >= config.pseudo_score
            doubtful = _on_image(found.where(~is_sure & (found.scores >= least)), target).boxes
            labels = novel(_on_image(found.where(is_sure), target), target, config.pseudo_iou)
            target = replace(target, ignore_boxes=torch.cat([target.ignore_boxes, doubtful]))
            targets.append(_with_labels(target, labels))
        total = sum(len(target.pseudo_labels) for target in targets)
        count = Metric(targets[0].boxes.new_full((), total), len(batch))
        return replace(batch, targets=targets), {"pseudo_labels": count}


def novel(guesses: TargetObjects, target: Target, most_iou: float) -> TargetObjects:
    """Keep the guesses that neither overlap an object or a better guess, nor lie inside one."""
    known = len(target.objects)
    both = TargetMasks.joined([target.masks, guesses.masks])
    iou, areas = guesses.masks.iou(guesses.boxes, both), guesses.masks.areas[:, None]
    share_inside = iou / (1 + iou) * (areas + both.areas) / areas
    clashes = ((iou > most_iou) | (share_inside > MOST_INSIDE)).cpu().numpy()
    kept: list[int] = []
    for i, row in enumerate(clashes):
        if not row[:known].any() and not row[known:][kept].any():
            kept.append(i)
    return guesses[upload(torch.tensor(kept, dtype=torch.long), guesses.boxes.device)]


def _on_image(found: Candidates, target: Target) -> TargetObjects:
    """Draw masks, best first, and drop those that lie only on the padding."""
    masks = found.best(len(found.scores)).masks(target.size, target.size)
    masks = masks[masks.areas() > 0]
    drawn = TargetObjects(
        torch.from_numpy(masks.boxes()).float(), TargetMasks.of(masks, target.size)
    )
    return to_device(drawn, target.boxes.device)


def _with_labels(target: Target, labels: TargetObjects) -> Target:
    """Add labels to an image's objects, in place of any parts that they duplicate."""
    if labels and target.parts:
        iou = labels.masks.iou(labels.boxes, target.parts.masks).amax(dim=0)
        target = replace(target, parts=target.parts[torch.nonzero(iou <= DUPLICATE_IOU)[:, 0]])
    first = len(target.objects)
    return replace(target.with_objects(labels), pseudo_labels=range(first, first + len(labels)))
