import numpy as np
import pytest

from builders import rectangles
from owseg.core.regions import Candidates
from owseg.postprocess.regrowing import (
    MOST_REGROWN,
    RankedBoxes,
    cut_shares,
    in_passes,
    masks_for_boxes,
)

SIZE = (64, 128)
TRUTH = rectangles([(10, 0, 70, 30), (100, 40, 110, 50)], SIZE).any(axis=0)
CUT_OFF, WHOLE = [5.0, 0, 65, 40], [95.0, 35, 115, 55]


def decode(boxes, images):
    logits = [TRUTH[y0:y1, x0:x1] * 2.0 - 1 for x0, y0, x1, y1 in boxes.round().astype(int)]
    return Candidates(logits, boxes.round(), np.ones(len(boxes)))


def test_a_mask_that_its_region_cuts_off_is_made_again():
    boxes = np.array([CUT_OFF, WHOLE])
    (masks,) = masks_for_boxes(decode, [RankedBoxes(boxes, np.ones(2), SIZE, rounds=2)])
    # Only the first box's right side moves, by a tenth of its width.
    assert masks.regions.tolist() == [[5, 0, 71, 40], WHOLE]
    assert [(grid > 0).sum() for grid in masks.logits] == [60 * 30, 10 * 10]
    assert cut_shares(decode(boxes[:1], None), SIZE).tolist() == [[0, 0, 0.75, 0]]
    (cut_off,) = masks_for_boxes(decode, [RankedBoxes(boxes, np.ones(2), SIZE, rounds=0)])
    assert cut_off.scores.tolist() == pytest.approx([1 - 0.6 * 0.75, 1])


def test_each_image_of_a_batch_has_its_own_allowance():
    batch = [RankedBoxes(np.array([CUT_OFF] * n), np.ones(n), SIZE, rounds=1) for n in (30, 2)]
    found = masks_for_boxes(decode, batch)
    assert [(masks.regions[:, 2] == 71).sum() for masks in found] == [MOST_REGROWN, 2]


@pytest.mark.parametrize(("pixels", "sizes"), [(1, [1] * 6), (10**6, [6]), (30_000, [2, 4])])
def test_passes_keep_the_order_of_their_boxes(pixels, sizes):
    boxes, calls = np.array([CUT_OFF, WHOLE] * 3), []
    found = in_passes(lambda *a: calls.append(len(a[0])) or decode(*a), boxes, np.zeros(6), pixels)
    assert (calls, found.regions.tolist()) == (sizes, boxes.tolist())
