"""From ranked boxes to scored masks. Both runners share it, whatever decodes a box."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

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

CPU_PIXELS_PER_PASS = 2**19
"""Keeps a pass of the mask head within a CPU's cache."""

GPU_PIXELS_PER_PASS = 2**25
"""Bounds the memory. Below that, a GPU gains from launching few kernels."""

USUAL_MARGIN = 32
"""About how far a mask's region reaches beyond its box, in pixels."""


@dataclass(frozen=True)
class RankedBoxes:
    """An input's N boxes, best first, whose masks are yet to be made.

    Attributes:
        box_scores: (N,) products of class score and box IoU (UDOS, section 3.3).
        size: the input's (H, W).
        rounds: how often a mask that its region cuts off is made again, from a larger box.
    """

    boxes: Boxes
    box_scores: NDArray[np.float32]
    size: Size
    rounds: int

    @property
    def scores(self) -> NDArray[np.float32]:
        """The score that each box's mask would get if it were perfect."""
        return np.cbrt(self.box_scores)

    def reaching(self, min_score: float) -> "RankedBoxes":
        """Keep the best box, and the others whose masks could reach `min_score`."""
        return self.where((self.scores >= min_score) | (np.arange(len(self.boxes)) == 0))

    def where(self, wanted: NDArray[np.bool_]) -> "RankedBoxes":
        return replace(self, boxes=self.boxes[wanted], box_scores=self.box_scores[wanted])


def masks_for_boxes(decode: Decode, batch: Sequence[RankedBoxes]) -> list[Candidates]:
    """Make each input's masks, scored by the geometric mean of class score, box and mask IoU."""
    size, counts = batch[0].size, [len(each.boxes) for each in batch]
    boxes = np.concatenate([each.boxes for each in batch])
    box_scores = np.concatenate([each.box_scores for each in batch])
    images = np.repeat(np.arange(len(counts)), counts)
    members = np.split(np.arange(len(boxes)), np.cumsum(counts)[:-1])
    masks = decode(boxes, images)
    cut = cut_shares(masks, size)
    for _ in range(batch[0].rounds):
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


def in_passes(decode: Decode, boxes: Boxes, images: NDArray[np.int64], pixels: int) -> Candidates:
    """Decode boxes in as few calls as have regions of about so many `pixels` in all."""
    areas = (boxes[:, 2:] - boxes[:, :2] + 2 * USUAL_MARGIN).prod(axis=1, dtype=np.float64)
    starts = np.flatnonzero(np.diff(areas.cumsum() // pixels)) + 1
    return Candidates.joined(list(map(decode, np.split(boxes, starts), np.split(images, starts))))


def cut_shares(masks: Candidates, size: Size) -> NDArray[np.float32]:
    """Return (N, 4): how much of each side of its region a mask runs into, within the input."""
    edges = [(grid[:, 0], grid[0], grid[:, -1], grid[-1]) for grid in masks.logits]
    reached = [[np.count_nonzero(edge > 0) / len(edge) for edge in four] for four in edges]
    return np.array(reached, np.float32) * (masks.regions != (0, 0, size[1], size[0]))


def _replaced(masks: Candidates, index: NDArray[np.int64], others: Candidates) -> Candidates:
    order = np.arange(len(masks.scores))
    order[index] = len(order) + np.arange(len(index))
    return Candidates.joined([masks, others])[order.tolist()]
