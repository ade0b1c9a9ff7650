"""Scoring a photo's proposals by how well each would match a wanted object.

The network's score is the first guess at a proposal's IoU with a wanted object. A regression
corrects that guess near the examples. The network's own answer changes only where an estimate
passes the threshold by a margin. Masks that are far from all labels are left to novelty.py.
The constants were chosen on other photos than those that benchmarks/examples.py scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from owseg.core.instances import Instances
from owseg.naming.chooser import MIN_SCORE
from owseg.naming.described import DescribedMasks, ExamplePhoto
from owseg.naming.regression import MOST_ROWS, Floats, KernelRidge, centred, spread

FIRST_GUESS = 0.6
"""The IoU that is expected of a photo's best proposal, before any example."""

SHAPE_WEIGHTS = (0.25, 0.25, 0.5)
RIDGE = 0.15

THRESHOLD = 0.38
LOWEST_BEST = 0.35

MARGIN_PER_LOG_ODDS = 0.05
LEAST_MARGIN = 0.03
MOST_MARGIN = 0.2
GOOD_IOU = 0.5

DISTINCT_IOU = 0.4
NESTED_SHARE = 0.6

APART_SHARE = 0.3
ALIKE_QUANTILE = 0.25
ALIKE_SPREAD = 0.7
"""If labels are too few or too varied to say what is similar, this share of the spread does."""

LEAST_SCORE_SHARE = 0.6


@dataclass(frozen=True, eq=False)
class Selector:
    """Scores proposals by how well they would match an object of the examples' kinds.

    Attributes:
        centre: the mean descriptor of the examples' proposals.
        top_score: the network's usual best score on the examples. Its scores are taken relative to
            this, since each network has its own scale.
        corrections: from a proposal's features to the error of the first guess.
        margin: how far an estimate must pass the threshold to drop one of the network's own
            objects, or to add another proposal. The network decides the closer cases.
    """

    centre: Floats
    top_score: float
    corrections: KernelRidge
    margin: float

    @classmethod
    def fit(cls, photos: Sequence[ExamplePhoto]) -> "Selector":
        every = [photo.proposals for photo in photos if len(photo.proposals)]
        centre = np.concatenate([each.descriptors for each in every]).mean(axis=0)
        top_score = float(np.mean([_mean_of_best(_scores(each)) for each in every]))
        rows = np.concatenate([_features(each, centre, top_score) for each in every])
        scores = np.concatenate([_scores(each) for each in every]) / top_score
        ious = [
            photo.proposals.instances.masks.iou(photo.labels.instances.masks) for photo in photos
        ]
        targets = np.concatenate([iou.max(axis=1, initial=0) for iou in ious])
        errors = targets - FIRST_GUESS * scores
        known = np.flatnonzero(~_unlabelled_objects(photos, ious, centre))
        # A random sample that favours high scores, since those proposals are the ones in question.
        keys = np.random.default_rng(0).exponential(size=len(known)) / scores[known] ** 2
        chosen = known[np.argsort(keys)[:MOST_ROWS]]
        scale = _correction_scale(scores[chosen])
        corrections = KernelRidge.fit(rows[chosen], errors[chosen] / scale, RIDGE / scale**2)
        is_object = np.concatenate([each.is_object for each in every])
        margin = _margin(targets[known][is_object[known]])
        return cls(centre, top_score, corrections, margin)

    def __call__(self, proposals: DescribedMasks) -> NDArray[np.float64]:
        """Score one photo's proposals from 0 to 1, so that the wanted ones reach `MIN_SCORE`."""
        if not len(proposals):
            return np.zeros(0)
        scores = _scores(proposals) / self.top_score
        corrections = self.corrections(_features(proposals, self.centre, self.top_score))
        ious = FIRST_GUESS * scores + _correction_scale(scores) * corrections
        # All estimates are lower in a photo that is unlike the examples, so its threshold is too.
        threshold = THRESHOLD * np.sqrt(np.clip(_mean_of_best(ious), LOWEST_BEST, 1))
        ious += np.where(proposals.is_object, self.margin, -self.margin)
        return np.interp(ious, [0, threshold, 1.2], [0, MIN_SCORE, 1])

    def distinct(self, scored: DescribedMasks) -> Instances:
        """Keep, best first, each mask that neither repeats nor holds nor lies in a better one.

        If the network's own objects were nearly all right in the examples, they may nest.
        """
        ranked = scored[np.argsort(-_scores(scored), kind="stable")]
        pairs = ranked.instances.masks.overlaps()
        smaller_areas = np.minimum(pairs.areas[pairs.later], pairs.areas[pairs.earlier])
        conflicts = (pairs.shared() > NESTED_SHARE * smaller_areas) | (pairs.iou > DISTINCT_IOU)
        if self.margin >= MOST_MARGIN:
            conflicts &= ~(ranked.is_object[pairs.later] & ranked.is_object[pairs.earlier])
        is_kept = np.zeros(len(ranked), bool)
        for i, own in enumerate(pairs.by_later()):
            is_kept[i] = not (conflicts[own] & is_kept[pairs.earlier[own]]).any()
        return ranked.instances[is_kept]


def _margin(ious: NDArray[np.float64]) -> float:
    """Set the margin by the odds that the network's objects are right, given their true IoUs."""
    odds = (1 + np.sum(ious >= GOOD_IOU)) / (1 + np.sum(ious < GOOD_IOU))
    return float(np.clip(MARGIN_PER_LOG_ODDS * np.log(odds), LEAST_MARGIN, MOST_MARGIN))


def _unlabelled_objects(
    photos: Sequence[ExamplePhoto], ious: Sequence[NDArray[np.float64]], centre: Floats
) -> NDArray[np.bool_]:
    """Flag the proposals that may be wanted but unlabelled objects, which the fit leaves out.

    Such a proposal overlaps no label, is as similar to one of them as they are to each
    other, and scores about as well as their proposals do.
    """
    labels = np.concatenate([photo.labels.descriptors for photo in photos])
    labels = labels[:: 1 + len(labels) // MOST_ROWS]
    directions = centred(labels, centre)
    nearest = (directions @ directions.T - 2 * np.eye(len(labels))).max(axis=1)
    alike = np.quantile(nearest, ALIKE_QUANTILE)
    label_scores = [
        ((iou >= GOOD_IOU) * _scores(photo.proposals)[:, None]).max(axis=0, initial=0)
        for photo, iou in zip(photos, ious, strict=True)
    ]
    least_score = LEAST_SCORE_SHARE * np.quantile(np.concatenate(label_scores), 0.25)
    least_cosine, flags = 1 - ALIKE_SPREAD * spread(centre), []
    for photo in photos:
        proposals, masks = photo.proposals, photo.proposals.instances.masks
        if photo.is_complete:
            flags.append(np.zeros(len(masks), bool))
            continue
        is_apart = masks.share_inside(photo.labels.instances.masks.union())[:, 0] < APART_SHARE
        is_alike = (centred(proposals.descriptors, centre) @ directions.T).max(axis=1) >= alike
        is_alike &= (proposals.descriptors @ labels.T).max(axis=1) >= least_cosine
        likely = masks[is_apart & is_alike & (_scores(proposals) >= least_score)]
        flags.append(is_apart & (masks.iou(likely).max(axis=1, initial=0) > DISTINCT_IOU))
    return np.concatenate(flags)


def _features(proposals: DescribedMasks, centre: Floats, top_score: float) -> Floats:
    """Join each proposal's descriptor, its size, elongation and fill of its box, and its score."""
    masks = proposals.instances.masks
    areas, boxes = masks.areas(), masks.boxes()
    sides = boxes[:, 2:] - boxes[:, :2]
    shapes = np.column_stack(
        [
            np.log(areas / np.prod(masks.size)) / 2,
            np.log(sides.max(axis=1) / sides.min(axis=1)),
            areas / sides.prod(axis=1),
        ]
    )
    parts: list[NDArray[np.floating]] = [
        centred(proposals.descriptors, centre),
        shapes * np.array(SHAPE_WEIGHTS),
        _scores(proposals) / top_score,
    ]
    return np.column_stack(parts).astype(np.float32)


def _scores(proposals: DescribedMasks) -> NDArray[np.float64]:
    assert proposals.instances.scores is not None
    return proposals.instances.scores.clip(1e-4)


def _mean_of_best(values: NDArray[np.float64]) -> float:
    """Average the three highest values, which is steadier than the maximum."""
    return float(np.sort(values)[-3:].mean())


def _correction_scale(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Scale the correction by the score, so that similarity alone cannot lift a poor mask."""
    return np.sqrt(2 * scores)
