import numpy as np
import pytest
from pycocotools import mask as coco_mask

from owseg.core import rle


@pytest.mark.parametrize("seed", range(20))
def test_foreground_runs_of_many_masks_paint_those_masks(seed):
    random = np.random.default_rng(seed)
    size = tuple(random.integers(1, 40, 2).tolist())
    shares = random.choice([0, 0.02, 0.5, 0.98, 1], random.integers(0, 8))
    dense = random.random((len(shares), *size)) < shares[:, None, None]
    strings = [coco_mask.encode(np.asfortranarray(each, np.uint8))["counts"] for each in dense]

    runs, masks = rle.foreground_runs(strings)

    painted = np.zeros((len(dense), size[0] * size[1]), bool)
    for (start, stop), mask in zip(runs, masks, strict=True):
        painted[mask, start:stop] = True
    assert (painted.reshape(len(dense), size[1], size[0]).swapaxes(1, 2) == dense).all()
