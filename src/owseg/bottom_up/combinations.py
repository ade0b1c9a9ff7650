"""MCG's combinatorial grouping: joining the regions of a hierarchy, and ranking the unions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from owseg.bottom_up.hierarchy import Floats, Hierarchy
from owseg.bottom_up.partition import Borders, Ints, Partition
from owseg.bottom_up.settings import PartSettings

Sets = NDArray[np.bool_]
"""(N, regions): the regions that each of N candidates holds."""

MOST_MEMBERS = 4
BEAM_WIDTH = 120
SMALLEST_SHARE = 0.2
"""Each of the two members of a union has this share of its area, or the union repeats the other."""

# The ranking's weights, fitted to the Pascal VOC classes alone, in 80 photos of COCO.
CONTRAST = 4.4
COMPACTNESS = 0.9
ON_FRAME = -1.4
EXTRA_MEMBER = -0.5
OVERLAP = -2.0

CANDIDATES = 1500
MOST_PARTS = 500
SAME_IOU = 0.85
STRENGTH_UNIT = 256
"""Strengths are rounded to 1 / this, so that their sums are exact in any order."""


@dataclass(frozen=True)
class Shapes:
    """The measures of N sets of regions.

    Attributes:
        sums: (N, 4) the area, the outline's length on the image's border, its length elsewhere,
            and the sum of the contour strength along the latter.
        boxes: (N, 4) xyxy.
    """

    sums: Floats
    boxes: Ints

    def __getitem__(self, index: Ints | slice) -> "Shapes":
        return Shapes(self.sums[index], self.boxes[index])

    @property
    def contrasts(self) -> Floats:
        """The mean contour strength along each outline, apart from the image's border."""
        return self.sums[:, 3] / STRENGTH_UNIT / np.maximum(self.sums[:, 2], 1)

    def scores(self) -> Floats:
        """Score highest a strong outline around a compact shape, away from the image's border."""
        area, frame, length, _ = self.sums.T
        return (
            CONTRAST * np.log(self.contrasts + 0.01)
            + COMPACTNESS * np.log(area / (length + frame) ** 2)
            + ON_FRAME * frame / (length + frame)
        )


class Combiner:
    """Measures unions from their members' measures, without going back to the pixels."""

    def __init__(self, partition: Partition, borders: Borders, settings: PartSettings) -> None:
        labels = partition.labels
        self._settings, self._pixels = settings, labels.size
        self._sides = [
            _symmetric(borders.pairs, values, partition.count)
            for values in (borders.lengths, np.rint(STRENGTH_UNIT * borders.strengths))
        ]
        rim = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
        on_frame = np.bincount(rim, minlength=partition.count)
        outlines = [sides.sum(axis=1) for sides in self._sides]
        self._sums = np.column_stack([partition.areas, on_frame, *outlines]).astype(np.float64)

    def measure(self, tree: Hierarchy) -> tuple[Sets, Shapes]:
        """Return the regions and the measures of each of a tree's nodes."""
        nodes = tree.members(np.arange(len(tree.areas)))
        sums, flags = nodes @ self._sums, sparse.csr_array(nodes)
        inner = [((flags @ sides) * flags).sum(axis=1) for sides in self._sides]
        sums[:, 2:] -= np.column_stack(inner)
        return nodes, Shapes(sums, tree.boxes)

    def combine(self, tree: Hierarchy) -> Iterator[tuple[Sets, Floats]]:
        """Yield a tree's nodes with their scores, then its best unions of two, three and four."""
        nodes, measures = self.measure(tree)
        best = self._best(measures, len(nodes))
        singles, single_shapes = nodes[best], measures[best]
        sets, shapes, flags = singles, single_shapes, sparse.csr_array(singles)
        yield sets, shapes.scores()
        for extra in range(1, MOST_MEMBERS):
            i, j, unions = self._unions(
                sets[:BEAM_WIDTH], shapes[:BEAM_WIDTH], flags, single_shapes
            )
            kept = self._best(unions, BEAM_WIDTH)
            sets, shapes = sets[i[kept]] | singles[j[kept]], unions[kept]
            yield sets, shapes.scores() + EXTRA_MEMBER * extra

    def _unions(
        self, sets: Sets, ours: Shapes, others: sparse.csr_array, theirs: Shapes
    ) -> tuple[Ints, Ints, Shapes]:
        """Return each pair that touches without overlapping, and the measures of its union."""
        length, strength = ((others @ (sides @ sets.T)).T for sides in self._sides)
        share = ours.sums[:, :1] / (ours.sums[:, :1] + theirs.sums[:, 0])
        is_balanced = np.minimum(share, 1 - share) >= SMALLEST_SHARE
        i, j = np.nonzero(is_balanced & (length > 0) & ~(others @ sets.T).T)
        sums = ours.sums[i] + theirs.sums[j]
        sums[:, 2:] -= 2 * np.column_stack([length[i, j], strength[i, j]])
        both = np.stack([ours.boxes[i], theirs.boxes[j]])
        return i, j, Shapes(sums, np.hstack([both[..., :2].min(axis=0), both[..., 2:].max(axis=0)]))

    def _best(self, shapes: Shapes, count: int) -> Ints:
        admitted = np.flatnonzero(
            self._settings.admits(shapes.sums[:, 0] / self._pixels, shapes.boxes)
        )
        ranked = admitted[np.argsort(-shapes[admitted].scores(), kind="stable")]
        # The search finds a union several times, and its copies have equal measures.
        some = ranked[: count * MOST_MEMBERS]
        measures = np.hstack([shapes.sums[some], shapes.boxes[some]])
        return some[np.sort(np.unique(measures, axis=0, return_index=True)[1])][:count]


def ranked_combinations(
    partition: Partition, borders: Borders, trees: Sequence[Hierarchy], settings: PartSettings
) -> Sets:
    """Return the best and most varied unions of up to four adjacent nodes, best first."""
    combiner = Combiner(partition, borders, settings)
    found = [each for tree in trees for each in combiner.combine(tree)]
    sets, scores = (np.concatenate(each) for each in zip(*found, strict=True))
    firsts: dict[bytes, int] = {}
    for i in np.argsort(-scores, kind="stable").tolist():
        firsts.setdefault(sets[i].tobytes(), i)
    best = list(firsts.values())[:CANDIDATES]
    return sets[best][diverse_order(sets[best], scores[best], partition.areas, MOST_PARTS)]


def diverse_order(sets: Sets, scores: Floats, areas: Ints, count: int) -> list[int]:
    """Rank by maximal marginal relevance: each set's score, less its overlap with better ones."""
    pixels = np.ascontiguousarray((sets * areas).T, np.int32)
    own, overlap = pixels.sum(axis=0), np.zeros(len(sets))
    order: list[int] = []
    while len(order) < count and (overlap < SAME_IOU).any():
        best = int(np.where(overlap < SAME_IOU, scores + OVERLAP * overlap, -np.inf).argmax())
        shared = pixels[sets[best]].sum(axis=0, dtype=np.int32)
        overlap = np.maximum(overlap, shared / (own + own[best] - shared))
        order.append(best)
    return order


def _symmetric(pairs: Ints, values: Floats, count: int) -> sparse.csr_array:
    upper = sparse.csr_array((values, (pairs[:, 0], pairs[:, 1])), (count, count))
    return upper + upper.T
