from dataclasses import replace

import numpy as np

from builders import instances, rectangles
from owseg.training.data.splits import snapped_to_boxes


def test_masks_snap_to_boxes_only_when_slightly_shifted():
    boxes = np.array([(10, 10, 20, 20), (30, 40, 50, 45), (90, 0, 100, 9)])
    objects = instances(boxes)
    snapped = snapped_to_boxes(replace(objects, boxes=boxes + np.array([0.9, -1.2, 1.1, -0.9])))
    expected = rectangles([(11, 9, 21, 19), (31, 39, 51, 44), (91, 0, 100, 8)])
    assert np.array_equal(snapped.masks.dense(), expected)
    for shift in (0.3, 5):
        assert snapped_to_boxes(replace(objects, boxes=boxes + shift)).masks == objects.masks
