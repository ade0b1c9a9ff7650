"""Comparing today's masks with those that an earlier release stored."""

import json
from pathlib import Path

import numpy as np

from owseg import Masks


def read(path):
    return json.loads(Path(path).read_bytes())


def assert_same_masks(found, counts, scores):
    """Masks whose scores are almost equal may swap places."""
    stored = Masks(tuple(each.encode() for each in counts), found.masks.size)
    assert len(found) == len(stored) > 0
    has_same_score = np.isclose(np.array(scores)[:, None], found.scores, rtol=2e-3, atol=1e-6)
    assert (has_same_score & (stored.iou(found.masks) > 0.98)).any(axis=1).all()


def segmentations(folder):
    return [
        (each["segmentation"], each["score"])
        for each in read(folder / "instances.json")["annotations"]
    ]
