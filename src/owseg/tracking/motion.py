"""Similarity transforms of the image plane. A point is the complex number x + iy, in pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.complex128]

FITTING_ROUNDS = 4


@dataclass(frozen=True)
class Motion:
    """The transform `factor * point + shift`, which scales, turns and moves.

    Both fields have the shape (1,) for one transform, and (..., 1) for one on each row of points.
    """

    factor: Points
    shift: Points

    @classmethod
    def scaling(cls, factor: float) -> "Motion":
        return cls(np.full(1, factor, complex), np.zeros(1, complex))

    @classmethod
    def about(cls, centres: Points, factor: Points, step: Points) -> "Motion":
        """Scale and turn about the centres, and move them by `step`."""
        shift = centres * (1 - factor) + step
        return cls(np.broadcast_to(factor, shift.shape), shift)

    @classmethod
    def stacked(cls, motions: Sequence["Motion"]) -> "Motion":
        return cls(np.array([m.factor for m in motions]), np.array([m.shift for m in motions]))

    def __call__(self, points: Points) -> Points:
        return self.factor * points + self.shift

    def __getitem__(self, rows: Any) -> "Motion":
        return Motion(self.factor[rows], self.shift[rows])

    def then(self, other: "Motion") -> "Motion":
        return Motion(other.factor * self.factor, other(self.shift))

    def inverse(self) -> "Motion":
        return Motion(1 / self.factor, -self.shift / self.factor)


STILL = Motion.scaling(1)


def fit_motion(
    starts: Points, ends: Points, weights: NDArray[np.floating], prior: Motion, pixel: float
) -> Motion:
    """Fit the transform that most points agree on, by iteratively reweighted least squares.

    Args:
        starts, ends, weights: (P,) or (N, P).
        prior: gives the scale and angle where the points lie too close together to tell them.
        pixel: the distance by which a point may miss and still agree.
    """
    given = weights + 1e-6
    weights, stiffness = given, (8 * pixel) ** 2
    for _ in range(FITTING_ROUNDS):
        shares = weights / weights.sum(axis=-1, keepdims=True)
        start, end = ((shares * each).sum(axis=-1, keepdims=True) for each in (starts, ends))
        offsets = starts - start
        covariance = (shares * offsets.conj() * (ends - end)).sum(axis=-1, keepdims=True)
        variance = (shares * np.abs(offsets) ** 2).sum(axis=-1, keepdims=True)
        factor = (covariance + stiffness * prior.factor) / (variance + stiffness)
        motion = Motion(factor, end - factor * start)
        weights = given / (1 + (np.abs(motion(starts) - ends) / pixel) ** 2) ** 2
    return motion
