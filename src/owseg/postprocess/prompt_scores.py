"""Scoring the masks that SAM offers for one prompt, so that the one that was meant comes first."""

import numpy as np
from numpy.typing import NDArray

from owseg.core import rle
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.evaluation.matching import box_iou

BOX_LABELS = (2, 3)
"""SAM reads a box as two points with these labels. Clicks have 1 on the object and 0 off it."""

MISSED_CLICK_FACTOR = 0.25
BORDER_FACTOR = 0.5
BORDER_MARGIN = 0.01


def prompt_scores(
    offered: Instances,
    stability: NDArray[np.float64],
    points: NDArray[np.float64],
    labels: NDArray[np.int64],
) -> NDArray[np.float64]:
    """Score each mask from 0 to 1 by its quality, and by how well it agrees with the prompt.

    Args:
        offered: N masks, whose scores are SAM's estimates of their IoU.
        stability: (N,) as `Candidates.stability` gives it.
        points: (P, 2) xy pixels of the clicks and of the box's corners.
        labels: (P,) the kind of each point.
    """
    assert offered.scores is not None
    is_corner = np.isin(labels, BOX_LABELS)
    if len(points) == 1:
        # SAM is surest of small parts, and gives a clear mask of a whole dish an IoU near 0.
        scores = stability * (1 + offered.scores) / 2 * _wholeness(offered)
    else:
        scores = stability * offered.scores
    if is_corner.any():
        scores = scores * box_iou(offered.boxes, points[is_corner].reshape(1, 4))[:, 0] ** 2
    missed = _covers(offered.masks, points[~is_corner]) != labels[~is_corner]
    return scores * MISSED_CLICK_FACTOR ** missed.sum(axis=1)


def _wholeness(offered: Instances) -> NDArray[np.float64]:
    """Favour the larger masks, except those that reach the photo's sides, as a backdrop does."""
    areas = offered.masks.areas()
    shares = offered.boxes / (offered.masks.size[::-1] * 2)
    sides = np.hstack([shares[:, :2], 1 - shares[:, 2:]]) < BORDER_MARGIN
    return np.cbrt(areas / max(areas.max(), 1)) * BORDER_FACTOR ** sides.sum(axis=1)


def _covers(masks: Masks, points: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return (N, P): whether each mask has the pixel under each xy point."""
    height, width = masks.size
    x, y = np.minimum(points.astype(np.int64), (width - 1, height - 1)).T
    ends = (rle.expand(counts).cumsum() for counts in masks.counts)
    return np.array([np.searchsorted(own, x * height + y, "right") % 2 == 1 for own in ends])
