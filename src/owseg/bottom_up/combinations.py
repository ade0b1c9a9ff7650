"""MCG's second half: joining the regions of a hierarchy, and ranking the results."""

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
BEAM = 120
SMALLEST_SHARE = 0.2
"""What either side must make up of a union. With less it would only repeat the other side."""

# These five were fitted to the Pascal VOC classes in 80 photos of COCO, and to no other class.
CONTRAST = 4.4
COMPACTNESS = 0.9
ON_FRAME = -1.4
EXTRA_MEMBER = -0.5
OVERLAP = -2.0

CANDIDATES = 1500
MOST_PARTS = 500
SAME_IOU = 0.85
STRENGTH_UNIT = 256
"""Strengths are whole numbers of this, so that sums are exact in any order and on any machine."""


@dataclass(frozen=True)
class Shapes:
    """The measures of N sets of regions.

    Attributes:
        sums: (N, 4) area, outline on the image's frame, other outline, and the strength along it.
        boxes: (N, 4) xyxy.
    """

    sums: Floats
    boxes: Ints

    def __getitem__(self, index: Ints | slice) -> "Shapes":
        return Shapes(self.sums[index], self.boxes[index])

    @property
    def contrasts(self) -> Floats:
        """The mean strength along each outline, away from the frame."""
        return self.sums[:, 3] / STRENGTH_UNIT / np.maximum(self.sums[:, 2], 1)

    def merits(self) -> Floats:
        """Favour a strong outline around a compact shape, away from the frame."""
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
        """Give the regions and the measures of each of a tree's nodes."""
        nodes = tree.members(np.arange(len(tree.areas)))
        sums, flags = nodes @ self._sums, sparse.csr_array(nodes)
        inner = [((flags @ sides) * flags).sum(axis=1) for sides in self._sides]
        sums[:, 2:] -= np.column_stack(inner)
        return nodes, Shapes(sums, tree.boxes)

    def combine(self, tree: Hierarchy) -> Iterator[tuple[Sets, Floats]]:
        """Yield a tree's nodes with their merits, then its best pairs, triples and fours."""
        nodes, measures = self.measure(tree)
        best = self._best(measures, len(nodes))
        sets, shapes = singles, theirs = nodes[best], measures[best]
        flags = sparse.csr_array(singles)
        yield sets, shapes.merits()
        for extra in range(1, MOST_MEMBERS):
            i, j, unions = self._unions(sets[:BEAM], shapes[:BEAM], flags, theirs)
            kept = self._best(unions, BEAM)
            sets, shapes = sets[i[kept]] | singles[j[kept]], unions[kept]
            yield sets, shapes.merits() + EXTRA_MEMBER * extra

    def _unions(
        self, sets: Sets, ours: Shapes, others: sparse.csr_array, theirs: Shapes
    ) -> tuple[Ints, Ints, Shapes]:
        """Give each pair that touches without overlapping, and the measures of its union."""
        length, strength = ((others @ (sides @ sets.T)).T for sides in self._sides)
        share = ours.sums[:, :1] / (ours.sums[:, :1] + theirs.sums[:, 0])
        is_even = np.minimum(share, 1 - share) >= SMALLEST_SHARE
        i, j = np.nonzero(is_even & (length > 0) & ~(others @ sets.T).T)
        sums = ours.sums[i] + theirs.sums[j]
        sums[:, 2:] -= 2 * np.column_stack([length[i, j], strength[i, j]])
        both = np.stack([ours.boxes[i], theirs.boxes[j]])
        return i, j, Shapes(sums, np.hstack([both[..., :2].min(axis=0), both[..., 2:].max(axis=0)]))

    def _best(self, shapes: Shapes, count: int) -> Ints:
        admitted = np.flatnonzero(
            self._settings.admits(shapes.sums[:, 0] / self._pixels, shapes.boxes)
        )
        ranked = admitted[np.argsort(-shapes[admitted].merits(), kind="stable")]
        # A set is reached once for each order of its members.
        some = ranked[: count * MOST_MEMBERS]
        measures = np.hstack([shapes.sums[some], shapes.boxes[some]])
        return some[np.sort(np.unique(measures, axis=0, return_index=True)[1])][:count]


def ranked_combinations(
    partition: Partition, borders: Borders, trees: Sequence[Hierarchy], settings: PartSettings
) -> Sets:
    """Give the best and most varied sets of up to four touching nodes of one tree, best first."""
    combiner = Combiner(partition, borders, settings)
    found = [each for tree in trees for each in combiner.combine(tree)]
    sets, merits = (np.concatenate(each) for each in zip(*found, strict=True))
    firsts: dict[bytes, int] = {}
    for i in np.argsort(-merits, kind="stable").tolist():
        firsts.setdefault(sets[i].tobytes(), i)
    best = list(firsts.values())[:CANDIDATES]
    return sets[best][diverse_order(sets[best], merits[best], partition.areas, MOST_PARTS)]


def diverse_order(sets: Sets, merits: Floats, areas: Ints, count: int) -> list[int]:
    """Rank by maximal marginal relevance: each set's merit, less its overlap with better ones."""
    pixels = np.ascontiguousarray((sets * areas).T, np.int32)
    own, overlap = pixels.sum(axis=0), np.zeros(len(sets))
    order: list[int] = []
    while len(order) < count and (overlap < SAME_IOU).any():
        best = int(np.where(overlap < SAME_IOU, merits + OVERLAP * overlap, -np.inf).argmax())
        shared = pixels[sets[best]].sum(axis=0, dtype=np.int32)
        overlap = np.maximum(overlap, shared / (own + own[best] - shared))
        order.append(best)
    return order


def _symmetric(pairs: Ints, values: Floats, count: int) -> sparse.csr_array:
    upper = sparse.csr_array((values, (pairs[:, 0], pairs[:, 1])), (count, count))
    return upper + upper.T
