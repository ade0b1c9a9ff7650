"""COCO's greedy matching of one image's predictions to its objects."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

THRESHOLDS = np.linspace(0.5, 0.95, 10)


@dataclass(frozen=True)
class Matches:
    """The outcome for the D predictions that use up budget, in rank order.

    Attributes:
        ranks: (D,) their positions among all of the image's predictions.
        hit: (10, D) at each threshold, whether one found an object that counts.
        excused: (10, D) whether it found an ignored one, and so is neither right nor wrong.
    """

    ranks: NDArray[np.int64]
    hit: NDArray[np.bool_]
    excused: NDArray[np.bool_]


def match(
    iou: NDArray[np.float64],
    ignored: NDArray[np.bool_],
    crowd: NDArray[np.bool_],
    seen: NDArray[np.bool_],
) -> Matches:
    """Let each prediction, best first, take the best free object, and an ignored one only if none.

    A prediction that takes a seen object at IoU 0.5 is then struck from the list at every
    threshold, and the matching is not redone (OLN's rule).

    Args:
        iou: (D, G) overlaps of ranked predictions with objects.
        ignored: (G,) objects that do not count, among them all crowds and seen objects.
        crowd: (G,) objects that any number of predictions may take.
        seen: (G,) objects of the classes that the model was trained on.
    """
    taken_by = assign(iou, ignored, crowd, THRESHOLDS)
    ranks = np.flatnonzero(~np.append(seen, False)[taken_by[0]])
    taken_by = taken_by[:, ranks]
    return Matches(ranks, np.append(~ignored, False)[taken_by], np.append(ignored, False)[taken_by])


def assign(
    iou: NDArray[np.float64],
    ignored: NDArray[np.bool_],
    crowd: NDArray[np.bool_],
    thresholds: NDArray[np.float64],
) -> NDArray[np.int64]:
    """Give the (thresholds, D) object that each prediction takes. G stands for none."""
    predictions, objects = iou.shape
    rows = np.arange(len(thresholds))
    taken_by = np.full((len(thresholds), predictions), objects)
    free = np.ones((len(thresholds), objects), bool)
    for prediction in np.flatnonzero((iou >= thresholds[0]).any(axis=1)):
        open_to_it = (free | crowd) & (iou[prediction] >= thresholds[:, None])
        counted = open_to_it & ~ignored
        open_to_it = np.where(counted.any(axis=1, keepdims=True), counted, open_to_it)
        # Of equal overlaps COCO takes the last.
        best = objects - 1 - (iou[prediction] * open_to_it)[:, ::-1].argmax(axis=1)
        found = open_to_it.any(axis=1)
        taken_by[found, prediction] = best[found]
        free[rows[found], best[found]] = False
    return taken_by
