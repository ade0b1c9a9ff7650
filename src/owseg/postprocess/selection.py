"""From a network's overlapping candidates to either of the two answers."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from owseg.core.instances import Instances
from owseg.core.regions import Candidates

MIN_STABILITY = 0.5
DISTINCT_IOU = 0.5
NESTED_SHARE = 0.7
OBJECTS_ON_A_SURFACE = 3
BACKDROP_SPAN = 0.85

DUPLICATE_IOU = 0.6
REPEAT_PENALTY = 0.5


def rank_proposals(candidates: Instances, demote_repeats: bool = True) -> Instances:
    """Rank masks for recall: one that repeats a better one loses score, and is not dropped."""
    ranked = candidates[candidates.masks.areas() > 0].ranked()
    assert ranked.scores is not None
    if not demote_repeats:
        return ranked
    pairs, repeat = ranked.masks.overlaps(), np.zeros(len(ranked))
    np.maximum.at(repeat, pairs.later, pairs.iou)
    kept_share = 1 - REPEAT_PENALTY * (repeat - DUPLICATE_IOU).clip(0) / (1 - DUPLICATE_IOU)
    return replace(ranked, scores=ranked.scores * kept_share).ranked()


def weighted_by_stability(candidates: Candidates) -> Candidates:
    """Multiply each score by the root of its mask's stability, which depends on no class."""
    return replace(candidates, scores=candidates.scores * np.sqrt(candidates.stability()))


def weighted_by_agreement(candidates: Instances, split: int) -> Instances:
    """Rescore by multi-scale agreement. The masks before and after `split` are of two scales.

    A mask that overlaps none of the other scale loses half of its score.
    """
    assert candidates.scores is not None
    iou = candidates.masks[:split].iou(candidates.masks[split:])
    agreement = np.concatenate([iou.max(axis=axis, initial=0) for axis in (1, 0)])
    return replace(candidates, scores=candidates.scores * (1 + agreement) / 2)


def confident(candidates: Candidates, min_score: float) -> Candidates:
    """Keep the candidates that score well and have a clear outline."""
    is_clear = candidates.stability() >= MIN_STABILITY
    return candidates.where(is_clear & (candidates.scores >= min_score))


def prefer_stable_duplicates(candidates: Instances, stability: NDArray[np.float64]) -> Instances:
    """Among duplicate masks, give the best score to the one with the highest stability."""
    assert candidates.scores is not None
    scores, repeats = (
        candidates.scores.copy(),
        candidates.masks.iou(candidates.masks) > DUPLICATE_IOU,
    )
    merit = scores * stability**2
    is_free = np.ones(len(candidates), bool)
    for best in np.argsort(-scores, kind="stable"):
        if is_free[best]:
            most_stable = np.argmax(merit * (is_free & repeats[best]))
            if repeats[best, most_stable]:
                scores[[best, most_stable]] = scores[[most_stable, best]]
            is_free &= ~repeats[best]
    return replace(candidates, scores=scores)


def whole_objects(candidates: Instances, sure_score: float) -> Instances:
    """Keep, best first, the masks that are distinct and whole.

    No two have an IoU above `DISTINCT_IOU`. Where masks nest, one below `sure_score` gives way:
    it is a part, a clump, or the surface under several better ones. One that spans the frame
    behind a better one is the backdrop, and goes even if it is sure.
    """
    ranked = candidates[candidates.masks.areas() > 0].ranked()
    assert ranked.scores is not None
    masks, is_sure = ranked.masks, ranked.scores >= sure_score
    pairs = masks.overlaps()
    worse, better, shared = pairs.later, pairs.earlier, pairs.shared()
    share_in_better = shared / pairs.areas[worse]
    holds_better = shared / pairs.areas[better] >= NESTED_SHARE
    spans = ((ranked.boxes[:, 2:] - ranked.boxes[:, :2]) / masks.size[::-1]).min(axis=1)
    is_kept = np.ones(len(masks), bool)
    for i, own in enumerate(pairs.by_later()):
        if not len(touched := own.start + np.flatnonzero(is_kept[better[own]])):
            continue
        held = holds_better[touched].sum()
        is_backdrop = held and spans[i] >= BACKDROP_SPAN
        is_surface = not is_sure[i] and held >= OBJECTS_ON_A_SURFACE
        if pairs.iou[touched].max() > DISTINCT_IOU or is_backdrop or is_surface:
            is_kept[i] = False
        elif not is_sure[i] and share_in_better[touched].sum() >= NESTED_SHARE:
            is_kept[i] = masks[i].share_inside(masks[better[touched]].union())[0, 0] < NESTED_SHARE
    # A part that outscored its whole is only now known to be a part.
    is_part = np.zeros(len(masks), bool)
    is_part[better[holds_better & is_kept[worse]]] = True
    return ranked[is_kept & (is_sure | ~is_part)]


def with_one_owner(objects: Instances) -> Instances:
    """Assign each pixel to its smallest mask, so that a tie stays on a person. Emptied masks go."""
    masks = objects.masks.exclusive()
    return replace(objects, masks=masks, boxes=masks.boxes())[masks.areas() > 0]
