"""Pseudo-labels from an EMA of the student (TOIS, algorithm 1). Any method can learn from them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.regions import Candidates
from owseg.nn.batch import (
    DUPLICATE_IOU,
    Batch,
    SoftLabels,
    Target,
    TargetObjects,
    TeacherView,
    to_device,
)
from owseg.nn.ema import Ema
from owseg.nn.features import Features
from owseg.nn.mean import Losses, Metric
from owseg.nn.network import Network
from owseg.nn.precision import has_fast_bfloat16, reduced_precision, upload
from owseg.nn.target_masks import TargetMasks
from owseg.postprocess.answers import as_instances
from owseg.postprocess.selection import confident, weighted_by_stability, whole_objects

MOST_INSIDE = 0.7
"""A mask with a larger share of its area inside an object is a part of that object."""

LEAST_SOFT = 0.6
"""A soft label's certainty rises from 0 at this share of `pseudo_score` to 1 at all of it."""


class EmaTeacher(Ema[Network]):
    """A copy of the student that labels the objects which nobody annotated.

    Attributes:
        likeness: says from 0 to 1 how much each of an image's masks resembles the annotations.
    """

    likeness: Callable[[Features, Masks], NDArray[np.float32]] | None = None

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
        if not (config.teacher and self.is_teaching(batch.progress)):
            return batch, {}
        least = config.pseudo_score
        guesses = self.network.pseudo_labels(batch.intact_features(), batch.size, least)
        targets = []
        for found, target in zip(guesses, batch.targets, strict=True):
            sure = _on_image(found.where(found.scores >= least), target)
            targets.append(_with_labels(target, novel(sure, target, config.pseudo_iou)))
        total = sum(len(target.pseudo_labels) for target in targets)
        count = Metric(targets[0].boxes.new_full((), total), len(batch))
        return replace(batch, targets=targets), {"pseudo_labels": count}

    @torch.no_grad()
    def label_softly(self, batch: Batch) -> tuple[Batch, Losses]:
        """Give unlabelled images their soft labels, and add up the certainties."""
        pairs = zip(batch.teacher_views(), batch.targets, strict=True)
        labels = [self._soft_labels(view, target) for view, target in pairs]
        both = zip(batch.targets, labels, strict=True)
        targets = [replace(target, soft_labels=own) for target, own in both]
        count = Metric(torch.cat([own.certainty for own in labels]).sum(), len(batch))
        return replace(batch, targets=targets), {"pseudo_labels": count}

    def _soft_labels(self, view: TeacherView, target: Target) -> SoftLabels:
        config, device = self.source.config, target.boxes.device
        least = LEAST_SOFT * config.pseudo_score
        with reduced_precision(device, has_fast_bfloat16(device)):
            (guesses,) = self.network.pseudo_labels(view.features, view.size, least)
        guesses = confident(weighted_by_stability(guesses), least)
        sure_score = config.sure_factor * config.min_score
        found = whole_objects(as_instances(guesses, view.size), sure_score)
        assert found.scores is not None
        certainty = np.interp(found.scores, [least, config.pseudo_score], [0, 1])
        if self.likeness:
            certainty = certainty * self.likeness(view.features, found.masks)
        objects = TargetObjects.of(found, target.size, view.is_mirrored)
        return to_device(SoftLabels(objects, torch.from_numpy(certainty).float()), device)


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
    drawn = TargetObjects.of(Instances.from_masks(masks[masks.areas() > 0]), target.size)
    return to_device(drawn, target.boxes.device)


def _with_labels(target: Target, labels: TargetObjects) -> Target:
    """Add labels to an image's objects, in place of any parts that they duplicate."""
    if labels and target.parts:
        iou = labels.masks.iou(labels.boxes, target.parts.masks).amax(dim=0)
        target = replace(target, parts=target.parts[torch.nonzero(iou <= DUPLICATE_IOU)[:, 0]])
    first = len(target.objects)
    return replace(target.with_objects(labels), pseudo_labels=range(first, first + len(labels)))
