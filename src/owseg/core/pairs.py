"""Finding the few pairs that overlap among many objects, without comparing all with all."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

NEARBY_BOXES, COMPARED_AT_ONCE = 256, 32

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Pairs:
    """The P entries of an (N, M) matrix of IoUs that are not zero, in the order of their rows.

    Attributes:
        rows: (P,)
        columns: (P,)
        iou: (P,)
        shape: (N, M)
    """

    rows: Indices
    columns: Indices
    iou: NDArray[np.float64]
    shape: tuple[int, int]

    @classmethod
    def among(
        cls,
        boxes: NDArray[np.float64],
        others: NDArray[np.float64],
        iou_of: Callable[[Indices, Indices], NDArray[np.float64]],
        only_earlier: bool = False,
    ) -> "Pairs":
        """Compare the objects whose xyxy boxes meet.

        Args:
            iou_of: returns the block of the matrix with these rows and columns.
            only_earlier: keep only the pairs whose column is below their row.
        """
        rows, columns = np.arange(len(boxes)), np.arange(len(others))
        blocks = [(rows[:0], columns[:0], np.zeros(0))]
        for some, near in _nearby(boxes, others, rows, columns):
            own, theirs = boxes[some, None], others[near]
            by_axis = (theirs[:, :2] < own[..., 2:]) & (theirs[:, 2:] > own[..., :2])
            meets = by_axis[..., 0] & by_axis[..., 1]
            if only_earlier:
                meets &= near < some[:, None]
            is_met = meets.any(axis=0)
            block = iou_of(some, near[is_met])
            i, j = np.nonzero(block * meets[:, is_met])
            blocks.append((some[i], near[is_met][j], block[i, j]))
        rows, columns, iou = map(np.concatenate, zip(*blocks, strict=True))
        order = np.argsort(rows, kind="stable")
        return cls(rows[order], columns[order], iou[order], (len(boxes), len(others)))

    def of_columns(self, wanted: NDArray[np.bool_]) -> "Pairs":
        """Keep some of the M columns, and number them anew."""
        kept, numbers = wanted[self.columns], wanted.cumsum() - 1
        shape = (self.shape[0], int(wanted.sum()))
        return Pairs(self.rows[kept], numbers[self.columns[kept]], self.iou[kept], shape)

    def best(self) -> NDArray[np.float64]:
        """Return the (N,) highest IoU of each row."""
        best = np.zeros(self.shape[0])
        np.maximum.at(best, self.rows, self.iou)
        return best


def shared_area(iou: NDArray[np.float64], summed_areas: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the area of each pair's intersection, from its IoU and the sum of its two areas."""
    return iou / (1 + iou) * summed_areas


def _nearby(
    boxes: NDArray[np.float64], others: NDArray[np.float64], rows: Indices, columns: Indices
) -> Iterator[tuple[Indices, Indices]]:
    """Yield a few of the ascending `rows` at a time, with the `columns` near their boxes.

    Many rows are first halved again and again by position, as in a k-d tree.
    """
    if len(rows) <= NEARBY_BOXES:
        for start in range(0, len(rows), COMPARED_AT_ONCE):
            yield rows[start : start + COMPARED_AT_ONCE], columns
        return
    own, theirs = boxes[rows], others[columns]
    for half in np.array_split(own[:, np.ptp(own, axis=0).argmax()].argsort(), 2):
        low, high = own[half, :2].min(axis=0), own[half, 2:].max(axis=0)
        is_near = ((theirs[:, :2] < high) & (theirs[:, 2:] > low)).all(axis=1)
        yield from _nearby(boxes, others, np.sort(rows[half]), columns[is_near])
