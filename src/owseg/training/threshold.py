"""Choosing the score from which a trained model's default answer keeps a mask."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from owseg.core.instances import Instances

MATCH_IOU = 0.5
UNLABELLED_WEIGHT = 0.25
"""With partial labels a mask outside all annotations may be right, so it is a smaller error."""

F1_TOLERANCE = 0.01


@dataclass(frozen=True)
class AnswerTally:
    """How a default answer does on some photos, at the threshold `min_score`.

    Attributes:
        found: how many of the annotated `objects` a mask matches.
        unmatched: the masks that match none.
    """

    min_score: float
    objects: int
    found: int
    unmatched: int

    @classmethod
    def of(cls, pairs: Sequence[tuple[Instances, Instances]], min_score: float) -> "AnswerTally":
        table, objects = _judged(pairs, is_complete=True)
        _, found, unmatched = table[table[:, 0] >= min_score].sum(axis=0)
        return cls(min_score, objects, int(found), int(unmatched))

    def as_text(self) -> list[str]:
        return [f"{self.found}/{self.objects}", str(self.unmatched), f"{self.min_score:.2f}"]


def best_threshold(pairs: Iterable[tuple[Instances, Instances]], is_complete: bool) -> float | None:
    """Return the middle of the thresholds whose F1 is about the best, or None if no mask is right.

    Args:
        pairs: each photo's annotations, and the distinct masks that the model found, best first.
        is_complete: whether every object is annotated.
    """
    table, objects = _judged(pairs, is_complete)
    scores, hits, errors = table[np.argsort(-table[:, 0], kind="stable")].T
    if not hits.any():
        return None
    f1 = 2 * hits.cumsum() / (hits.cumsum() + errors.cumsum() + objects)
    good = np.flatnonzero(f1 >= f1.max() - F1_TOLERANCE)
    # Keeping a mask holds for any threshold down to the next mask's score.
    return round(float(scores[good[0]] + np.append(scores, 0)[good[-1] + 1]) / 2, 3)


def _judged(
    pairs: Iterable[tuple[Instances, Instances]], is_complete: bool
) -> tuple[NDArray[np.float64], int]:
    """Return a table with a row for each mask, and the count of annotated objects.

    A row has the mask's score, whether it is a true positive, and its weight as a false positive.
    """
    tables, count = [np.zeros((0, 3))], 0
    for truth, found in pairs:
        assert found.scores is not None
        objects, crowds = truth.masks[~truth.is_crowd], truth.masks[truth.is_crowd]
        matches = found.masks.iou(objects) >= MATCH_IOU
        is_hit = (matches & (matches.cumsum(axis=0) == 1)).any(axis=1)
        on_object, in_crowd = (
            found.masks.share_inside(some.union())[:, 0] > 0.5 for some in (objects, crowds)
        )
        weights = np.where(on_object | is_complete, 1, UNLABELLED_WEIGHT) * ~(is_hit | in_crowd)
        tables.append(np.column_stack([found.scores, is_hit, weights]))
        count += len(objects)
    return np.concatenate(tables), count
