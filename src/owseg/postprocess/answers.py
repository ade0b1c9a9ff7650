"""The two answers that a model gives, each as the steps from a network's candidates to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from owseg.core.instances import Instances
from owseg.core.regions import Candidates
from owseg.core.types import Size
from owseg.postprocess.regrowing import RankedBoxes
from owseg.postprocess.selection import (
    confident,
    prefer_stable_duplicates,
    rank_proposals,
    weighted_by_agreement,
    weighted_by_stability,
    whole_objects,
)
from owseg.postprocess.settings import ImageSettings

MOST_PROPOSALS = 1500
USUAL_PROPOSALS = 100
OBJECT_CANDIDATES = 120
MOST_OBJECT_CANDIDATES = 1500
CROWDED_SHARE = 0.85
MOST_SPARE = 300
EMPTY_MASKS = 2
"""So many of the boxes may turn out to have no mask."""


@dataclass(frozen=True)
class Objects:
    """The confident, distinct, whole objects."""

    min_score: float
    settings: ImageSettings

    def worth_decoding(self, boxes: RankedBoxes) -> RankedBoxes:
        """Leave out the boxes that would fail the threshold even with a good mask."""
        return boxes.reaching(self.min_score / math.cbrt(self.settings.best_mask_iou))

    def candidate_count(self, windows: int) -> int:
        """Say how many masks the network makes for each of a photo's windows, at each scale."""
        return OBJECT_CANDIDATES

    def larger_count(self, scores: NDArray[np.float32], count: int) -> int | None:
        """Ask for more masks if nearly all `count` pass the threshold, as on a full tray."""
        passed = (scores >= max(self.min_score, self.settings.min_score)).sum()
        if passed < CROWDED_SHARE * count or count >= MOST_OBJECT_CANDIDATES:
            return None
        return min(round(2.5 * count), MOST_OBJECT_CANDIDATES)

    def merge_scales(self, scales: Sequence[Candidates], size: Size) -> Instances:
        """Join one window's candidates, which are in the frame of a photo of `size`."""
        found = confident(Candidates.joined(scales), self.min_score)
        return prefer_stable_duplicates(as_instances(found, size), found.stability())

    def select(self, candidates: Instances) -> Instances:
        """Choose among the masks of all windows."""
        sure_score = self.settings.sure_factor * self.settings.min_score
        return whole_objects(_at_least(candidates, self.min_score), sure_score)


@dataclass(frozen=True)
class Proposals:
    """The `count` best-ranked masks, overlapping and doubtful ones included."""

    count: int
    min_score: float
    settings: ImageSettings

    def worth_decoding(self, boxes: RankedBoxes) -> RankedBoxes:
        """Leave out spare boxes that are large and doubtful, as they cost most and seldom hit.

        `min_score` rules out none: a doubtful mask at one scale raises its like at the other.
        """
        sides = np.sqrt((boxes.boxes[:, 2:] - boxes.boxes[:, :2]).prod(axis=1)) / max(boxes.size)
        is_poor = (sides > self.settings.largest_doubtful) & (
            boxes.scores < self.settings.min_score
        )
        spare = len(sides) - max(self.count, len(sides) / self.settings.candidates) - EMPTY_MASKS
        return boxes.where(~is_poor | (is_poor[::-1].cumsum()[::-1] > spare))

    def candidate_count(self, windows: int) -> int:
        # Masks reorder the ranking of their boxes, so more are made than are asked for.
        wanted = max(min(math.ceil(self.count / windows), MOST_PROPOSALS), USUAL_PROPOSALS)
        return min(round(self.settings.candidates * wanted), wanted + MOST_SPARE)

    def larger_count(self, scores: NDArray[np.float32], count: int) -> int | None:
        return None

    def merge_scales(self, scales: Sequence[Candidates], size: Size) -> Instances:
        found = Candidates.joined(scales)
        if self.settings.demote_repeats:
            found = weighted_by_stability(found)
        masks = as_instances(found, size)
        return weighted_by_agreement(masks, len(scales[0].scores)) if len(scales) > 1 else masks

    def select(self, candidates: Instances) -> Instances:
        ranked = rank_proposals(candidates, self.settings.demote_repeats)
        return _at_least(ranked[: self.count], self.min_score)


Answer = Objects | Proposals


def answer_for(proposals: int | None, min_score: float | None, settings: ImageSettings) -> Answer:
    if proposals is None:
        return Objects(settings.min_score if min_score is None else min_score, settings)
    return Proposals(proposals, min_score or 0, settings)


def as_instances(found: Candidates, size: Size) -> Instances:
    """Draw candidates that are in the frame of a photo of `size`."""
    drawn = Instances.from_masks(found.masks(size, size), scores=found.scores.astype(np.float64))
    if (boxes := found.head_boxes) is None:
        return drawn
    return replace(drawn, head_boxes=np.where(np.isnan(boxes), drawn.boxes, boxes))


def _at_least(objects: Instances, min_score: float) -> Instances:
    assert objects.scores is not None
    return objects[objects.scores >= min_score]
