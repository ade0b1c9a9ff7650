"""Targets and batches for the tests of objectives."""

import numpy as np

from builders import instances
from owseg.nn.batch import Batch
from owseg.training.data.dataset import target_of


def make_target(boxes, size=(64, 96), *, photo=None, crowd=None, parts=None, ignore=(), **options):
    """Make the target of an input of `size` from rectangles on a `photo` of that size by default.

    The options are `is_flipped`, `is_complete` and `seed`.
    """
    photo = photo or size
    parts = None if parts is None else instances(parts, photo)
    ignore = np.array(ignore, float).reshape(-1, 4)
    objects = instances(boxes, photo, crowd=np.array(crowd or [False] * len(boxes), bool))
    return target_of(objects, size, parts, ignore, **options)


def make_batch(features, *targets, **fields):
    size = tuple(max(target.size[axis] for target in targets) for axis in (0, 1))
    return Batch(features, size, list(targets), **fields)
