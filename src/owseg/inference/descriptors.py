"""Describing masks by the encoders' features under them."""

from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import NDArray

from owseg.core.masks import Masks

DESCRIPTOR_MAPS = {
    "dino.patches": 1,
    "sam.stage8": 1,
    "sam.stage16": 1,
    "conv.stage8": 1,
    "conv.stage16": 1,
    # It says more about the photo than about the object, which helps only to rule out other kinds.
    "conv.stage32": 0.5,
}
"""The maps that best tell kinds of object apart, and their weights. Others give their deepest."""


def describe_masks(
    offered: Collection[str], maps: Callable[[str], NDArray[np.float32]], masks: Masks
) -> NDArray[np.float32]:
    """Join each mask's means of several maps, each scaled to the length of its weight.

    Args:
        offered: the names of a single image's maps.
        maps: returns one of those as an (h, w, C) array.
    """
    names = [name for name in DESCRIPTOR_MAPS if name in offered] or list(offered)[-1:]
    means = [DESCRIPTOR_MAPS.get(name, 1) * _unit(_sums(maps(name), masks)) for name in names]
    return _unit(np.hstack(means))


def _sums(maps: NDArray[np.float32], masks: Masks) -> NDArray[np.float32]:
    """Most masks cover few cells, so only those are read."""
    sums = np.zeros((len(masks), maps.shape[2]), np.float32)
    for total, weights in zip(sums, masks.coverage(maps.shape[:2]), strict=True):
        is_covered = weights != 0
        total[:] = np.einsum("m,mc->c", weights[is_covered], maps[is_covered])
    return sums


def _unit(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
