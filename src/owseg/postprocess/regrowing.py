"""From ranked boxes to scored masks. Both runners share it, whatever decodes a box."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from owseg.core.regions import Candidates
from owseg.core.types import Size

Boxes = NDArray[np.float32]
Decode = Callable[[Boxes], Candidates]
"""Gives a mask for each box, with an estimate of its IoU as its score."""

REGROWN_RANKS = 20
MOST_REGROWN = 4
REGROWTH = 0.1
CUT_PENALTY = 0.6


def masks_for_boxes(
    decode: Decode, boxes: Boxes, box_scores: NDArray[np.float32], size: Size, rounds: int
) -> Candidates:
    """Score each box's mask by the geometric mean of class score, box IoU and mask IoU.

    Args:
        boxes: (N, 4), best first.
        box_scores: (N,) products of the first two (UDOS, section 3.3).
        rounds: how often a mask that its region cuts off is made again, from a larger box.
    """
    masks, boxes = decode(boxes), boxes.copy()
    cut = cut_shares(masks, size)
    for _ in range(rounds):
        # A cut-off mask is mostly large, and so costly: only the best few get another try.
        again = np.flatnonzero(cut[:REGROWN_RANKS].any(axis=1))[:MOST_REGROWN]
        if not len(again):
            break
        regions = masks.regions[again]
        margin = REGROWTH * (regions[:, 2:] - regions[:, :2])
        pushed = (regions + np.hstack([-margin, margin])).clip(0, size[::-1] * 2)
        boxes[again] = np.where(cut[again] > 0, pushed, boxes[again])
        masks = _replaced(masks, again, decode(boxes[again]))
        cut[again] = cut_shares(masks[again.tolist()], size)
    # The IoU head cannot see what a mask that is still cut off leaves out.
    whole = 1 - CUT_PENALTY * cut.max(axis=1)
    return replace(masks, scores=np.cbrt(box_scores * masks.scores) * whole)


def cut_shares(masks: Candidates, size: Size) -> NDArray[np.float32]:
    """Give (N, 4): how much of each side of its region a mask runs into, within the input."""
    edges = [(grid[:, 0], grid[0], grid[:, -1], grid[-1]) for grid in masks.logits]
    reached = [[np.count_nonzero(edge > 0) / len(edge) for edge in four] for four in edges]
    return np.array(reached, np.float32) * (masks.regions != (0, 0, size[1], size[0]))


def _replaced(masks: Candidates, index: NDArray[np.int64], others: Candidates) -> Candidates:
    order = np.arange(len(masks.scores))
    order[index] = len(order) + np.arange(len(index))
    return Candidates.joined([masks, others])[order.tolist()]
