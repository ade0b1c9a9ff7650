"""From ranked boxes to scored masks. Both runners share it, whatever decodes a box."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from owseg.core.regions import Candidates
from owseg.core.types import Size

Boxes = NDArray[np.float32]
Decode = Callable[[Boxes, NDArray[np.int64]], Candidates]
"""Makes a mask for each box in its image, with an estimate of the mask's IoU as its score."""

REGROWN_RANKS = 20
MOST_REGROWN = 4
REGROWTH = 0.1
CUT_PENALTY = 0.6


def masks_for_boxes(
    decode: Decode,
    boxes: Boxes,
    box_scores: NDArray[np.float32],
    counts: Sequence[int],
    size: Size,
    rounds: int,
) -> list[Candidates]:
    """Make each image's masks, scored by the geometric mean of class score, box and mask IoU.

    Args:
        boxes: (N, 4), image after image, and best first within each.
        box_scores: (N,) products of class score and box IoU (UDOS, section 3.3).
        counts: how many of the boxes each image has.
        size: the inputs' (H, W).
        rounds: how often a mask that its region cuts off is made again, from a larger box.
    """
    images = np.repeat(np.arange(len(counts)), counts)
    members = np.split(np.arange(len(boxes)), np.cumsum(counts)[:-1])
    masks, boxes = decode(boxes, images), boxes.copy()
    cut = cut_shares(masks, size)
    for _ in range(rounds):
        # A cut-off mask is mostly large, and so costly: only the best few get another try.
        best = (own[:REGROWN_RANKS] for own in members)
        again = np.concatenate([own[cut[own].any(axis=1)][:MOST_REGROWN] for own in best])
        if not len(again):
            break
        regions = masks.regions[again]
        margin = REGROWTH * (regions[:, 2:] - regions[:, :2])
        pushed = (regions + np.hstack([-margin, margin])).clip(0, size[::-1] * 2)
        boxes[again] = np.where(cut[again] > 0, pushed, boxes[again])
        masks = _replaced(masks, again, decode(boxes[again], images[again]))
        cut[again] = cut_shares(masks[again.tolist()], size)
    # The IoU head cannot see what a mask that is still cut off leaves out.
    penalty = 1 - CUT_PENALTY * cut.max(axis=1)
    scored = replace(masks, scores=np.cbrt(box_scores * masks.scores) * penalty)
    return [scored[own.tolist()] for own in members]


def worth_decoding(box_scores: NDArray[np.float32], min_score: float) -> int:
    """Count the boxes whose mask would reach `min_score` if it were perfect."""
    return int((np.cbrt(box_scores) >= min_score).sum())


def cut_shares(masks: Candidates, size: Size) -> NDArray[np.float32]:
    """Return (N, 4): how much of each side of its region a mask runs into, within the input."""
    edges = [(grid[:, 0], grid[0], grid[:, -1], grid[-1]) for grid in masks.logits]
    reached = [[np.count_nonzero(edge > 0) / len(edge) for edge in four] for four in edges]
    return np.array(reached, np.float32) * (masks.regions != (0, 0, size[1], size[0]))


def _replaced(masks: Candidates, index: NDArray[np.int64], others: Candidates) -> Candidates:
    order = np.arange(len(masks.scores))
    order[index] = len(order) + np.arange(len(index))
    return Candidates.joined([masks, others])[order.tolist()]
