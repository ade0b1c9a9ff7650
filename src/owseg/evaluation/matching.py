"""COCO's greedy matching of one image's predictions to its objects."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as coco_mask

from owseg.core.masks import Masks
from owseg.core.pairs import Pairs

THRESHOLDS = np.linspace(0.5, 0.95, 10)


@dataclass(frozen=True)
class Matches:
    """The outcome for the D predictions that count toward the budget, in rank order.

    Attributes:
        ranks: (D,) their positions among all of the image's predictions.
        hit: (10, D) at each threshold, whether one matched an object that counts.
        ignored: (10, D) whether it matched an ignored one, and so is neither right nor wrong.
    """

    ranks: NDArray[np.int64]
    hit: NDArray[np.bool_]
    ignored: NDArray[np.bool_]


def match(
    iou: Pairs,
    ignored: NDArray[np.bool_],
    crowd: NDArray[np.bool_],
    seen: NDArray[np.bool_],
) -> Matches:
    """Match each prediction, best first, to the best unmatched object, or else an ignored one.

    A prediction that matches a seen object at IoU 0.5 is then removed from the list at every
    threshold, and the matching is not redone (OLN's rule).

    Args:
        iou: (D, G) overlaps of ranked predictions with objects.
        ignored: (G,) objects that do not count, among them all crowds and seen objects.
        crowd: (G,) objects that any number of predictions may match.
        seen: (G,) objects of the classes that the model was trained on.
    """
    matched = assign(iou, ignored, crowd, THRESHOLDS)
    ranks = np.flatnonzero(~np.append(seen, False)[matched[0]])
    matched = matched[:, ranks]
    return Matches(ranks, np.append(~ignored, False)[matched], np.append(ignored, False)[matched])


def assign(
    iou: Pairs,
    ignored: NDArray[np.bool_],
    crowd: NDArray[np.bool_],
    thresholds: NDArray[np.float64],
) -> NDArray[np.int64]:
    """Return the (T, D) object that each prediction matches at T rising thresholds. G is none."""
    predictions, objects = iou.shape
    matched = np.full((len(thresholds), predictions), objects)
    is_close = iou.iou >= thresholds[0]
    rows, columns, overlaps = iou.rows[is_close], iou.columns[is_close], iou.iou[is_close]
    # Each prediction's objects, the preferred first. Of equals, pycocotools takes the last.
    order = np.lexsort((-columns, -overlaps, ignored[columns], rows))
    pairs = list(zip(*(each[order].tolist() for each in (rows, columns, overlaps)), strict=True))
    is_crowd = crowd.tolist()
    for own, threshold in zip(matched, thresholds.tolist(), strict=True):
        pairs = [pair for pair in pairs if pair[2] >= threshold]
        taken, last_matched = set(), -1
        for row, column, _ in pairs:
            if row != last_matched and (is_crowd[column] or column not in taken):
                own[row], last_matched = column, row
                taken.add(column)
    return matched


def matched_masks(ranked: Masks, objects: Masks) -> NDArray[np.int64]:
    """Return the one of G objects that each ranked mask matches at an IoU of 0.5. G is none."""
    nowhere = np.zeros(len(objects), bool)
    return assign(ranked.pairs(objects), nowhere, nowhere, THRESHOLDS[:1])[0]


def box_pairs(
    boxes: NDArray[np.float64], others: NDArray[np.float64], crowd: NDArray[np.bool_]
) -> Pairs:
    """Return the entries of `box_iou` that are not zero."""
    return Pairs.among(boxes, others, lambda i, j: box_iou(boxes[i], others[j], crowd[j]))


def box_iou(
    boxes: NDArray[np.float64], others: NDArray[np.float64], crowd: ArrayLike = False
) -> NDArray[np.float64]:
    """Return the (N, M) IoUs of xyxy boxes. `crowd` is as in `Masks.iou`."""
    xywh = [np.hstack([each[:, :2], each[:, 2:] - each[:, :2]]) for each in (boxes, others)]
    flags = np.broadcast_to(np.asarray(crowd, np.uint8), len(others)).tolist()
    # pycocotools reads an array's memory row by row, whatever its strides are.
    iou = coco_mask.iou(*map(np.ascontiguousarray, xywh), flags)
    return np.reshape(iou, (len(boxes), len(others)))
