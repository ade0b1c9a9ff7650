"""Fitting examples, and applying them to a photo's proposals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from owseg.core.instances import Instances
from owseg.inference.examples.described import DescribedMasks, ExamplePhoto

MOST_PHOTOS = 40
MOST_ROWS = 2000
RIDGE = 0.5
MIN_SCORE = 0.3
DISTINCT_IOU = 0.3


@dataclass(frozen=True, eq=False)
class Examples:
    """Kernel ridge regressions from a mask's descriptor to its IoU with a label, and its name."""

    classes: NDArray[np.str_]
    centre: NDArray[np.float32]
    proposals: NDArray[np.float32]
    proposal_weights: NDArray[np.float64]
    labels: NDArray[np.float32]
    label_weights: NDArray[np.float64]

    @classmethod
    def fit(cls, photos: Sequence[ExamplePhoto]) -> "Examples":
        """Learn from photos that hold at least one label between them."""
        proposals = np.concatenate([each.proposals.descriptors for each in photos])
        ious = [p.proposals.instances.masks.iou(p.labels.instances.masks) for p in photos]
        targets = np.concatenate([iou.max(axis=1, initial=0) for iou in ious])
        rows = np.random.default_rng(0).permutation(len(targets))[:MOST_ROWS]
        labels = np.concatenate([each.labels.descriptors for each in photos])[:MOST_ROWS]
        names = np.concatenate([p.labels.instances.categories for p in photos if len(p.labels)])
        classes, centre = np.unique(names), proposals.mean(axis=0)
        return cls(
            classes,
            centre,
            proposals[rows],
            _solve(proposals[rows] - centre, targets[rows]),
            labels,
            _solve(labels - centre, names[:MOST_ROWS, None] == classes),
        )

    def objects(self, proposals: DescribedMasks) -> Instances:
        """Choose the wanted, distinct objects among a photo's proposals, and name them."""
        kernel = _kernel(proposals.descriptors - self.centre, self.proposals - self.centre)
        scores = (kernel @ self.proposal_weights).clip(0, 1)
        names = self.names(proposals.descriptors)
        ranked = replace(proposals.instances, scores=scores, categories=names)
        ranked = ranked[scores >= MIN_SCORE].ranked()
        iou = ranked.masks.iou(ranked.masks)
        kept: list[int] = []
        for i in range(len(ranked)):
            if not (iou[i, kept] > DISTINCT_IOU).any():
                kept.append(i)
        return ranked[kept]

    def names(self, descriptors: NDArray[np.float32]) -> NDArray[np.str_]:
        """Name any masks by their (N, D) descriptors."""
        votes = _kernel(descriptors - self.centre, self.labels - self.centre) @ self.label_weights
        return self.classes[votes.argmax(axis=1)]


def photos_to_fit(names: Sequence[Sequence[str]], most: int = MOST_PHOTOS) -> list[int]:
    """Choose at most `most` photos, given the names of each one's labels."""
    return list(range(len(names)))[-most:]


def _kernel(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.float32]:
    a, b = (each / np.linalg.norm(each, axis=1, keepdims=True).clip(1e-6) for each in (a, b))
    return np.exp(2 * a @ b.T - 2)


def _solve(rows: NDArray[np.float32], targets: NDArray[np.generic]) -> NDArray[np.float64]:
    return np.linalg.solve(_kernel(rows, rows) + RIDGE * np.eye(len(rows)), targets.astype(float))
