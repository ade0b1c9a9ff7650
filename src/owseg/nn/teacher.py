"""Pseudo-labels from an EMA of the student (TOIS, algorithm 1). Any method can learn from them."""

from dataclasses import replace

import torch

from owseg.core.regions import Candidates
from owseg.nn.batch import DUPLICATE_IOU, Batch, Target, TargetObjects, to_device
from owseg.nn.ema import Ema
from owseg.nn.mean import Losses, Metric
from owseg.nn.network import TEACHER_CANDIDATES, Network
from owseg.nn.precision import upload
from owseg.nn.target_masks import TargetMasks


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
        """Add pseudo-labels to each image once it teaches, and count them (lines 5 to 8)."""
        if not self.is_teaching(batch.progress):
            return batch, {}
        config = self.source.config
        guesses = self.network.pseudo_labels(
            batch.intact_features(), batch.size, config.pseudo_score
        )
        labels = [
            novel(confident(found, target, config.pseudo_score), target, config.pseudo_iou)
            for found, target in zip(guesses, batch.targets, strict=True)
        ]
        return add_pseudo_labels(batch, labels)


def confident(found: Candidates, target: Target, least_score: float) -> TargetObjects:
    """Keep, best first, the masks on the target's image that score high enough (line 6)."""
    sure = found.where(found.scores >= least_score).best(TEACHER_CANDIDATES)
    masks = sure.masks(target.size, target.size)
    masks = masks[masks.areas() > 0]
    boxes = torch.from_numpy(masks.boxes()).float()
    return to_device(TargetObjects(boxes, TargetMasks.of(masks, target.size)), target.boxes.device)


def novel(guesses: TargetObjects, target: Target, most_iou: float) -> TargetObjects:
    """Keep the guesses that overlap no object of the target, and no earlier guess (line 7)."""
    known = len(target.objects)
    both = TargetMasks.joined([target.masks, guesses.masks])
    overlaps = (guesses.masks.iou(guesses.boxes, both) > most_iou).cpu().numpy()
    kept: list[int] = []
    for i, row in enumerate(overlaps):
        if not row[:known].any() and not row[known:][kept].any():
            kept.append(i)
    return guesses[upload(torch.tensor(kept, dtype=torch.long), guesses.boxes.device)]


def add_pseudo_labels(batch: Batch, labels: list[TargetObjects]) -> tuple[Batch, Losses]:
    """Add each image's labels to its objects, in place of any parts that they duplicate."""
    targets = []
    for target, own in zip(batch.targets, labels, strict=True):
        if own and target.parts:
            iou = own.masks.iou(own.boxes, target.parts.masks).amax(dim=0)
            target = replace(target, parts=target.parts[torch.nonzero(iou <= DUPLICATE_IOU)[:, 0]])
        targets.append(target.with_objects(own))
    count = Metric(labels[0].boxes.new_full((), sum(map(len, labels))), len(batch))
    return replace(batch, targets=targets), {"pseudo_labels": count}
