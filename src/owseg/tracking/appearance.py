"""Telling an object from its surroundings, by a linear classifier on the encoder's maps."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from owseg.tracking.flow import Thumbnail, Window

SAMPLES = 200
"""So many cells are drawn from the mask, from a ring around it, and from the rest of the frame."""

RING = 8
"""The ring's width, in cells."""

RING_WEIGHT = 1.2
RIVAL_WEIGHT = 0.5
RIDGE = 0.01
"""The penalty on the weights, as a share of the mean square of each map."""

RECENT_RATE = 0.3
TRUSTED_RATE = 0.5

_JITTER = np.random.default_rng(0).random(SAMPLES)


@dataclass(frozen=True, eq=False)
class Appearance:
    """A ridge regression from a cell's features to 1 on the object and -1 off it.

    Half of its data are masks that the model or the user gave, and half are recent masks of any
    origin. So it adapts to an object that turns, and the tracker's own mistakes cannot take over.

    Attributes:
        trusted, recent: the mean outer products of each cell's features, a 1, and its label.
        weights: one for each feature, and the bias.
    """

    trusted: NDArray[np.floating]
    recent: NDArray[np.floating]
    weights: NDArray[np.float32]

    def scores(self, frame: Thumbnail, window: Window) -> NDArray[np.float32]:
        """Rate the cells of a window. Above 0, a cell is more likely on the object than off it."""
        total, start = self.weights[-1], 0
        for maps in frame.maps:
            weights, start = self.weights[start : start + maps.shape[2]], start + maps.shape[2]
            # Only the cells under the window are rated, and those next to them for interpolating.
            near = tuple(
                slice(max(span.start * own // cells - 1, 0), span.stop * own // cells + 2)
                for span, own, cells in zip(window, maps.shape, frame.grid_shape, strict=False)
            )
            rated = np.zeros(maps.shape[:2], np.float32)
            rated[near] = maps[near] @ weights
            total = total + cv2.resize(rated, frame.grid_shape[::-1])[window]
        return total


def learn(
    earlier: Appearance | None, frame: Thumbnail, mask: NDArray[np.bool_], is_trusted: bool
) -> Appearance:
    """Add a frame to what is known of an object, given its cells on the frame's grid."""
    distances = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3)
    is_far = distances > RING
    moments = _moments(frame, mask, is_object=True) + _moments(frame, is_far, is_object=False)
    moments += RING_WEIGHT * _moments(frame, ~mask & ~is_far, is_object=False)
    # Few samples fall on another object of the same kind, so those that score high count again.
    known = earlier or _fitted(moments, moments, frame)
    rivals = is_far & (known.scores(frame, frame.whole_grid) > 0)
    weight = RIVAL_WEIGHT * min(np.count_nonzero(rivals) / np.count_nonzero(mask), 1)
    moments += weight * _moments(frame, rivals, is_object=False)
    if not earlier:
        return _fitted(moments, moments, frame)
    trusted = earlier.trusted
    if is_trusted:
        trusted = trusted + TRUSTED_RATE * (moments - trusted)
    return _fitted(trusted, earlier.recent + RECENT_RATE * (moments - earlier.recent), frame)


def _moments(frame: Thumbnail, cells: NDArray[np.bool_], is_object: bool) -> NDArray[np.floating]:
    """Sample the flagged cells evenly, and return the mean outer product of their rows."""
    flagged = np.flatnonzero(cells)
    count = min(SAMPLES, len(flagged))
    places = (np.arange(count) + _JITTER[:count]) * len(flagged) / max(count, 1)
    one_and_label = np.tile(np.array([1, 1 if is_object else -1], np.float32), (count, 1))
    rows = np.hstack([*frame.features(flagged[places.astype(int)]), one_and_label])
    return rows.T @ rows / max(count, 1)


def _fitted(
    trusted: NDArray[np.floating], recent: NDArray[np.floating], frame: Thumbnail
) -> Appearance:
    moments = trusted + recent
    widths = [maps.shape[2] for maps in frame.maps]
    squares = np.split(moments.diagonal()[:-1], np.cumsum(widths))
    penalties = RIDGE * np.repeat([each.mean() + 1e-9 for each in squares], [*widths, 1])
    weights = np.linalg.solve(moments[:-1, :-1] + np.diag(penalties), moments[:-1, -1])
    return Appearance(trusted, recent, weights.astype(np.float32))
