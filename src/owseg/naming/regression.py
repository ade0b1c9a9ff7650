"""Kernel ridge regression, which is fitted by solving one linear system."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

MOST_ROWS = 2000
"""The cost of fitting grows with the cube of this, and that of predicting in proportion."""


@dataclass(frozen=True, eq=False)
class KernelRidge:
    """Predicts a weighted sum of exp(-squared distance) to each of its (N, D) rows."""

    rows: Floats
    weights: Floats

    @classmethod
    def fit(
        cls, rows: Floats, targets: NDArray[np.generic], ridge: float | NDArray[np.float64]
    ) -> "KernelRidge":
        """Fit (N,) or (N, C) targets. `ridge` is their noise, as one value or one for each row."""
        system = kernel(rows, rows)
        system[np.diag_indices(len(rows))] += ridge
        return cls(rows, np.linalg.solve(system, targets.astype(np.float32)))

    def __call__(self, features: Floats) -> Floats:
        return in_batches(lambda some: kernel(some, self.rows) @ self.weights, features)


def in_batches(function: Callable[[Floats], NDArray[Any]], rows: Floats) -> NDArray[Any]:
    """Apply a function to a few rows at a time, since a tiled photo's kernel takes gigabytes."""
    batches = np.split(rows, range(MOST_ROWS, len(rows), MOST_ROWS))
    return np.concatenate(list(map(function, batches)))


def kernel(a: Floats, b: Floats) -> Floats:
    """Return the (N, M) Gaussian kernel of (N, D) and (M, D) features."""
    return np.exp(-squared_distances(a, b))


def squared_distances(a: Floats, b: Floats) -> Floats:
    return (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T


def centred(descriptors: Floats, centre: Floats) -> Floats:
    """Subtract the mean descriptor, and scale the result to unit length."""
    rest = descriptors - centre
    return rest / np.linalg.norm(rest, axis=1, keepdims=True).clip(1e-6)


def spread(mean: Floats) -> float:
    """Return the mean cosine distance of all pairs of the unit vectors that have this mean."""
    return max(1 - float(mean @ mean), 1e-6)


def in_turns(groups: NDArray[np.generic]) -> NDArray[np.int64]:
    """Return indices that take one member of each group in turn, at random within each group."""
    order, turns = np.random.default_rng(0).permutation(len(groups)), np.zeros(len(groups), int)
    for group in np.unique(groups):
        members = order[groups[order] == group]
        turns[members] = np.arange(len(members))
    return np.argsort(turns, kind="stable")
