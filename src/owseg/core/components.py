"""Connected components of a graph and of a mask.

SciPy has both, but would be a quarter of the plain installation and of its start-up time.
"""

import numpy as np
from numpy.typing import NDArray


def connected_groups(count: int, pairs: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, for each of `count` nodes, the lowest node that the (E, 2) edges connect it to."""
    groups = np.arange(count)
    while True:
        a, b = groups[pairs.T]
        if (a == b).all():
            return groups
        # Each group joins its lowest neighbour, and the chains that this forms are then flattened.
        np.minimum.at(groups, np.maximum(a, b), np.minimum(a, b))
        while ((roots := groups[groups]) != groups).any():
            groups = roots


def label_pieces(mask: NDArray[np.bool_], diagonal: bool = True) -> tuple[NDArray[np.int32], int]:
    """Number a mask's pieces from 1, in reading order, and count them.

    Args:
        diagonal: whether pixels that meet only at a corner are connected.

    Returns:
        (H, W) labels, which are 0 outside the mask, and the number of pieces.
    """
    height, width = mask.shape
    # An empty column before each row and after the last keeps every run within its row.
    flat = np.zeros(height * (width + 1) + 1, bool)
    flat[:-1].reshape(height, width + 1)[:, 1:] = mask
    flips = np.flatnonzero(flat[1:] != flat[:-1])
    starts, stops = flips[::2], flips[1::2]
    groups = connected_groups(len(starts), touching_runs(starts, stops, width + 1, diagonal))
    is_first = groups == np.arange(len(groups))
    labels = np.zeros(mask.shape, np.int32)
    labels[mask] = np.repeat(is_first.cumsum()[groups], stops - starts)
    return labels, int(is_first.sum())


def touching_runs(
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    row_length: int | NDArray[np.int64],
    diagonal: bool = True,
) -> NDArray[np.int64]:
    """Return (E, 2) indices that pair each run with those that it touches in the row above."""
    first = stops.searchsorted(starts - row_length + 1 - diagonal)
    counts = starts.searchsorted(stops - row_length + diagonal) - first
    lower = np.arange(len(starts)).repeat(counts)
    upper = np.arange(len(lower)) + (first - (counts.cumsum() - counts))[lower]
    return np.array([lower, upper]).T
