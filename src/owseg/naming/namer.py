"""Naming a mask after the labelled masks that it resembles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from owseg.formats.annotations import UNNAMED
from owseg.naming.described import DescribedMasks
from owseg.naming.regression import MOST_ROWS, Floats, KernelRidge, in_batches, in_turns, kernel

RADIUS = 0.5
"""The root mean square distance of the labels from their centre, once they are scaled."""

RIDGE = 0.03
FAMILIAR_SHARE = 0.95
"""The share of the labels that must count as familiar, each judged by the other photos' labels."""


@dataclass(frozen=True, eq=False)
class Namer:
    """A regression from a descriptor to a vote for each class.

    Attributes:
        centre: the labels' mean descriptor.
        scale: a factor for each channel, so that those with a large variance do not dominate.
        least_kernel: a mask whose kernel with every label is below this is called "object".
    """

    classes: tuple[str, ...]
    centre: Floats
    scale: Floats
    votes: KernelRidge
    least_kernel: float = 0

    @classmethod
    def fit(cls, labels: Sequence[DescribedMasks], expects_others: bool = False) -> "Namer":
        """Learn from each photo's labels. `expects_others` sets `least_kernel`, which is else 0."""
        names = np.concatenate([each.names for each in labels])
        photos = np.repeat(np.arange(len(labels)), [len(each) for each in labels])
        chosen = in_turns(names)[:MOST_ROWS]
        descriptors = np.concatenate([each.descriptors for each in labels])[chosen]
        centre, spread = descriptors.mean(axis=0), descriptors.std(axis=0).clip(1e-4)
        scale = 1 / (spread + 0.3 * spread.mean())
        scale *= RADIUS / np.linalg.norm(scale * spread)
        rows = (descriptors - centre) * scale
        classes = np.unique(names[chosen])
        votes = KernelRidge.fit(rows, names[chosen, None] == classes, RIDGE)
        least = _least_kernel(rows, photos[chosen]) if expects_others else 0
        return cls(tuple(classes.tolist()), centre, scale, votes, least)

    @cached_property
    def distinct_labels(self) -> int:
        """How many of the stored labels differ, since a dataset may hold copies of a photo."""
        return len({row.tobytes() for row in self.votes.rows})

    @cached_property
    def labels(self) -> Floats:
        """The stored labels' descriptors, as they were before scaling."""
        return self.votes.rows / self.scale + self.centre

    @cached_property
    def neighbour_distance(self) -> float:
        """The median cosine distance from a label to the nearest other, or 0 if there is none."""
        if len(self.labels) < 2:
            return 0
        return float(np.median(np.partition(1 - self.labels @ self.labels.T, 1)[:, 1]))

    def __call__(self, descriptors: Floats) -> NDArray[np.str_]:
        return in_batches(self._names, descriptors)

    def _names(self, descriptors: Floats) -> NDArray[np.str_]:
        alike = kernel((descriptors - self.centre) * self.scale, self.votes.rows)
        names = np.array(self.classes)[(alike @ self.votes.weights).argmax(axis=1)]
        return np.where(alike.max(axis=1) >= self.least_kernel, names, UNNAMED)


def _least_kernel(rows: Floats, photos: NDArray[np.int64]) -> float:
    nearest = (kernel(rows, rows) * (photos[:, None] != photos)).max(axis=1)
    return float(np.quantile(nearest, 1 - FAMILIAR_SHARE))
