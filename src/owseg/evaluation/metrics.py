"""Average recall and precision, gathered image by image."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from owseg.core.instances import Instances
from owseg.core.pairs import Pairs
from owseg.evaluation.matching import THRESHOLDS, Matches, assign, box_pairs, match
from owseg.evaluation.protocols import Protocol

REPORTED = (1, 10, 100, 300, 1000)
BUDGETS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000)
AP_BUDGET = 100
AREAS = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}

Figures = dict[str, float | None]
"""Percentages by name. `None` means that no object counts, or the protocol lacks that budget."""


@dataclass(frozen=True)
class Scores:
    """The result of an evaluation.

    Attributes:
        protocol: the name of its protocol.
        seen: the classes that were left out of the scores.
        images: how many images were scored.
        objects: how many objects counted.
        proposals: the most predictions that any image had. Larger budgets gain nothing.
        mask: the figures for masks, all `None` for a file of boxes alone.
        box: the figures for boxes.
        names: if the predictions have names, how many objects they `found` at an IoU of 0.5, and
            how many of those are named `right`.
    """

    protocol: str
    seen: tuple[str, ...]
    images: int
    objects: int
    proposals: int
    mask: Figures
    box: Figures
    names: dict[str, int] | None = None


def score(
    pairs: Iterable[tuple[Instances, Instances]],
    protocol: Protocol,
    seen: Sequence[str] = (),
    has_masks: bool = True,
) -> Scores:
    """Score (annotations, predictions) pairs, one for each image, without keeping their masks."""
    return summary(*tallies(pairs, protocol, seen, has_masks))


def summary(masks: "Tally", boxes: "Tally") -> Scores:
    return Scores(
        boxes.protocol.name,
        tuple(boxes.seen),
        len(boxes.objects_by_image),
        boxes.objects,
        boxes.proposals,
        masks.figures(),
        boxes.figures(),
        masks.names or boxes.names,
    )


def tallies(
    pairs: Iterable[tuple[Instances, Instances]],
    protocol: Protocol,
    seen: Sequence[str] = (),
    has_masks: bool = True,
) -> tuple["Tally", "Tally"]:
    """Return the counts behind `score`, for masks and for boxes."""
    masks, boxes = Tally(protocol, seen), Tally(protocol, seen)
    for truth, predicted in pairs:
        truth = truth if protocol.keeps_crowds else truth[~truth.is_crowd]
        ranked = predicted.ranked()[: protocol.largest_budget]
        if has_masks:
            masks.add(ranked.masks.pairs(truth.masks, truth.is_crowd), truth, ranked)
        scored = ranked.boxes if ranked.head_boxes is None else ranked.head_boxes
        boxes.add(box_pairs(scored, truth.boxes, truth.is_crowd), truth, ranked)
    return masks, boxes


class Tally:
    """The running counts for either masks or boxes."""

    def __init__(self, protocol: Protocol, seen: Sequence[str]) -> None:
        self.protocol = protocol
        self.seen = list(seen)
        self.objects_by_image: list[int] = []
        self.proposals = 0
        self.names: dict[str, int] | None = None
        # By size, then by class, or under "" where classes are pooled.
        self._totals: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        self._found: dict[tuple[str, str], Any] = defaultdict(lambda: np.zeros(len(BUDGETS)))
        self._scores: list[NDArray[np.float64]] = []
        self.matches: list[Matches] = []

    def add(self, iou: Pairs, truth: Instances, ranked: Instances) -> None:
        """Count one image, given the (predictions, objects) overlaps."""
        categories = np.full(len(truth), "") if truth.categories is None else truth.categories
        areas = truth.masks.areas() if truth.stated_areas is None else truth.stated_areas
        crowd, seen = truth.is_crowd, np.isin(categories, self.seen)
        groups = categories if self.protocol.averages_classes else np.full(len(truth), "")
        for size, (low, high) in {"all": (0, np.inf), **AREAS}.items():
            ignored = crowd | seen | (areas < low) | (areas > high)
            for group in np.unique(groups[~ignored]):
                own = groups == group
                matches = match(iou.of_columns(own), ignored[own], crowd[own], seen[own])
                self._totals[size][group] += int((own & ~ignored).sum())
                self._found[size, group] += _hits_within(matches.hit)
        matches = match(iou, crowd | seen, crowd, seen)
        scores = np.ones(len(ranked)) if ranked.scores is None else ranked.scores
        self.objects_by_image.append(int((~(crowd | seen)).sum()))
        self.proposals = max(self.proposals, len(ranked))
        self._scores.append(scores[matches.ranks[:AP_BUDGET]])
        self.matches.append(matches)
        if ranked.categories is not None:
            self._add_names(iou, crowd | seen, truth, ranked.categories)

    def _add_names(
        self,
        iou: Pairs,
        ignored: NDArray[np.bool_],
        truth: Instances,
        names: NDArray[np.str_],
    ) -> None:
        if truth.categories is None:
            return
        taken = assign(iou, ignored, truth.is_crowd, THRESHOLDS[:1])[0, :AP_BUDGET]
        hits = np.flatnonzero(np.append(~ignored, False)[taken])
        self.names = self.names or {"found": 0, "right": 0}
        self.names["found"] += len(hits)
        self.names["right"] += int((names[hits] == truth.categories[taken[hits]]).sum())

    @property
    def objects(self) -> int:
        return sum(self.objects_by_image)

    def figures(self) -> Figures:
        by_budget = {f"AR@{budget}": self._recall("all", budget) for budget in REPORTED}
        by_size = {f"AR_{size}": self._recall(size, AP_BUDGET) for size in AREAS}
        return by_budget | by_size | self._precisions()

    def curve(self) -> dict[int, float]:
        """Return the recall at each budget, up to the first that no image exceeds."""
        budgets = BUDGETS[: np.searchsorted(BUDGETS, self.proposals) + 1]
        return {k: recall for k in budgets if (recall := self._recall("all", k)) is not None}

    def _recall(self, size: str, budget: int) -> float | None:
        if not self._totals[size] or budget > self.protocol.largest_budget:
            return None
        column = BUDGETS.index(budget)
        found = [self._found[size, group][column] / n for group, n in self._totals[size].items()]
        return float(100 * np.mean(found) / len(THRESHOLDS))

    def _precisions(self) -> Figures:
        if not self.objects:
            return dict.fromkeys(("AP", "AP50", "AP75"))
        order = np.argsort(-np.concatenate(self._scores), kind="stable")
        hits = np.hstack([each.hit[:, :AP_BUDGET] for each in self.matches])[:, order]
        ignored = np.hstack([each.ignored[:, :AP_BUDGET] for each in self.matches])[:, order]
        aps = [
            100 * average_precision(hit[~skip], self.objects)
            for hit, skip in zip(hits, ignored, strict=True)
        ]
        return {"AP": float(np.mean(aps)), "AP50": aps[0], "AP75": aps[5]}


def _hits_within(hit: NDArray[np.bool_]) -> NDArray[np.int64]:
    return np.append(0, hit.sum(axis=0).cumsum())[np.minimum(BUDGETS, hit.shape[1])]


def average_precision(hits: NDArray[np.bool_], objects: int) -> float:
    """Return COCO's AP of a ranked list: the interpolated precision at 101 recall levels."""
    found = hits.cumsum()
    precision = found / np.arange(1, len(hits) + 1)
    envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    return float(envelope[np.searchsorted(found / objects, np.linspace(0, 1, 101))].mean())
