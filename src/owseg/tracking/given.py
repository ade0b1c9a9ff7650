"""Checking the objects that a user gives the tracker to follow."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from owseg.core.errors import UsageError
from owseg.core.instances import UNTRACKED, Instances
from owseg.core.masks import Masks
from owseg.core.types import Size

Given = Instances | Masks | ArrayLike

LONGEST_PROMPT = 4
"""An array that is no wider than this is a list of points or boxes, and no mask."""


def check_following(min_score: float | None, key_every: int | None, tile: int | None) -> None:
    """Refuse the options of key frames, which would have no effect beside `follow`."""
    for name, value in [("min_score", min_score), ("key_every", key_every), ("tile", tile or None)]:
        if value is not None:
            raise UsageError(
                f"`{name}` is for finding objects, and `follow` tracks only those that you give. "
                "Leave out one of them."
            )


def objects_to_follow(objects: Given, track_ids: ArrayLike | None) -> Instances:
    """Check the objects to follow, and give `UNTRACKED` to those that have no id."""
    if not isinstance(objects, Instances | Masks):
        objects = _from_array(objects)
    if isinstance(objects, Masks):
        objects = Instances.from_masks(objects)
    if len(empty := np.flatnonzero(objects.masks.areas() == 0)):
        raise UsageError(f"Mask {empty[0]} of `follow` is empty, so there is nothing to follow.")
    stated = objects.track_ids if track_ids is None else np.atleast_1d(track_ids)
    ids = np.full(len(objects), UNTRACKED) if stated is None else stated
    given = ids[ids != UNTRACKED]
    is_whole = ids.dtype.kind in "iu" and ids.shape == (len(objects),)
    if not is_whole or (given < 0).any() or len(set(given)) < len(given):
        raise UsageError(f"`track_ids` must be {len(objects)} distinct whole numbers from 0.")
    return replace(objects, track_ids=ids.astype(np.int64))


def _from_array(masks: ArrayLike) -> Masks:
    try:
        dense = np.asarray(masks)
    except ValueError:  # A list of Instances, or of masks of several sizes.
        dense = np.zeros(0)
    is_numeric = dense.dtype.kind in "buif"
    if dense.ndim not in (2, 3) or not is_numeric or dense.shape[-1] <= LONGEST_PROMPT:
        raise UsageError(
            "`follow` takes one Instances, or masks of shape (H, W) or (N, H, W). "
            "For a click or a box, pass `model.encode(frame).prompt(...)[:1]`."
        )
    dense = dense.reshape(-1, *dense.shape[-2:])
    if any(((mask != 0) & (mask != mask.max())).any() for mask in dense):
        raise UsageError(
            "A mask of `follow` has several values besides 0. Threshold scores first, "
            "and split a map of ids, as in `[ids == 1, ids == 2]`."
        )
    return Masks.from_dense(dense)


def check_size(objects: Instances, size: Size) -> None:
    if len(objects) and objects.masks.size != size:
        height, width = objects.masks.size
        raise UsageError(
            f"The masks of `follow` are {width}x{height}, but the frame is {size[1]}x{size[0]}."
        )
